"""Selection in a tensor that has no NumPy view: on a GPU, under `vmap`, or with a gradient."""

from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any

import torch

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.torch import from_numpy, has_tangent, needs_gradient
from xops._primitives.select.cpu.positions import positions
from xops._primitives.select.keys import from_keys, is_ungatherable, to_keys
from xops._primitives.select.portable import Ranks, Selected, as_lanes, select
from xops._primitives.weighted.portable import WeightedQuery, weighted_select


@select.register("torch")
def select_torch(
    ctx: DeviceContext, x: Array, axes: tuple[int, ...], where: Array | None, ranks: Ranks
) -> Any:
    def select_in(ctx: DeviceContext, x: Array, where: Array | None) -> Selected:
        return select(ctx, x, axes, where, ranks)

    return _select_in_tensor(ctx, axes, select_in, x, where)


@weighted_select.register("torch")
def weighted_select_torch(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Any:
    def select_in(ctx: DeviceContext, *operands: Any) -> Selected:
        return weighted_select(ctx, query, *operands)

    return _select_in_tensor(ctx, query.axes, select_in, x, where, weights)


def _select_in_tensor(
    ctx: DeviceContext,
    axes: tuple[int, ...],
    select_in: Callable[..., Selected],
    x: Array,
    *others: Array | None,
) -> Any:
    """Return `select_in(ctx, x, *others)` by way of other arrays, or else NotImplemented.

    A zero in any of `others` leaves a value out. On a CPU the host finds the values, so that
    autograd need only follow a gather.
    """
    if is_ungatherable(ctx, x):
        selected = select_in(ctx, to_keys(ctx, x), *others)
        return selected._replace(values=from_keys(ctx, selected.values, x.dtype))
    if not (x.is_cpu and x.is_floating_point()):
        return NotImplemented
    try:
        view, *other_views = [
            None if array is None else detached_view(array) for array in (x, *others)
        ]
    except views.NoView:
        return NotImplemented
    values, count, has_nan = select_in(HOST, view, *other_views)
    if not (needs_gradient([x]) or has_tangent([x])):
        return Selected(from_numpy(values, ()).to(x.dtype), count, has_nan)
    masks = [as_lanes(HOST, other, axes) != 0 for other in other_views if other is not None]
    present = reduce(and_, masks) if masks else None
    at = from_numpy(positions(as_lanes(HOST, view, axes), present, values), ())
    # The gradient is made in the layout of what is gathered from, and copied if x has another.
    lanes = as_lanes(ctx, x, axes)
    gathered = lanes.gather(1, at.T).T if lanes.is_contiguous() else lanes.T.gather(0, at)
    return Selected(gathered, count, has_nan)


def detached_view(tensor: Array) -> Array:
    """Return a NumPy view of a tensor's values, or of a copy in a dtype that NumPy has."""
    tensor = tensor.detach()
    return views.as_numpy(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)
