"""Percentiles of small arrays, and with masks."""

from functools import partial
from typing import ClassVar

import numpy as np

import xops

from ._race import _Race, scaled


def _normal(shape, dtype="float64"):
    shape = [scaled(size) for size in shape]
    return np.random.default_rng(0).normal(128, 25, shape).astype(dtype)


def _plain(shape, q, axis=None, dtype="float64"):
    return lambda: (_normal(shape, dtype), q, axis)


def _masked(shape, axis=None):
    def make():
        x = _normal(shape, "float32")
        return np.ma.array(x, mask=np.random.default_rng(1).random(x.shape) < 0.1), axis

    return make


def _scipy(x, q, axis):
    from scipy import stats

    p = np.divide(q, 100)
    if p.ndim and axis is not None:
        raise NotImplementedError
    return partial(stats.quantile, x, p, axis=axis)


def _bottleneck(x, q, axis):
    import bottleneck

    if q != 50:
        raise NotImplementedError
    return partial(bottleneck.median, x, axis)


def _numbagg(x, q, axis):
    import numbagg

    return partial(numbagg.nanquantile, x, np.divide(q, 100), axis=axis)


def _fastpercentile(x, q, axis):
    import fastpercentile

    if axis is not None:
        raise NotImplementedError
    return partial(fastpercentile.percentile, x, q)


def _filled_with_nan(library):
    def prepare(x, axis):
        nanmedian = __import__(library).nanmedian
        return lambda: nanmedian(x.filled(np.nan), axis=axis)

    return prepare


def _in_turn(contender):
    def prepare(arrays, q, axis):
        calls = [contender(x, q, axis) for x in arrays]
        return lambda: np.array([call() for call in calls])

    return prepare


FIVE = [5, 25, 50, 75, 95]


class Small(_Race):
    cases: ClassVar = {
        "100, q = 90": _plain([100], 90),
        "100, five q": _plain([100], FIVE),
        "100 int64, q = 90": _plain([100], 90, dtype="int64"),
        "(10, 10), axis 0, q = 90": _plain([10, 10], 90, 0),
        "1e3, q = 90": _plain([1e3], 90),
        "1e4, median": _plain([1e4], 50),
        "1e4, five q": _plain([1e4], FIVE),
        "1e4 float32, median": _plain([1e4], 50, dtype="float32"),
        "1e4 uint8, median": _plain([1e4], 50, dtype="uint8"),
        "3e4, median": _plain([3e4], 50),
        "1e5, median": _plain([1e5], 50),
        "(100, 100), axis 0, median": _plain([100, 100], 50, 0),
        "(5, 2000), axis 0, median": _plain([5, 2000], 50, 0),
        "(100, 100), axis 1, median": _plain([100, 100], 50, 1),
        "(2000, 5), axis 0, median": _plain([2000, 5], 50, 0),
        "(2000, 5), axis 1, median": _plain([2000, 5], 50, 1),
        "(5000, 2), axis 1, median": _plain([5000, 2], 50, 1),
        "(1000, 30), axis 1, q = 90": _plain([1000, 30], 90, 1),
    }
    contenders: ClassVar = {
        "xops": lambda x, q, axis: partial(xops.percentile, x, q, axis),
        "numpy": lambda x, q, axis: partial(np.percentile, x, q, axis),
        "scipy": _scipy,
        "bottleneck": _bottleneck,
        "numbagg": _numbagg,
        "fastpercentile": _fastpercentile,
        "floor": lambda x, q, axis: x.max,
    }

    def truth(self, results, x, q, axis):
        return np.percentile(x.astype("float64"), q, axis)


class SmallAndUnseen(_Race):
    """Medians of fifty arrays in turn. Given the same one, the CPU learns a peer's branches."""

    cases: ClassVar = {
        "50 of 1e4": _plain([50, 1e4], 50),
        "50 of (100, 100), axis 0": _plain([50, 100, 100], 50, 0),
        "50 of (5, 2000), axis 0": _plain([50, 5, 2000], 50, 0),
    }
    contenders: ClassVar = {name: _in_turn(one) for name, one in Small.contenders.items()}


def _ragged():
    rng = np.random.default_rng(0)
    return ([rng.random(length) for length in rng.permutation(range(20, 20 + scaled(1981)))],)


class Ragged(_Race):
    """Medians of arrays whose length differs each time."""

    cases: ClassVar = {"one of each length from 20 to 2,000": _ragged}
    contenders: ClassVar = {
        "numpy": lambda arrays: lambda: np.array([np.median(x) for x in arrays]),
        "xops": lambda arrays: lambda: np.array([xops.median(x) for x in arrays]),
    }


class Masked(_Race):
    """Medians of float32 with a tenth masked."""

    cases: ClassVar = {
        "100": _masked([100]),
        "1e4": _masked([1e4]),
        "(100, 100), axis 0": _masked([100, 100], 0),
        "5e6": _masked([5e6]),
        "(30, 100000), axis 0": _masked([30, 1e5], 0),
    }
    contenders: ClassVar = {
        "xops": lambda x, axis: partial(xops.median, x, axis),
        "numpy.ma": lambda x, axis: partial(np.ma.median, x, axis),
        "numpy": _filled_with_nan("numpy"),
        "bottleneck": _filled_with_nan("bottleneck"),
        "floor": lambda x, axis: x.data.max,
    }
