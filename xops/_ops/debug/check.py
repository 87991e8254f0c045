"""check_numerics."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xops._backends.device import Array, DeviceContext, context_of, has_values
from xops._core import Input, Op, dims
from xops._primitives.scan.portable import Scan, Tally, specialize_scan, tally_if
from xops._primitives.tap.portable import Block, tap
from xops.spec import ArraySpec, NumericsError, options
from xops.spec.dtypes import BOOL, COMPLEX, FLOAT, REAL

X = TypeVar("X")


class _Plan(NamedTuple):
    x: ArraySpec
    nan: bool
    """Whether to look for NaN. Like `inf`, false for an array that cannot hold one."""
    inf: bool


def _plan(x: ArraySpec, message: Any, allow_nan: Any, allow_inf: Any) -> _Plan:
    options.text("message", message)
    can_fail = x.dtype in FLOAT | COMPLEX and 0 not in x.shape
    return _Plan(
        x,
        nan=not options.switch("allow_nan", allow_nan) and can_fail,
        inf=not options.switch("allow_inf", allow_inf) and can_fail,
    )


def _specialize(
    ctx: DeviceContext, plan: _Plan, result: ArraySpec, x: Array
) -> Callable[[Array, str], Array]:
    if not (plan.nan or plan.inf):
        return lambda x, message: x
    scan = specialize_scan(ctx, x, plan.nan, plan.inf)
    return lambda x, message: tap(ctx, x, partial(_check, plan, scan, message))


def _check(
    plan: _Plan, scan: Scan, message: str, ctx: DeviceContext, values: Array, block: Block | None
) -> None:
    """Raise if the array, or this block of it, holds a bad value. Only then is anything counted."""
    if (is_bad := scan(ctx, values)) is not False:
        report = partial(_raise_error, plan, message, tuple(values.shape), block)
        tally_if(ctx, is_bad, values, plan.nan, plan.inf, report)


def _raise_error(
    plan: _Plan, message: str, shape: tuple[int, ...], block: Block | None, tally: Tally
) -> None:
    """Raise the error for the bad values in an array or block of `shape`."""
    array = f"{plan.x.dtype} {plan.x.shape}"
    first = tuple(map(int, np.unravel_index(tally.first, shape)))
    index: tuple[int, ...] | None
    if block is None:
        index, where = first, f"{array}; the first is at {first}"
    elif block.origin is None:
        index, where = None, f"block {block.number} of {array}; the first is at {first} within it"
    else:
        index = tuple(map(add, block.origin, first))
        where = f"block {block.number} of {array}; the first is at {index}"
    text = f"{_list_counts(plan, tally)} in {where}"
    raise NumericsError(
        f"{message}: {text}" if message else text,
        nan_count=tally.nan_count,
        posinf_count=tally.posinf_count,
        neginf_count=tally.neginf_count,
        index=index,
    )


def _list_counts(plan: _Plan, tally: Tally) -> str:
    """Return text such as "3 NaN (allowed), 2 +inf and 1 -inf"."""
    kinds = [
        (tally.nan_count, "NaN", plan.nan),
        (tally.posinf_count, "+inf", plan.inf),
        (tally.neginf_count, "-inf", plan.inf),
    ]
    *others, last = (
        f"{count} {name}" if is_bad else f"{count} {name} (allowed)"
        for count, name, is_bad in kinds
        if count
    )
    return f"{', '.join(others)} and {last}" if others else last


def _check_values(plan: _Plan, result: ArraySpec, x: Array, message: str) -> ArraySpec:
    if has_values(x):
        _specialize(context_of(x), plan, result, x)(x, message)
    return result


CHECK_NUMERICS = Op(
    name="check_numerics",
    inputs={"x": Input(BOOL | REAL | COMPLEX)},
    dynamic_options=("message",),
    plan=_plan,
    outputs=lambda plan: plan.x,
    specialize=_specialize,
    check_values=_check_values,
    dims=dims.DimsRule(follows="x", caption="message"),
    passes_through="x",
)


@CHECK_NUMERICS.public
def check_numerics(
    x: X, message: str = "", *, allow_nan: bool = False, allow_inf: bool = False
) -> X:
    """Return `x` itself, or raise `NumericsError` if it holds NaN or infinity.

    On Dask only those blocks of the result that get computed are checked, so go on with the
    result and not with `x`.

    Parameters
    ----------
    x : array_like
        The array to check. Complex values are checked in both parts, masked values are skipped,
        and integers and bool always pass.
    message : str, optional
        Text for the error. It is used as typed, never as a format string.
    allow_nan : bool, optional
        Let NaN pass.
    allow_inf : bool, optional
        Let both infinities pass.

    Returns
    -------
    array_like
        `x` itself; on Dask, a lazy array equal to it.

    Raises
    ------
    NumericsError
        If `x` holds a value that is not allowed. The error has `nan_count`, `posinf_count`,
        `neginf_count`, and `index`, the position of the first such value in row-major order. On
        Dask it comes at compute time, and the counts are those of one block.
    DTypeError
        If `x` holds neither numbers nor bool, or `message` is not a string.
    DomainError
        If `allow_nan` or `allow_inf` is neither True nor False.

    See Also
    --------
    print_variable : Print an array and hand it back.

    Examples
    --------
    >>> import numpy as np
    >>> import xops
    >>> xops.check_numerics(np.array([1.0, np.nan]), allow_nan=True)
    array([ 1., nan])
    >>> try:
    ...     xops.check_numerics(np.array([1.0, -np.inf]), "log")
    ... except xops.NumericsError as error:
    ...     print(error)
    check_numerics: log: 1 -inf in float64 (2,); the first is at (1,)
    """
    return CHECK_NUMERICS.call(locals())
