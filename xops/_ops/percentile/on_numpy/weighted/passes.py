"""The steps of selection by weight, each as one compiled pass."""

from importlib import import_module
from typing import Any

import numpy as np

from xops._backends.cpu import has_numba
from xops._backends.places import Array, Place
from xops._ops.percentile.fixed_point import FixedPoint
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.selection import as_lanes
from xops._ops.percentile.weights import Survey

# Fewer values than this do not make up for loading Numba.
_SMALL = 10_000
# Each target costs a quickselect of its own. More than this many are better served by a sort.
_FEW_TARGETS = 5


def kernels() -> Any:
    """The compiled passes. This loads Numba."""
    return import_module(f"{__package__}.kernels")


def survey_lanes(place: Place, plan: Plan, x: Array, where: Array | None, weights: Array) -> Any:
    dtype = _compared_as(x)
    if dtype is None or not _worth_compiling(x):
        return NotImplemented
    lanes = np.array(as_lanes(place, x, plan.axes), dtype, order="C")
    weights = np.array(as_lanes(place, weights, plan.axes), np.float64, order="C")
    wanted = np.empty(lanes.shape, bool)
    wanted[...] = True if where is None else as_lanes(place, where, plan.axes)
    tallies, bounds = np.empty((2, len(lanes)), np.int64), np.empty((2, len(lanes)))
    kernels().weigh(lanes, weights, wanted, plan.skip_nan, tallies, bounds.view(np.uint64))
    return lanes, weights, Survey(tallies[0], tallies[1] > 0, *bounds)


def scale(place: Place, form: FixedPoint, weights: Array, factor: Array, floor: Array) -> Any:
    if form.places != 2 or not _worth_compiling(weights):
        return NotImplemented
    digits = np.empty((2, *weights.shape), np.int64)
    kernels().scale(*_plain(weights, factor, floor), 2.0**form.bits, digits)
    return digits


def reach(place: Place, form: FixedPoint, lanes: Array, digits: Array, targets: Array) -> Any:
    dtype = _compared_as(lanes)
    if form.places != 2 or targets.shape[1] > _FEW_TARGETS:
        return NotImplemented
    if dtype is None or not _worth_compiling(lanes):
        return NotImplemented
    found = np.empty(targets.shape[1:], dtype)
    kernels().reach(*_plain(lanes.astype(dtype, copy=False), digits, targets), form.bits, found)
    return found.astype(lanes.dtype, copy=False)


def _worth_compiling(array: Array) -> bool:
    return array.size >= _SMALL and has_numba()


def _compared_as(values: Array) -> str | None:
    """Which of the kernels' three dtypes holds these values, if any."""
    if values.dtype.kind in "mM" or values.itemsize > 8:
        return None
    return f"{values.dtype.kind}8" if values.itemsize == 8 else "f8"


def _plain(*arrays: Array) -> list[Array]:
    """In the one layout that the kernels are compiled for."""
    return [np.require(array, requirements=("C", "A", "W")) for array in arrays]
