"""Weighted selection in a tensor that has no NumPy view, by the means of `select.torch`."""

from typing import Any

from xops._backends.device import Array, DeviceContext
from xops._primitives.select.portable import Selected
from xops._primitives.select.torch import select_in_tensor
from xops._primitives.weighted.portable import WeightedQuery, weighted_select


@weighted_select.register("torch")
def weighted_select_torch(
    ctx: DeviceContext, query: WeightedQuery, x: Array, where: Array | None, weights: Array
) -> Any:
    def select_in(ctx: DeviceContext, *operands: Any) -> Selected:
        return weighted_select(ctx, query, *operands)

    return select_in_tensor(ctx, query.axes, select_in, x, where, weights)
