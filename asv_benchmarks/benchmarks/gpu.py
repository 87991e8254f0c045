"""Every op on a GPU, with the data already there, beside CuPy, PyTorch and jitted JAX."""

import os
from functools import partial
from statistics import median

import numpy as np

import xops

from ._race import _Race, scaled

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _cupy():
    import cupy

    if not cupy.is_available():
        raise NotImplementedError("no GPU")
    return cupy


def _normal(*shape, dtype="float32", missing=0.0):
    random = _cupy().random.default_rng(0)
    x = random.standard_normal(tuple(map(scaled, shape)), "float32").astype(dtype, copy=False)
    if missing:
        x[random.random(x.shape, "float32") < missing] = np.nan
    return x


def _torch(work, *arrays):
    import torch

    return partial(work, torch, *map(torch.from_dlpack, arrays))


def _jax(work, *arrays):
    import jax

    jax.config.update("jax_enable_x64", True)
    jitted, moved = jax.jit(partial(work, jax)), [*map(jax.dlpack.from_dlpack, arrays)]
    return lambda: jitted(*moved).block_until_ready()


def _read(x, *_):
    """PyTorch's sum is the fastest plain read at hand."""
    return _torch(lambda torch, x: x.sum(dtype=x.dtype), x)


def _copy(x):
    return _torch(lambda torch, x: x.clone(), x)


class _GpuRace(_Race):
    def setup(self, case, contender):
        try:
            super().setup(case, contender)
        except (MemoryError, RuntimeError) as error:
            if contender == "xops" and not isinstance(error, NotImplementedError):
                raise
            raise NotImplementedError(str(error)) from error
        _cupy().cuda.Device().synchronize()

    def time_call(self, case, contender):
        self.call()
        _cupy().cuda.Device().synchronize()

    @staticmethod
    def seconds(call, least=0.02):
        """The median time between two events around `call`, which includes its host work."""
        cuda, times = _cupy().cuda, []
        while sum(times) < least:
            start, end = cuda.Event(), cuda.Event()
            start.record()
            call()
            end.record()
            end.synchronize()
            times.append(cuda.get_elapsed_time(start, end) / 1e3)
        return median(times)

    def is_right(self, result, expected, strictly):
        """Compare on the device. The truth is a peer's, in the data's dtype, so never strictly."""
        if isinstance(expected, list):
            pairs = zip(result, expected, strict=True)
            return all(self.is_right(*pair, strictly) for pair in pairs)
        cupy = _cupy()
        result, expected = (cupy.from_dlpack(array).ravel() for array in (result, expected))
        return bool(cupy.allclose(result, expected, self.rtol, self.rtol, equal_nan=True))


def _torch_by_rank(x, q, axis, skips):
    """`torch.quantile` refuses large inputs; this is its method, by sort or by selection."""
    if skips:
        return _torch(lambda torch, x: torch.nanquantile(x, q, axis), x)

    def quantile(torch, x):
        at = np.atleast_1d(q) * (x.shape[axis] - 1)
        ordered = x.sort(axis).values
        ends = [(ordered.select(axis, int(h)), ordered.select(axis, int(np.ceil(h)))) for h in at]
        return torch.stack([a + (b - a) * (h % 1) for (a, b), h in zip(ends, at, strict=True)])

    return _torch(quantile, x)


def _kthvalue(x, q, axis, skips):
    if skips or np.ndim(q) or x.dtype == "uint16":
        raise NotImplementedError
    at = q * (x.shape[axis] - 1)

    def quantile(torch, x):
        low = x.kthvalue(int(at) + 1, axis).values
        return torch.lerp(low, x.kthvalue(int(at) + 2, axis).values, at % 1) if at % 1 else low

    return _torch(quantile, x)


def _cupy_quantile(x, q, axis, skips):
    if skips and q != 0.5:
        raise NotImplementedError
    return partial(_cupy().nanmedian, x, axis) if skips else partial(_cupy().quantile, x, q, axis)


def _jax_quantile(x, q, axis, skips):
    name = "nanquantile" if skips else "quantile"
    return _jax(lambda jax, x: getattr(jax.numpy, name)(x, np.array(q), axis), x)


def _case(*shape, q=0.5, axis=0, change=lambda x: x, **made):
    return lambda: (change(_normal(*shape, **made)), q, axis, "missing" in made)


FIVE, DECILES = [0.01, 0.25, 0.5, 0.75, 0.99], np.linspace(0, 1, 11).tolist()


