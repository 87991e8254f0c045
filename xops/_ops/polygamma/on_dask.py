"""Polygamma block by block."""

from functools import partial

from xops._backends.fusion.on_dask import map_blocks
from xops._backends.places import Array, Place
from xops._ops.polygamma import evaluation
from xops._ops.polygamma.orders import Order, checked


def psi(place: Place, n: Order, x: Array, dtype: str) -> Array:
    if isinstance(n, int):
        return map_blocks(partial(_of_one_order, n, dtype), [x], dtype)
    return map_blocks(partial(_of_many_orders, dtype), [n, x], dtype)


def _of_one_order(n: int, dtype: str, place: Place, x: Array) -> Array:
    return evaluation.psi(place, n, x, dtype)


def _of_many_orders(dtype: str, place: Place, n: Array, x: Array) -> Array:
    return evaluation.psi(place, checked(n), x, dtype)
