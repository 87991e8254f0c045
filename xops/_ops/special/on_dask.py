"""Polygamma block by block."""

from functools import partial

from xops._backends.device import Array, DeviceContext
from xops._fusion.on_dask import map_blocks
from xops._ops.special import evaluation
from xops._ops.special.evaluation import psi
from xops._ops.special.orders import Order, checked


@psi.register("dask")
def psi_dask(ctx: DeviceContext, n: Order, x: Array, dtype: str) -> Array:
    if isinstance(n, int):
        return map_blocks(partial(_of_one_order, n, dtype), [x], dtype)
    return map_blocks(partial(_of_many_orders, dtype), [n, x], dtype)


def _of_one_order(n: int, dtype: str, ctx: DeviceContext, x: Array) -> Array:
    return evaluation.psi(ctx, n, x, dtype)


def _of_many_orders(dtype: str, ctx: DeviceContext, n: Array, x: Array) -> Array:
    return evaluation.psi(ctx, checked(n), x, dtype)
