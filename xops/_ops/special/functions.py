"""polygamma and digamma, and their declarations."""

from functools import partial
from typing import Any

from xops._backends.device import HOST, Array, DeviceContext, context_of, has_values
from xops._core import Input, Op, dims
from xops._ops.special import orders
from xops._ops.special.evaluation import of_any_order, psi, staged
from xops.spec import ArraySpec
from xops.spec.dtypes import REAL, floating
from xops.spec.shapes import broadcast


def _plan(x: ArraySpec, **n: ArraySpec) -> ArraySpec:
    shapes = {name: one.shape for name, one in (n | {"x": x}).items()}
    return ArraySpec(broadcast(shapes), floating(x.dtype))


def _run_polygamma(
    ctx: DeviceContext, plan: ArraySpec, result: ArraySpec, n: Array, x: Array
) -> Array:
    # Dask's blocks, and the tensors that `torch.vmap` maps over, are checked once they show values.
    if context_of(n).library not in ("dask", "torch"):
        n = orders.bound_for(ctx, orders.checked(n))
    return psi(ctx, n, x, result.dtype)


def _run_digamma(ctx: DeviceContext, plan: ArraySpec, result: ArraySpec, x: Array) -> Array:
    return psi(ctx, 0, x, result.dtype)


def _read(plan: ArraySpec, result: ArraySpec, n: Array, x: Array) -> ArraySpec:
    if has_values(n):
        orders.checked(n)
    return result


POLYGAMMA = Op(
    name="polygamma",
    synonyms=("polyGamma", "PolyGamma"),
    inputs={"n": Input(REAL, index_like=True), "x": Input(REAL)},
    plan=_plan,
    outputs=lambda plan: plan,
    dims=dims.BROADCAST,
    specialize=lambda ctx, plan, result, n, x: (
        partial(of_any_order, result.dtype, {})
        if ctx is HOST
        else partial(_run_polygamma, ctx, plan, result)
    ),
    check_values=_read,
)

DIGAMMA = Op(
    name="digamma",
    inputs={"x": Input(REAL)},
    plan=_plan,
    outputs=lambda plan: plan,
    dims=dims.BROADCAST,
    specialize=lambda ctx, plan, result, x: (
        staged(0, x, result.dtype) if ctx is HOST else partial(_run_digamma, ctx, plan, result)
    ),
)


@POLYGAMMA.public
def polygamma(n: Any, x: Any) -> Any:
    """The `n`-th derivative of digamma at `x`, for any order and on the whole real line.

    For `x > 0` the relative error is at most `(8 + 2n) eps`. At ±0 the result is the one-sided
    limit. At negative integers it is +inf for odd `n`, and NaN for even `n`.

    Args:
        n: Whole numbers of 0 or more, of an integer or float dtype. Broadcasts with `x`.
        x: Real numbers.

    Returns:
        An array with the float dtype of `x`, or float64 if `x` holds integers.
    """
    return POLYGAMMA.call(locals())


@DIGAMMA.public
def digamma(x: Any) -> Any:
    """The derivative of log-gamma at `x`: `polygamma(0, x)`.

    For `x > 0` the relative error is at most `8 eps`, also at the root near 1.4616.

    Args:
        x: Real numbers.

    Returns:
        An array with the float dtype of `x`, or float64 if `x` holds integers.
    """
    return DIGAMMA.call(locals())
