"""Rows of tensors that autograd follows. Where no gradient flows, the host does the work."""

from typing import Any

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.lanes.rows import RowFunction, map_rows
from xops._primitives.select.torch import detached_view


@map_rows.register("torch")
def map_rows_torch(
    ctx: DeviceContext,
    function: RowFunction,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    *arrays: Array | None,
) -> Any:
    if function.differentiable or ctx.device.type != "cpu":
        return NotImplemented
    try:
        viewed = [None if array is None else detached_view(array) for array in arrays]
    except views.NoView:
        return NotImplemented
    return views.from_numpy(ctx, map_rows(HOST, function, axes, shape, *viewed))
