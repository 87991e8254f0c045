"""check_numerics on clean data, beside the one-liners that it replaces."""

from contextlib import suppress
from functools import partial

import numpy as np

import xops
from xops._backends.cpu import threads

from ._race import _Race, scaled


def _values(size, dtype="float32", view=lambda x: x):
    return lambda: (view(np.random.default_rng(0).random(scaled(size), "float32").astype(dtype)),)


def _numpy(x):
    return lambda: np.isfinite(x).all()


def _plain(x):
    """Other libraries would work on a cleaned copy of anything else, made outside the timing."""
    if not (x.flags.forc and x.dtype.isnative) or np.ma.isMaskedArray(x):
        raise NotImplementedError
    return x


def _torch(x):
    import torch

    tensor = torch.from_numpy(_plain(x))
    return lambda: torch.isfinite(tensor).all().item()


def _jax(x):
    import jax

    with jax.enable_x64(True):
        array = jax.device_put(_plain(x), jax.devices("cpu")[0])
        finite = jax.jit(lambda a: jax.numpy.isfinite(a).all()).lower(array).compile()

    def call():
        with jax.enable_x64(True):
            return bool(finite(array))

    return call


def _read(x):
    """The largest byte, found on all threads."""
    parts = np.array_split(np.ravel(np.asarray(x), "K").view("uint8"), 1 + x.nbytes // 2**22)
    return lambda: threads.parallel_map(np.max, parts)


class CheckNumerics(_Race):
    cases = {
        "5e7 float32": _values(5e7),
        "2e7 float64": _values(2e7, "float64"),
        "2e7 float16": _values(2e7, "float16"),
        "1e7 complex64": _values(1e7, "complex64"),
        "2e7 float32, Fortran order": _values(2e7, view=lambda x: x.reshape(-1, 20).T),
        "2e7 float32, every other": _values(4e7, view=lambda x: x[::2]),
        "2e7 float32, big-endian": _values(2e7, ">f4"),
        "2e7 float32, masked": _values(2e7, view=lambda x: np.ma.masked_less(x, 0.1)),
        "1e6 float32": _values(1e6),
        "1e5 float32": _values(1e5),
        "1e4 float32": _values(1e4),
        "100 float32": _values(100),
    }
    contenders = {
        "xops": lambda x: partial(xops.check_numerics, x),
        "NumPy": _numpy,
        "PyTorch": _torch,
        "JAX": _jax,
        "floor": _read,
    }

    def wrong(self, results):
        """Return the peers that found a fault in clean data, and xops if it misses a real one."""
        wrong = [name for name, result in results.items() if name != "xops" and not result]
        x = self.arguments[0].copy()
        x[(-1,) * x.ndim] = np.nan
        with suppress(xops.NumericsError):
            xops.check_numerics(x)
            wrong.append("xops")
        return wrong
