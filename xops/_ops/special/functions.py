"""polygamma and digamma, and their declarations."""

from collections.abc import Callable

import numpy as np

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext, has_values
from xops._core import Input, Op, dims
from xops._ops.special import orders, regions
from xops._ops.special.constants import HIGH_ORDER
from xops._ops.special.declaration import cached_formula, call, declare, working_dtype
from xops.spec import ArraySpec
from xops.spec.dtypes import REAL, floating
from xops.spec.shapes import broadcast
from xops.spec.typing import ArrayLike, ArrayT, NumPyLike

_MAX_INT32 = 2**31 - 1


def _trigamma(x: Array) -> Array:
    return polygamma(1, x)


DIGAMMA = declare("digamma", regions.digamma, derivatives={"x": _trigamma})


@DIGAMMA.public
def digamma(x: ArrayT | NumPyLike) -> ArrayT:
    """Return the derivative of log-gamma at `x`, on the whole real line.

    Parameters
    ----------
    x : array_like
        Real numbers.

    Returns
    -------
    array
        An array of the shape and float dtype of `x`; float64 if `x` holds integers. For ``x > 0``
        the relative error is at most ``8 eps``, also at the root near 1.4616. At ±0 the result is
        the one-sided limit, and at negative integers NaN.

    Raises
    ------
    DTypeError
        If `x` holds no real numbers.

    See Also
    --------
    polygamma : The derivatives of this function.

    Examples
    --------
    >>> import numpy as np
    >>> import xops
    >>> xops.digamma(np.array([1.0, 2.0, 0.0, -1.0]))
    array([-0.57721566,  0.42278434,        -inf,         nan])
    """
    return call(DIGAMMA, locals())


def _plan(n: ArraySpec, x: ArraySpec) -> ArraySpec:
    return ArraySpec(broadcast({"n": n.shape, "x": x.shape}), floating(x.dtype))


def _specialize(
    ctx: DeviceContext, plan: ArraySpec, result: ArraySpec, n: Array, x: Array
) -> Callable[[Array, Array], Array]:
    """Return a function that chooses a formula by the value of `n`, which no signature shows."""
    dtype = result.dtype
    dtypes = working_dtype(dtype), ctx.canonicalize_dtype("float64")
    by_low_order: dict[float | None, Callable[[Array], Array]] = {}

    def evaluate(n: Array, x: Array) -> Array:
        order = orders.single_order(n)
        if order in by_low_order:
            return by_low_order[order](x)
        n = orders.validate(n)
        if order is None:
            formula = cached_formula(regions.any_orders, *dtypes)
            return fusion.evaluate(ctx, formula, x, orders.fit_device(ctx, n), dtype=dtype)
        # A low order is faster as a constant of its own formula. High orders gain nothing by that,
        # so they share one, as long as every device can hold them as an operand.
        if HIGH_ORDER <= order <= _MAX_INT32:
            formula = cached_formula(regions.high_orders_only, *dtypes)
            return fusion.evaluate(ctx, formula, x, np.array(order, "int32"), dtype=dtype)
        formula = cached_formula(regions.one_order, *dtypes, orders.as_int(order))
        function = fusion.specialize(ctx, formula, x, dtype=dtype)
        if order < HIGH_ORDER:
            by_low_order[order] = function
        return function(x)

    return evaluate


def _derivative(n: Array, x: Array) -> Array:
    return polygamma(orders.next_order(n), x)


def _check_values(plan: ArraySpec, result: ArraySpec, n: Array, x: Array) -> ArraySpec:
    if has_values(n):
        orders.validate(n)
    return result


POLYGAMMA: Op[ArraySpec] = Op(
    name="polygamma",
    synonyms=("polyGamma", "PolyGamma"),
    inputs={"n": Input(REAL, index_like=True), "x": Input(REAL)},
    plan=_plan,
    outputs=lambda plan: plan,
    dims=dims.BROADCAST,
    specialize=_specialize,
    check_values=_check_values,
    derivatives={"x": _derivative},
)


@POLYGAMMA.public
def polygamma(n: ArrayLike, x: ArrayT | NumPyLike) -> ArrayT:
    """Return the `n`-th derivative of digamma at `x`, for any order and on the whole real line.

    Parameters
    ----------
    n : array_like
        Whole numbers of 0 or more, of an integer or float dtype. They broadcast with `x`.
    x : array_like
        Real numbers.

    Returns
    -------
    array
        An array of the float dtype of `x`; float64 if `x` holds integers. For ``x > 0`` the
        relative error is at most ``(8 + 2n) eps``. At ±0 the result is the one-sided limit. At
        negative integers it is +inf for odd `n`, and NaN for even `n`.

    Raises
    ------
    DomainError
        If an order is negative, fractional or not finite.
    DTypeError
        If `n` or `x` holds no real numbers.
    ShapeError
        If `n` and `x` do not broadcast.

    See Also
    --------
    digamma : The order 0.

    Examples
    --------
    >>> import numpy as np
    >>> import xops
    >>> xops.polygamma([1, 2], 1.0)
    array([ 1.64493407, -2.40411381])

    No step overflows unless the result does, though ``180!`` and ``70**181`` both would.

    >>> print(f"{xops.polygamma(180, 70):.6e}")
    -2.371426e-05
    """
    return call(POLYGAMMA, locals())
