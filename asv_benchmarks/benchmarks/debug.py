"""check_numerics on clean data, beside the one-liners that it replaces."""

from contextlib import suppress
from functools import partial
from importlib import import_module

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


def _wrong(results, check_faulty):
    """Return the peers that found a fault in clean data, and xops if it misses a real one."""
    wrong = [name for name, result in results.items() if name != "xops" and not result]
    with suppress(xops.NumericsError):
        check_faulty()
        wrong.append("xops")
    return wrong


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
        x = self.arguments[0].copy()
        x[(-1,) * x.ndim] = np.nan
        return _wrong(results, partial(xops.check_numerics, x))


def _field(ocean):
    """A century of monthly fields, perhaps with NaN in a third, and a mask of the rest."""

    def make():
        x = np.random.default_rng(0).random((scaled(1200, 3), scaled(200), scaled(200)), "float32")
        where = np.ones(x.shape[1:], bool)
        where[:, : x.shape[2] // 3] = False
        x[:, ~where] = np.nan if ocean else 0
        return x, where if ocean else None

    return make


def _numpy_in_range(x, where):
    where = True if where is None else where
    return lambda: x.min(initial=0, where=where) >= 0 and x.max(initial=1, where=where) <= 1


def _jax_in_range(x, where):
    import jax

    array = jax.device_put(x)
    outside = np.False_ if where is None else ~where
    in_range = jax.jit(lambda a: ((a >= 0) & (a <= 1) | outside).all())
    return lambda: bool(in_range(array))


class CheckBounds(_Race):
    cases = {
        "4.8e7 float32 within min and max": _field(ocean=False),
        "4.8e7 float32 within min and max, a third NaN and left out by where": _field(ocean=True),
    }
    contenders = {
        "xops": lambda x, where: partial(xops.check_numerics, x, min=0, max=1, where=where),
        "NumPy": _numpy_in_range,
        "JAX": _jax_in_range,
        "floor": lambda x, where: _read(x),
    }

    def wrong(self, results):
        x, where = self.arguments[0].copy(), self.arguments[1]
        x[-1, -1, -1] = 9.97e36
        return _wrong(results, partial(xops.check_numerics, x, min=0, max=1, where=where))


def _state(convert):
    """The biases, norms and small matrices of a model, by name."""

    def make():
        rng, shapes = np.random.default_rng(0), [(64,), (256,), (32, 32), (10,), (16, 3, 3, 3)]
        arrays = (rng.random(shapes[at % 5], "float32") for at in range(scaled(300)))
        return ({f"layer{at}.weight": convert(array) for at, array in enumerate(arrays)},)

    return make


def _tensor(array, dtype="float32", requires_grad=False):
    torch = import_module("torch")
    return torch.from_numpy(array).to(getattr(torch, dtype)).requires_grad_(requires_grad)


def _loop(state):
    first = next(iter(state.values()))
    isfinite = np.isfinite if isinstance(first, np.ndarray) else import_module("torch").isfinite
    return lambda: all(isfinite(array).all() for array in state.values())


class CheckStateDict(_Race):
    cases = {
        "a dict of 300 small tensors": _state(_tensor),
        "a dict of 300 small bfloat16 parameters": _state(lambda x: _tensor(x, "bfloat16", True)),
        "a dict of 300 small NumPy arrays": _state(np.asarray),
    }
    contenders = {
        "xops": lambda state: partial(xops.check_numerics, state),
        "a loop of isfinite().all()": _loop,
    }

    def wrong(self, results):
        state = dict(self.arguments[0])
        state["layer7.weight"] = state["layer7.weight"] * np.nan
        return _wrong(results, partial(xops.check_numerics, state))
