"""check_numerics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, context_of, has_values, to_host
from xops._core import Input, Op, dims, primitive
from xops._primitives.scan.cpu import staged_scan
from xops._primitives.scan.portable import Index, any_found, tally, walk
from xops.spec import ArraySpec, NumericsError, options
from xops.spec.dtypes import BOOL, COMPLEX, FLOAT, REAL

X = TypeVar("X")


@dataclass(frozen=True)
class Check:
    """What to look for, and what to say when it is there."""

    x: ArraySpec
    message: str
    nan: bool
    """Whether NaN is bad. Like `inf`, false for an array that cannot hold one."""
    inf: bool


@dataclass(frozen=True)
class Block:
    """Where the array that is checked lies in a larger one."""

    number: Index
    origin: Index | None
    """The index of its first element; None where chunk sizes are unknown."""


def _plan(x: ArraySpec, message: Any, allow_nan: Any, allow_inf: Any) -> Check:
    fallible = x.dtype in FLOAT | COMPLEX and 0 not in x.shape
    return Check(
        x,
        options.text("message", message),
        nan=not options.switch("allow_nan", allow_nan) and fallible,
        inf=not options.switch("allow_inf", allow_inf) and fallible,
    )


def _run(ctx: DeviceContext, check: Check, result: ArraySpec, x: Array) -> Array:
    return guard(ctx, check, x) if check.nan or check.inf else x


def _specialize(
    ctx: DeviceContext, check: Check, result: ArraySpec, x: Array
) -> Callable[[Array], Array]:
    scan = (
        staged_scan(x, check.nan, check.inf) if ctx is HOST and (check.nan or check.inf) else None
    )
    if scan is None:
        return partial(_run, ctx, check, result)
    return lambda x: _refuse(HOST, check, x) if scan(x) else x


@primitive(dask=".on_dask", jax=".on_jax", torch=".on_torch")
def guard(ctx: DeviceContext, check: Check, x: Array) -> Array:
    """`x`, with the check done, or arranged for when its values exist."""
    verify(ctx, check, x)
    return x


def verify(ctx: DeviceContext, check: Check, x: Array, block: Block | None = None) -> None:
    """Raise if an eager array holds a bad value. Only then is anything counted."""
    if any_found(ctx, x, check.nan, check.inf):
        _refuse(ctx, check, x, block)


def _refuse(ctx: DeviceContext, check: Check, x: Array, block: Block | None = None) -> NoReturn:
    counts, first = np.zeros(3, np.int64), None
    for start, tile in walk(ctx, x):
        *here, position = to_host(tally(ctx, tile, check.nan, check.inf)).tolist()
        counts += here
        if first is None and fails(check, here):
            first = start + position
    assert first is not None
    raise error(check, tuple(x.shape), counts.tolist(), first, block)


def fails(check: Check, counts: Sequence[int]) -> bool:
    """Whether these counts of NaN, +inf and -inf include a bad value."""
    return (check.nan and counts[0] > 0) or (check.inf and counts[1] + counts[2] > 0)


def error(
    check: Check, shape: Index, counts: Sequence[int], first: int, block: Block | None = None
) -> NumericsError:
    """The error for an array of `shape` whose first bad value is at the flat position `first`."""
    kinds = zip(counts, ("NaN", "+inf", "-inf"), (check.nan, check.inf, check.inf), strict=True)
    *most, last = (f"{n} {kind}{'' if bad else ' (allowed)'}" for n, kind, bad in kinds if n)
    listed = f"{', '.join(most)} and {last}" if most else last
    array = f"{check.x.dtype} {check.x.shape}"
    local = tuple(map(int, np.unravel_index(first, shape)))
    index: Index | None
    if block is None:
        index, where = local, f"{array}; the first is at {local}"
    elif block.origin is None:
        index, where = None, f"block {block.number} of {array}; the first is at {local} within it"
    else:
        index = tuple(a + b for a, b in zip(block.origin, local, strict=True))
        where = f"block {block.number} of {array}; the first is at {index}"
    return NumericsError(
        f"{check.message}: {listed} in {where}" if check.message else f"{listed} in {where}",
        nan_count=counts[0],
        posinf_count=counts[1],
        neginf_count=counts[2],
        index=index,
    )


def _read(check: Check, result: ArraySpec, x: Array) -> ArraySpec:
    if has_values(x):
        _run(context_of(x), check, result, x)
    return result


CHECK_NUMERICS: Op[Check] = Op(
    name="check_numerics",
    inputs={"x": Input(BOOL | REAL | COMPLEX)},
    plan=_plan,
    outputs=lambda check: check.x,
    specialize=_specialize,
    check_values=_read,
    dims=dims.DimsRule(follows="x", caption="message"),
    passes_through="x",
)


@CHECK_NUMERICS.public
def check_numerics(
    x: X, message: str = "", *, allow_nan: bool = False, allow_inf: bool = False
) -> X:
    """Return `x` itself, or raise `NumericsError` if it holds NaN or infinity.

    On Dask the result is a lazy array equal to `x`, and only those of its blocks that get
    computed are checked, so go on with the result and not with `x`.

    Args:
        x: The array to check. Complex values are checked in both parts, masked values are
            skipped, and integers and bool always pass.
        message: Text for the error, used as typed.
        allow_nan: Let NaN pass.
        allow_inf: Let both infinities pass.

    Raises:
        NumericsError: It has `nan_count`, `posinf_count`, `neginf_count`, and `index`, the
            position of the first bad value in row-major order. On Dask the counts are those of
            one block.
    """
    return CHECK_NUMERICS.call(locals())