class Percentile(_GpuRace):
    cases = {
        "1e9 float32": _case(1e9),
        "1e8 float32, five q": _case(1e8, q=FIVE),
        "1e8 float32, 101 q": _case(1e8, q=np.linspace(0, 1, 101).tolist()),
        "1e8 float32, heavy ties": _case(1e8, change=lambda x: x.round()),
        "1e8 float64": _case(1e8, dtype="float64"),
        "1e8 int16": _case(1e8, change=lambda x: (x * 1000).astype("int16")),
        "1e6 float32": _case(1e6),
        "1e4 float32": _case(1e4),
        "(365, 1e6) float32, axis 0": _case(365, 1e6),
        "(365, 1e6) float32, axis 0, 10% NaN skipped": _case(365, 1e6, missing=0.1),
        "(365, 2e5) float64, axis 0, 11 q": _case(365, 2e5, q=DECILES, dtype="float64"),
        "(1e5, 4096) float32, axis 1": _case(1e5, 4096, axis=1),
        "(30, 1e7) float32, axis 0": _case(30, 1e7),
        "(1e7, 9) float32, axis 1": _case(1e7, 9, axis=1),
        "(1e4, 2e4) float32, axis 0": _case(1e4, 2e4),
        "(1000, 2e5) float32, axis 1": _case(1000, 2e5, axis=1),
        "(3e7, 3) float32, axis 0": _case(3e7, 3),
    }
    contenders = {
        "xops": lambda x, q, axis, skips: partial(
            xops.nanquantile if skips else xops.quantile, x, q, axis
        ),
        "CuPy": _cupy_quantile,
        "PyTorch sort": _torch_by_rank,
        "PyTorch kthvalue": _kthvalue,
        "JAX": _jax_quantile,
        "floor": _read,
    }


def _orders(n, dtype, low=0.5):
    def make():
        x = _cupy().random.default_rng(0).random(scaled(1e8), dtype) * 50 + low
        return n, x

    return make


def _cupy_polygamma(n, x):
    from cupyx.scipy import special

    order = _cupy().asarray(n, x.dtype)
    return partial(special.polygamma, order, x) if n else partial(special.digamma, x)


def _jax_polygamma(n, x):
    def polygamma(jax, x):
        return jax.scipy.special.polygamma(n, x) if n else jax.scipy.special.digamma(x)

    return _jax(polygamma, x)


class Polygamma(_GpuRace):
    rtol = 1e-4
    cases = {
        f"1e8 {dtype}, n = {n}": _orders(n, dtype)
        for dtype in ("float32", "float64")
        for n in (0, 1, 2, 7, 20)
    } | {"1e8 float64, n = 0, half of x negative": _orders(0, "float64", -25)}
    contenders = {
        "xops": lambda n, x: partial(xops.polygamma, n, x),
        "CuPy": _cupy_polygamma,
        "PyTorch": lambda n, x: _torch(lambda torch, x: torch.polygamma(n, x), x),
        "JAX": _jax_polygamma,
        "floor": lambda n, x: _copy(x),
    }


WIDTHS = {"(1e8,)": (1e8,), "(6.25e6, 16)": (6.25e6, 16), "(390625, 256)": (390625, 256)}


def _parts(shape, shuffled):
    cupy, x = _cupy(), _normal(*shape)
    if shuffled:
        indices = cupy.array_split(cupy.random.permutation(len(x)), 4)
    else:
        ids = cupy.random.randint(0, 4, len(x))
        indices = [cupy.flatnonzero(ids == k) for k in range(4)]
    return indices, [x[index] for index in indices]


def _unchecked_scatter(indices, data):
    out = _cupy().empty((sum(map(len, indices)), *data[0].shape[1:]), data[0].dtype)
    for index, rows in zip(indices, data, strict=True):
        out[index] = rows
    return out


class Stitch(_GpuRace):
    cases = {
        f"{title} float32, 4 parts, {order}": partial(_parts, shape, order == "shuffled")
        for title, shape in WIDTHS.items()
        for order in ("shuffled", "sorted")
    }
    contenders = {
        "xops": lambda indices, data: partial(xops.dynamic_stitch, indices, data),
        "CuPy": lambda indices, data: partial(_unchecked_scatter, indices, data),
        "floor": lambda indices, data: _copy(_cupy().concatenate(data)),
    }


def _dealt(shape):
    x = _normal(*shape)
    return x, _cupy().random.randint(0, 4, len(x), "int32")


def _by_masks(x, ids):
    return [x[ids == k] for k in range(4)]


class Partition(_GpuRace):
    cases = {f"{title} float32, into 4": partial(_dealt, shape) for title, shape in WIDTHS.items()}
    contenders = {
        "xops": lambda x, ids: partial(xops.dynamic_partition, x, ids, 4),
        "CuPy": lambda x, ids: partial(_by_masks, x, ids),
        "PyTorch": lambda x, ids: _torch(lambda torch, x, ids: _by_masks(x, ids), x, ids),
        "floor": lambda x, ids: _copy(x),
    }


class CheckNumerics(_GpuRace):
    cases = {"1e9 float32": lambda: (_normal(1e9),), "1e6 float32": lambda: (_normal(1e6),)}
    contenders = {
        "xops": lambda x: lambda: xops.check_numerics(x) is x,
        "CuPy": lambda x: lambda: bool(_cupy().isfinite(x).all()),
        "floor": _read,
    }

    def is_right(self, result, expected, strictly):
        return result == expected
