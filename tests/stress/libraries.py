"""Lending a case's NumPy arrays to another library, and getting the result back."""

import sys
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np

from tests.backends import BACKENDS, STANDARD
from tests.stress.draws import weighted
from xops._backends import tuning

PORTABLE = "array_api_strict"
"""It has no tuned primitives, so it runs the portable code alone."""
_SHARES = weighted(numpy=180, torch=8, jax=3, xarray=4, dask=3)
LIBRARIES = *dict.fromkeys(_SHARES), PORTABLE
_INSTALLED = {name for name in LIBRARIES if find_spec(name)}


def choose(draw, case, wanted=None):
    library = draw.pick("library", [wanted] if wanted else _SHARES)
    slow_to_load = draw.narrow and library in ("torch", "jax")
    return library if takes(library, case) and not slow_to_load else "numpy"


def takes(library, case):
    """Whether `library` can hold the case's arrays."""
    if library not in _INSTALLED:
        return False
    if library == "numpy":
        return True
    if library == "xarray":
        return case.labeled
    arrays = list(case.each_array())
    masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
    if library == "dask":
        return not any(array.dtype.hasobject for array in arrays)
    names = {array.dtype.name for array in arrays}
    if library == "jax" and case.data_dtype.kind != "f":  # its results would be narrowed
        return False
    return not masked and names <= (STANDARD if library == PORTABLE else BACKENDS[library].dtypes)


def lend(draw, library, name, array, control):
    """`array` as one of `library`'s; but control arrays may stay with NumPy."""
    if library == "numpy" or (control and draw.chance(f"{name} stays", 0.5)):
        return array
    if library == "xarray":
        import xarray

        return array if control else xarray.DataArray(array)
    if library == "dask":
        import dask.array as da

        parts = draw.factors(f"{name} blocks", draw.count(f"{name} blocks", 1, 6), array.ndim)
        chunks = [max(-(-size // part), 1) for size, part in zip(array.shape, parts, strict=True)]
        return da.from_array(array, tuple(chunks), name=False, asarray=False)
    shared = array.dtype.isnative and array.flags.writeable and array.flags.aligned
    if not shared or min(array.strides, default=0) < 0:
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if library == "torch" and name == "x" and draw.chance("x needs a gradient", 0.3):
        library = "torch-grad"
    return BACKENDS["strict" if library == PORTABLE else library].make(array)


@contextmanager
def settings(draw, library):
    """Now and then, Dask is to treat these arrays as it would ones that do not fit in memory."""
    if library != "dask" or not draw.chance("out of core", 0.3):
        yield
        return
    import dask

    limit = {"xops.memory-limit": draw.size * draw.pick("limit", (1, 3, 100)) + 1}
    with dask.config.set(limit), tuning.force(task_bytes="0", recompute="always"):
        yield


def fetch(library, result):
    """A result, or a list of them, as NumPy. It must be of the library that the arguments were."""
    parts = result if isinstance(result, list) else [result]
    homes = {type(part).__module__.partition(".")[0].removesuffix("lib") for part in parts}
    assert homes <= {library}, f"the result is of {homes}"
    if library == "dask":
        parts = sys.modules["dask"].compute(*parts, scheduler="sync")
    if library == "torch":
        parts = [part.detach() for part in parts]
    parts = [np.asanyarray(part) for part in parts]
    return parts if isinstance(result, list) else parts[0]
