"""Selection on the host, from an array to the algorithm that suits its lanes and back.

Work starts on the plain route, and moves to the compiled `algorithms` once that pays. On both,
lanes go in batches that fit the cache, and threads share out the batches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, ParamSpec, TypeVar

import numpy as np

from xops._backends import cpu
from xops._backends.cpu import threads
from xops._backends.cpu.memory import aligned_empty, keep_freed_memory
from xops._backends.device import HOST, DeviceContext
from xops._backends.masked import attach_mask, is_masked, split_mask
from xops._backends.tiling import ceil_div
from xops._primitives.select.cpu import plain
from xops._primitives.select.cpu.layout import BATCH_BYTES, Arrangement, Array, Index, Lanes, Route
from xops._primitives.select.portable import Ranks, Selected, select
from xops._primitives.select.reduction import Reduction, prepare, specialize_reduction
from xops.spec.dtypes import HOLDS_NAN, name_of

P = ParamSpec("P")
R = TypeVar("R")
ChooseRoute = Callable[[Lanes, Ranks, bool], Route]

# The plain route holds up to two copies of a lane.
_COPIES = 2
# Threads share out batches up to this size, and beyond it the segments of each, to heed Ctrl-C.
_HUGE_BYTES = 2**24
# So few results are finalized together, since each call has a fixed cost, under Python's lock.
_FEW_RESULTS = 2**14


@select.register("numpy")
def select_cpu(
    ctx: DeviceContext, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Selected:
    """Select for a caller that wants the values themselves, or has no shape to specialize for."""
    if x.size <= plain.SMALL and cpu.jit_mode() != "always":
        return plain.select_in_numpy(x, axes, where, ranks)
    in_numpy = (
        plain.select_in_numpy
        if x.nbytes <= BATCH_BYTES
        else partial(_select_in_batches, _plain_route)
    )
    compiled = partial(_select_in_batches, _compiled_route)
    return _tiered(x, axes, in_numpy, compiled)(x, axes, where, ranks)


@specialize_reduction.register("numpy")
def specialize_reduction_cpu(
    ctx: DeviceContext,
    reduction: Reduction,
    x: Array,
    where: Array | None = None,
    weights: Array | None = None,
) -> Any:
    """Return a `_BatchedReduction` for each route, and move to the compiled one once that pays."""
    if weights is not None or not x.size or 0 in reduction.leading_shape:
        return NotImplemented
    masked = is_masked(x) or is_masked(where)
    skips_nan = reduction.skip_nan and name_of(x.dtype) in HOLDS_NAN
    no_missing = where is None and not masked and not skips_nan
    shape = reduction.result_shape(x.shape)

    def at_once(x: Array, where: Array | None = None, weights: None = None) -> Any:
        x, where, _, masked = prepare(HOST, x, where)
        selected = plain.select_in_numpy(x, reduction.axes, where, reduction.ranks)
        return reduction.result(HOST, selected, masked, shape)

    arrangement = Arrangement(x, reduction.axes)
    in_batches = partial(_BatchedReduction, reduction, arrangement, shape, masked, no_missing)
    in_numpy = at_once if x.nbytes <= BATCH_BYTES else in_batches(_plain_route)
    return _tiered(x, reduction.axes, in_numpy, in_batches(_compiled_route))


def _tiered(
    x: Array, axes: tuple[int, ...], in_numpy: Callable[P, R], compiled: Callable[P, R]
) -> Callable[P, R]:
    """Return a function that runs `in_numpy` until `compiled` pays."""
    if x.itemsize > 8:  # no kernel reads longdouble
        return in_numpy
    scratch = _COPIES * plain.sort_type(x.dtype).itemsize * prod([x.shape[axis] for axis in axes])
    kernel = "select", x.itemsize
    return cpu.tiered(kernel, x.size, in_numpy, lambda: compiled, scratch_bytes=scratch)


def _plain_route(lanes: Lanes, ranks: Ranks, no_missing: bool) -> Route:
    def select_batch(batch: Lanes) -> Selected:
        x, where, kept, _ = batch.unmasked()
        return plain.select_in_numpy(x, tuple(range(kept, x.ndim)), where, ranks)

    keep_freed_memory()
    return Route(select_batch, max(BATCH_BYTES // lanes.lane_bytes, 1))


def _compiled_route(lanes: Lanes, ranks: Ranks, no_missing: bool) -> Route:
    """Load Numba, and choose among its algorithms."""
    from xops._primitives.select.cpu import algorithms

    keep_freed_memory()
    return algorithms.choose_route(lanes, ranks, no_missing)


def _select_in_batches(
    choose_route: ChooseRoute, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Selected:
    arrangement = Arrangement(x, axes)
    lanes = arrangement.lanes(np.asarray(x), where)
    selected = _select_lanes(choose_route(lanes, ranks, False), lanes, ranks)
    if arrangement.back is None:
        return selected._replace(count=selected.count.astype(np.int64, copy=False))
    values, count, has_nan = selected
    per_lane = [np.broadcast_to(field, lanes.number) for field in (count, has_nan)]
    fields = values, per_lane[0].astype(np.int64), per_lane[1].copy()
    return Selected(*(arrangement.restore(field, field.shape) for field in fields))


def _select_lanes(route: Route, lanes: Lanes, ranks: Ranks) -> Selected:
    """Select in any number of lanes, batch by batch."""
    number = lanes.number
    if number <= route.size:
        return route.select(lanes)
    values = np.empty((len(ranks(np.array([lanes.length]))), number), lanes.dtype)
    selected = Selected(values, np.empty(number, np.int64), np.empty(number, bool))
    _fill_by_batches(selected, lanes, route.size, route.select)
    return selected


def _fill_by_batches(
    outputs: Sequence[Array], lanes: Lanes, size: int, work: Callable[[Lanes], Sequence[Array]]
) -> None:
    """Fill `outputs`, whose last axis runs over the lanes, with what `work` makes of each batch."""

    def fill(batch: tuple[Index, slice]) -> None:
        index, numbers = batch
        for output, part in zip(outputs, work(lanes.part(index)), strict=True):
            output[..., numbers] = part

    # Batches of one size leave no thread idle at the end.
    batch_count = ceil_div(lanes.number, size)
    batches = lanes.batches(ceil_div(lanes.number, batch_count))
    if size * lanes.lane_bytes <= _HUGE_BYTES:
        threads.parallel_map(fill, batches)
    else:
        for batch in batches:
            fill(batch)


class _BatchedReduction:
    """A reduction that finalizes each batch of lanes while it is in the cache, if they are many.

    It chooses its route at the first call, so that nothing keeps the arrays alive until then.
    """

    def __init__(
        self,
        reduction: Reduction,
        arrangement: Arrangement,
        shape: tuple[int, ...],
        masked: bool,
        no_missing: bool,
        choose_route: ChooseRoute,
    ) -> None:
        self.reduction, self.arrangement, self.shape = reduction, arrangement, shape
        self.masked, self.no_missing, self.choose_route = masked, no_missing, choose_route
        self.route: Route | None = None
        self.most_at_once = _FEW_RESULTS // prod(reduction.leading_shape)

    def __call__(self, x: Array, where: Array | None = None, weights: None = None) -> Any:
        x, mask = split_mask(x) if self.masked else (x, None)
        where = None if where is None else prepare(HOST, x, where).where
        lanes = self.arrangement.lanes(x, where, mask)
        if self.route is None:
            self.route = self.choose_route(lanes, self.reduction.ranks, self.no_missing)
        if lanes.number <= max(self.route.size, self.most_at_once):
            selected = _select_lanes(self.route, lanes, self.reduction.ranks)
            results = self.reduction.finalize(HOST, selected, self.masked)
        else:
            results = self._reduce_batches(self.route, lanes)
        results = self.arrangement.restore(results, self.shape)
        return results[()] if self.masked else results

    def _reduce_batch(self, route: Route, lanes: Lanes) -> Any:
        return self.reduction.finalize(HOST, route.select(lanes), self.masked)

    def _reduce_batches(self, route: Route, lanes: Lanes) -> Any:
        shape = prod(self.reduction.leading_shape), lanes.number
        values = aligned_empty(shape, np.dtype(self.reduction.dtype))
        if not self.masked:
            _fill_by_batches(
                [values], lanes, route.size, lambda batch: [self._reduce_batch(route, batch)]
            )
            return values
        mask, fill_values = np.empty(shape, bool), []

        def reduce_masked(batch: Lanes) -> tuple[Array, Array]:
            results = self._reduce_batch(route, batch)
            fill_values.append(results.fill_value)
            return results.data, results.mask

        _fill_by_batches([values, mask], lanes, route.size, reduce_masked)
        return attach_mask(values, mask, fill_values[0])
