"""Polygamma for JAX's transformations: the derivative of one order is the next."""

from functools import partial
from typing import Any

import jax

from xops._backends.places import Array, Place
from xops._ops.polygamma.evaluation import without_gradient
from xops._ops.polygamma.orders import Order, following


def psi(place: Place, n: Order, x: Array, dtype: str) -> Array:
    if x.dtype != dtype:  # under `grad`, even a cast that changes nothing is slow
        x = x.astype(dtype)
    if isinstance(n, int):
        return _polygamma(place, n, None, x)
    return _polygamma(place, None, place.put(n), x)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _polygamma(place: Place, one_order: int | None, orders: Array | None, x: Array) -> Array:
    return without_gradient(place, one_order if orders is None else orders, x, x.dtype.name)


@_polygamma.defjvp
def _derivative(place: Place, one_order: int | None, given: Any, tangents: Any) -> tuple[Any, Any]:
    orders, x = given
    n = one_order if orders is None else orders
    return psi(place, n, x, x.dtype.name), tangents[1] * psi(place, following(n), x, x.dtype.name)
