"""The choice of a formula for a call, and running it."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._core import primitive
from xops._ops.special import formula, longdouble
from xops._ops.special.constants import HIGH_ORDER
from xops._ops.special.orders import Order, checked

_LOW_ORDERS = range(HIGH_ORDER)


@primitive(dask=".on_dask", jax=".on_jax", torch=".on_torch")
def psi(ctx: DeviceContext, n: Order, x: Array, dtype: str) -> Array:
    """Polygamma of a checked order, as an array of `dtype`."""
    if isinstance(n, int):
        # A low order's own kernel is faster, and compiles in a fifth of the time. High orders
        # gain nothing by one, so they share the kernel that takes `n` as an operand.
        if n < HIGH_ORDER or ctx.library not in ("numpy", "cupy"):
            return fusion.evaluate(ctx, _formula(ctx, dtype, n), x, dtype=dtype)
        n = np.asarray(n if n < 2**64 else float(n))
    return fusion.evaluate(ctx, _formula(ctx, dtype), x, n, dtype=dtype)


def staged(n: int, x: Array, dtype: str) -> Callable[[Array], Array]:
    """`psi` of one low order, for NumPy arrays like `x`."""
    return fusion.specialize(_formula(HOST, dtype, n), x, dtype=dtype)


def of_any_order(dtype: str, by_order: dict[Any, Any], n: Array, x: Array) -> Array:
    """`psi` for NumPy arrays of one signature. That does not show the order, so each is staged."""
    if type(n) is np.ndarray and not n.ndim and (order := n.item()) in _LOW_ORDERS:
        if order not in by_order:
            by_order[order] = staged(int(order), x, dtype)
        return by_order[order](x)
    with np.errstate(all="ignore"):
        return psi(HOST, checked(n), x, dtype)


@lru_cache(maxsize=256)
def _formula(ctx: DeviceContext, dtype: str, *n: int) -> fusion.Formula:
    working = "float32" if dtype in ("float16", "bfloat16") else dtype
    function = partial(formula.polygamma, working=working, widest=ctx.canonicalize_dtype("float64"))
    if np.dtype(working).itemsize > 8:
        function = partial(longdouble.polygamma, psi, function)
    return fusion.Formula(partial(function, n=n[0]) if n else function, relaxed=True)


def without_gradient(ctx: DeviceContext, n: Order, x: Array, dtype: str) -> Array:
    """`psi` inside a rule of differentiation, where PyTorch and JAX may allow a NumPy view."""
    try:
        viewed = n if isinstance(n, int) else views.as_numpy(n), views.as_numpy(x)
    except views.NoView:
        return psi.portable(ctx, n, x, dtype)
    return views.from_numpy(ctx, psi(HOST, *viewed, dtype), [x])
