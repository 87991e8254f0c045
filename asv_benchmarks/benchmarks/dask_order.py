"""Order statistics on Dask's threads, of 2 GB of float32 in Zarr in chunks of 32 MB."""

from functools import partial

import dask
import dask.array as da

import xops

from . import dask_percentile
from .dask_percentile import _stored


def _top_k(library, x):
    """Return the values, once the indices too are computed. Dask has other ones for ties."""
    x, k = x.reshape(-1), 100
    values, indices = xops.top_k(x, k) if library is xops else (da.topk(x, k), da.argtopk(x, k))
    return values + 0 * indices.astype(values.dtype)


def _first_image(function, truth, library, x):
    """Compute a whole result, which Dask alone cannot in so little memory, and keep its start."""
    if library is da:
        raise NotImplementedError
    with dask.config.set({"xops.memory-limit": "256 MB"}):
        return function(x)[0] if library is xops else truth(x, x[0].compute())


def _case(call, *options):
    return lambda: (_stored("float32", 0), partial(call, *options))


def _contender(library, x, call):
    call(library, x)  # raises if the library has no such function
    return lambda: call(library, x).compute()


class Time(dask_percentile.Time):
    cases = {
        "top_k of all values, k = 100": _case(_top_k),
        "top_k along axis 0, k = 5, limit 256 MB": _case(
            _first_image, lambda x: xops.top_k(x, 5, axis=0).values, lambda x, first: x.max(0)
        ),
        "rankdata along axis 0, limit 256 MB": _case(
            _first_image,
            lambda x: xops.rankdata(x, 0),
            lambda x, first: (x < first).sum(0) + ((x == first).sum(0) + 1) / 2,
        ),
        "ecdf of each value along axis 0, limit 256 MB": _case(
            _first_image, lambda x: xops.ecdf(x, x, 0), lambda x, first: (x <= first).mean(0)
        ),
    }
    contenders = {
        "xops": partial(_contender, xops),
        "dask": partial(_contender, da),
        "floor": lambda x, call: x.max().compute,
    }

    def truth(self, results, x, call):
        return results["dask"] if "dask" in results else call(None, x).compute()
