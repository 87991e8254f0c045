"""Polygamma for JAX's transformations: the derivative of one order is the next."""

from functools import partial
from typing import Any

import jax

from xops._backends.device import Array, DeviceContext
from xops._ops.special.evaluation import psi, without_gradient
from xops._ops.special.orders import Order, following


@psi.register("jax")
def psi_jax(ctx: DeviceContext, n: Order, x: Array, dtype: str) -> Array:
    if x.dtype != dtype:  # under `grad`, even a cast that changes nothing is slow
        x = x.astype(dtype)
    if isinstance(n, int):
        return _polygamma(ctx, n, None, x)
    return _polygamma(ctx, None, ctx.to_device(n), x)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _polygamma(ctx: DeviceContext, one_order: int | None, orders: Array | None, x: Array) -> Array:
    return without_gradient(ctx, one_order if orders is None else orders, x, x.dtype.name)


@_polygamma.defjvp
def _derivative(
    ctx: DeviceContext, one_order: int | None, given: Any, tangents: Any
) -> tuple[Any, Any]:
    orders, x = given
    n = one_order if orders is None else orders
    return psi_jax(ctx, n, x, x.dtype.name), tangents[1] * psi_jax(
        ctx, following(n), x, x.dtype.name
    )
