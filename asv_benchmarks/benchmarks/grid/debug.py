"""check_numerics on clean data, and print_variable."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial

import numpy as np

import xops

from .. import debug
from ..percentile import need
from ._case import FLOATS, Case, sample
from ._draw import HUGE, Dealer
from ._grid import _Grid, titled
from ._interfaces import COMMON, INTERFACES

# Integers pass unread, which would only flatter the means.
CHECKED = (*FLOATS, "complex64", "complex128", "float32", "float32", "float64")


@dataclass(frozen=True)
class _Guarded(Case):
    writes = False

    def values(self):
        return [self.cast(100 * np.random.default_rng(0).random(self.shape, "float32"))]

    def truth(self, x):
        where = sample(self.shape)
        return where, x[where]

    def is_right(self, result, truth, exactly):
        """The guards hand `x` on. A peer may only say that it passed."""
        if isinstance(result, bool | np.bool_):
            return bool(result)
        where, expected = truth
        return np.array_equal(self.api.to_numpy(result)[where], expected)


def _passed(test, x):
    if not test(x):
        raise FloatingPointError
    return x


def _all_finite(x):
    return np.isfinite(x).all()


def _ends_finite(x):
    need(x.dtype.kind == "f")
    return np.isfinite(x.min()) and np.isfinite(x.max())


def _torch_ends_finite(x):
    low, high = x.aminmax()
    return -np.inf < low.item() and high.item() < np.inf


class Checked(_Guarded):
    def xops(self, x):
        if self.interface == "nd4j":
            return lambda: xops.nd4j.execute("check_numerics", [x, ""], inplace=True)[0]
        return self.api.timed(xops.check_numerics, x)

    def peers(self):
        tests = {"numpy": _all_finite, "numpy, min and max": _ends_finite}
        if self.interface == "torch":
            tests = {"torch": lambda x: x.isfinite().all(), "torch, aminmax": _torch_ends_finite}
        if self.interface == "jax":
            return {"jax": self.jitted}
        if self.interface == "dask":
            ways = {name: partial(_passed, test) for name, test in tests.items()}
            return {name: self.calling(self.api.mapped(way)) for name, way in ways.items()}
        if self.interface == "masked":
            tests["numpy, or masked"] = lambda x: (np.isfinite(x.data) | x.mask).all()
            tests["numpy, data first"] = lambda x: _all_finite(x.data) or _all_finite(x)
        if self.interface == "xarray":
            on_data = {f"{name}, data": lambda x, f=test: f(x.data) for name, test in tests.items()}
            tests = {"xarray": _all_finite, **on_data}
        found = {name: self.calling(partial(_passed, test)) for name, test in tests.items()}
        if self.interface in ("numpy", "nd4j"):
            host = debug.CheckNumerics.contenders
            found |= {"numpy": host["NumPy"], "torch": host["PyTorch"], "jax": host["JAX"]}
            found["torch, aminmax"] = lambda x: partial(
                _torch_ends_finite, INTERFACES["torch"].hold(x, self)
            )
        return found

    def jitted(self, x):
        import jax

        test = jax.jit(lambda x: jax.numpy.isfinite(x).all())
        return self.api.timed(partial(_passed, test), x)


class Printed(_Guarded):
    def xops(self, x):
        if self.interface == "nd4j":
            return _silently(lambda: xops.nd4j.execute("print_variable", [x, "x"])[0] == 0)
        return _silently(self.api.timed(xops.print_variable, x, "x"))

    def peers(self):
        def printed(shown, x):
            print("x", x.shape, x.dtype, shown(x))
            return x

        def lazily(x):
            import dask

            once = dask.delayed(printed)(np.asarray, x)
            return x.map_blocks(lambda block, _: block, once, meta=x._meta)

        if self.interface == "dask":
            return {"delayed print": lambda x: _silently(self.api.timed(lazily, x))}
        ways = {"print": lambda x: x}
        if self.interface in ("xarray", "torch", "jax"):
            ways["print, as NumPy"] = np.asarray
        return {
            name: lambda x, way=way: _silently(partial(printed, way, x))
            for name, way in ways.items()
        }


def _silently(call):
    def run():
        with redirect_stdout(io.StringIO()):
            return call()

    return run


def _drawn():
    deal = Dealer("debug")
    for interface in INTERFACES:
        dtypes = [one for one in CHECKED if interface != "nd4j" or one in FLOATS]
        for size in deal.sizes(4) + [HUGE] * (interface == "numpy"):
            yield Checked.dealt(deal, "check_numerics", interface, size, dtypes)
    for interface in INTERFACES:
        for size in deal.sizes(2):
            yield Printed.dealt(deal, "print_variable", interface, size, COMMON)


class Guards(_Grid):
    cases = titled(_drawn())
