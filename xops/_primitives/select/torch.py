"""What PyTorch needs where a tensor has no NumPy view: on a GPU, under `vmap`, with a gradient."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from operator import and_
from typing import Any

import torch

from xops._backends import views
from xops._backends.cpu import should_compile
from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.select.cpu.locating import positions
from xops._primitives.select.portable import Ranks, Selected, as_lanes, select
from xops._primitives.select.reduction import Reduction, specialize_reduction
from xops._primitives.weighted.portable import WeightedQuery, weighted_select

# PyTorch cannot gather from these.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@specialize_reduction.register("torch")
def specialize_reduction_torch(
    ctx: DeviceContext,
    reduction: Reduction,
    x: Array,
    where: Array | None = None,
    weights: Array | None = None,
) -> Any:
    """Keep a result that no value of `x` goes into in its graph, so that `backward` works."""
    if not x.requires_grad or (x.numel() and 0 not in reduction.leading_shape):
        return NotImplemented
    reduce = specialize_reduction.portable(ctx, reduction, x, where, weights)
    return lambda x, *others: reduce(x, *others) - x.flatten()[:0].sum()  # keeps -0.0


@select.register("torch")
def select_torch(
    ctx: DeviceContext, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Any:
    if x.dtype in _SIGNED:
        return _as_signed(x, lambda signed: select(ctx, signed, axes, where, ranks))

    def on_host(x: Array, where: Array | None) -> Selected:
        return select(HOST, x, axes, where, ranks)

    return _by_way_of_views(ctx, axes, on_host, x, where)


@weighted_select.register("torch")
def weighted_select_torch(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Any:
    others = where, weights
    if x.dtype in _SIGNED:
        return _as_signed(x, lambda signed: weighted_select(ctx, query, signed, *others))
    on_host = partial(weighted_select, HOST, query)
    return _by_way_of_views(ctx, query.axes, on_host, x, *others)


def _by_way_of_views(
    ctx: DeviceContext,
    axes: tuple[int, ...],
    select: Callable[..., Selected],
    x: Array,
    *others: Any,
) -> Any:
    """Let the host's kernels find the values, so that autograd need only follow a gather."""
    if not (x.is_cpu and x.is_floating_point() and should_compile(x.numel())):
        return NotImplemented
    if x.dtype == torch.bfloat16 and not x.requires_grad:
        with suppress(views.NoView):  # perhaps only the dtype stood in the way
            wide = (None if one is None else _widened(one) for one in (x, *others))
            values, count, has_nan = select(*wide)
            return Selected(torch.from_numpy(values).to(x.dtype), count, has_nan)
    try:
        view, *others_viewed = (
            None if one is None else _widened(one.detach()) for one in (x, *others)
        )
    except views.NoView:
        return NotImplemented
    values, count, has_nan = select(view, *others_viewed)
    present = [as_lanes(HOST, one, axes) != 0 for one in others_viewed if one is not None]
    at = positions(as_lanes(HOST, view, axes), reduce(and_, present) if present else None, values)
    lanes, at = as_lanes(ctx, x, axes), torch.from_numpy(at)
    # The gradient is made in the layout of what is gathered from, and copied if x has another.
    picked = lanes.gather(1, at.T).T if lanes.is_contiguous() else lanes.T.gather(0, at)
    return Selected(picked, count, has_nan)


def _widened(tensor: Array) -> Array:
    """A NumPy view of `tensor`, or of a copy in a dtype that NumPy has."""
    return views.as_numpy(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)


def _as_signed(x: Array, select: Callable[[Array], Selected]) -> Selected:
    """Select among signed integers that have the order of `x`."""
    sign = torch.iinfo(_SIGNED[x.dtype]).min
    found = select(x.to(_SIGNED[x.dtype]) ^ sign)
    return found._replace(values=(found.values ^ sign).to(x.dtype))
