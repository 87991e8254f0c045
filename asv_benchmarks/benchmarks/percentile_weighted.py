"""Percentiles with weights, of longdouble, and of arrays that PyTorch or JAX is following."""

from functools import partial
from typing import ClassVar

import numpy as np

import xops

from ._race import _Race, scaled

FIVE = [5, 25, 50, 75, 95]

VALUES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "counts": lambda rng, shape: rng.poisson(60, shape),
    "half zeros": lambda rng, shape: rng.lognormal(0, 3, shape) * rng.integers(2, size=shape),
    "sorted": lambda rng, shape: np.sort(rng.random(shape)),
}
WEIGHTS = {
    "random": lambda rng, shape: rng.random(shape),
    "whole": lambda rng, shape: rng.integers(1, 9, shape),
    "equal": lambda rng, shape: np.full(shape, 0.1),
    "skewed": lambda rng, shape: rng.lognormal(0, 4, shape),
}


def _plain(shape, q, axis=None, dtype="float64", values="normal"):
    def make():
        x = VALUES[values](np.random.default_rng(0), [scaled(size) for size in shape])
        return x.astype(dtype) / 3 if dtype == "longdouble" else x.astype(dtype), q, axis

    return make


def _weighted(*call, weights="random", shared=False, **data):
    def make():
        x, q, axis = _plain(*call, **data)()
        shape = x.shape[axis] if shared else x.shape
        return x, q, axis, WEIGHTS[weights](np.random.default_rng(1), shape)

    return make


def _scipy(x, q, axis, weights=None, **options):
    from scipy import stats

    p = np.divide(q, 100)
    if p.ndim and axis is not None:
        raise NotImplementedError
    if weights is not None and weights.shape != x.shape:
        weights = np.expand_dims(weights, tuple(set(range(x.ndim)) - {axis}))
    return partial(stats.quantile, x, p, axis=axis, weights=weights, **options)


def _by_weight(function):
    return lambda x, q, axis, w: partial(function, x, q, axis, weights=w, method="inverted_cdf")


class Weighted(_Race):
    cases: ClassVar = {
        "100": _weighted([100], 50),
        "100, five q, equal weights": _weighted([100], FIVE, weights="equal"),
        "(10, 10), axis 0": _weighted([10, 10], 50, 0),
        "1e4": _weighted([1e4], 50),
        "1e4 float32, five q, whole weights": _weighted(
            [1e4], FIVE, dtype="float32", weights="whole"
        ),
        "1e4, 1000 q": _weighted([1e4], np.linspace(0, 100, 1000)),
        "1e5": _weighted([1e5], 50),
        "1e5 uint8": _weighted([1e5], 90, dtype="uint8", values="counts"),
        "1e6 sorted, skewed weights": _weighted([1e6], 50, values="sorted", weights="skewed"),
        "1e6 half zeros, 1000 q": _weighted([1e6], np.linspace(0, 99, 1000), values="half zeros"),
        "5e6": _weighted([5e6], 50),
        "5e6 float32, five q": _weighted([5e6], FIVE, dtype="float32"),
        "(365, 10000) float32, axis 0, shared": _weighted(
            [365, 1e4], 90, 0, "float32", shared=True
        ),
        "(2, 100000), axis 0": _weighted([2, 1e5], 50, 0),
        "(30000, 30), axis 1": _weighted([3e4, 30], 50, 1),
        "(100, 30000), axis 1": _weighted([100, 3e4], 50, 1),
    }
    contenders: ClassVar = {
        "xops": _by_weight(xops.percentile),
        "numpy": _by_weight(np.percentile),
        "scipy": partial(_scipy, method="inverted_cdf"),
        "floor": lambda x, q, axis, weights: lambda: (x.max(), weights.max()),
    }
