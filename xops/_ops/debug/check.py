"""check_numerics."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xops._backends.device import Array, DeviceContext, context_of, has_values
from xops._backends.execution import is_traced_by_dynamo
from xops._backends.masked import exclude_masked, split_mask
from xops._core import Input, Op, dims, trees
from xops._core.op import Arguments
from xops._ops.debug.bounds import fit_bounds, read_bound
from xops._primitives.scan.batches import join_small
from xops._primitives.scan.portable import Criteria, Scan, Tally, specialize_scan, tally_if
from xops._primitives.tap.portable import Block, tap
from xops.spec import ArraySpec, NumericsError, XopsError, options, shapes
from xops.spec.dtypes import BOOL, COMPLEX, FLOAT8, INTEGER, REAL
from xops.spec.typing import ArrayLike

X = TypeVar("X")

# Keeps the names of coordinates apart from those of parameters.
_COORD = "coordinate "


class _Plan(NamedTuple):
    x: ArraySpec
    criteria: Criteria | None
    """None for an array that cannot hold a bad value."""
    min: Any
    max: Any


def _plan(x: ArraySpec, where: ArraySpec | None, **given: Any) -> _Plan:
    options.text("message", given["message"])
    options.switch("gradient", given["gradient"])
    shapes.require_where_fits(where, x)
    least, greatest = read_bound("min", given["min"]), read_bound("max", given["max"])
    is_inexact = x.dtype not in INTEGER | BOOL
    criteria = Criteria(
        nan=not options.switch("allow_nan", given["allow_nan"]) and is_inexact,
        inf=not options.switch("allow_inf", given["allow_inf"]) and is_inexact,
        bounds=fit_bounds(least, greatest, x.dtype),
    )
    return _Plan(x, criteria if any(criteria) and 0 not in x.shape else None, least, greatest)


def _specialize(
    ctx: DeviceContext, plan: _Plan, result: ArraySpec, x: Array, where: Array | None
) -> Callable[..., Array]:
    if plan.criteria is None:
        return lambda x, where, message, path, coords: x
    scan = specialize_scan(ctx, x, where, plan.criteria)

    def check(x: Array, where: Array | None, message: str, path: Any, coords: Any) -> Array:
        others = {_COORD + name: coord for name, coord in coords.items()} if coords else {}
        if where is not None:
            others["where"] = where
        return tap(ctx, x, partial(_check, plan, scan, message, path), others)

    return check


def _check(
    plan: _Plan,
    scan: Scan,
    message: str,
    path: trees.Path | None,
    ctx: DeviceContext,
    values: Array,
    block: Block | None,
    where: Array | None = None,
    **coords: Array,
) -> None:
    """Raise if the array, or this block of it, holds a bad value. Only then is anything counted."""
    if where is not None:
        where = ctx.to_device(exclude_masked(*split_mask(where)))
    if (is_bad := scan(ctx, values, where)) is not False:
        assert plan.criteria
        shape = tuple(values.shape)
        report = partial(_raise_error, plan, message, tuple(path or ()), shape, block, coords)
        tally_if(ctx, is_bad, values, where, plan.criteria, report)


def _raise_error(
    plan: _Plan,
    message: str,
    path: trees.Path,
    shape: tuple[int, ...],
    block: Block | None,
    coords: dict[str, Array],
    tally: Tally,
) -> None:
    """Raise the error for the bad values in an array or block of `shape`."""
    array = f"{plan.x.dtype} {plan.x.shape}"
    first = tuple(map(int, np.unravel_index(tally.first, shape)))
    index: tuple[int, ...] | None
    if block is None:
        index, place = first, f"{array}; the first is at {first}"
    elif block.origin is None:
        index, place = None, f"block {block.number} of {array}; the first is at {first} within it"
    else:
        index = tuple(map(add, block.origin, first))
        place = f"block {block.number} of {array}; the first is at {index}"
    text = f"{_list_counts(plan, tally)} in {place}"
    if coords:
        labels = (
            _label(name.removeprefix(_COORD), np.broadcast_to(coord, shape)[first])
            for name, coord in coords.items()
        )
        text += f", where {', '.join(labels)}"
    raise NumericsError(
        f"{message}: {text}" if message else text,
        nan_count=tally.nan_count,
        posinf_count=tally.posinf_count,
        neginf_count=tally.neginf_count,
        out_of_range_count=tally.out_of_range_count,
        index=index,
        path=path,
    )


def _label(name: str, value: Any) -> str:
    is_date = isinstance(value, np.datetime64)
    return f"{name}={np.datetime_as_string(value, unit='auto') if is_date else value!s}"


def _list_counts(plan: _Plan, tally: Tally) -> str:
    """Return text such as "3 NaN (allowed), 2 +inf and 1 below 0"."""
    assert plan.criteria
    outside = f"outside [{plan.min}, {plan.max}]"
    if plan.min is None or plan.max is None:
        outside = f"above {plan.max}" if plan.min is None else f"below {plan.min}"
    kinds = [
        (tally.nan_count, "NaN", plan.criteria.nan),
        (tally.posinf_count, "+inf", plan.criteria.inf),
        (tally.neginf_count, "-inf", plan.criteria.inf),
        (tally.out_of_range_count, outside, True),
    ]
    *others, last = (
        f"{count} {name}" if is_bad else f"{count} {name} (allowed)"
        for count, name, is_bad in kinds
        if count
    )
    return f"{', '.join(others)} and {last}" if others else last


def _check_values(
    plan: _Plan, result: ArraySpec, x: Array, where: Array | None, **dynamic: Any
) -> ArraySpec:
    if has_values(x) and (where is None or has_values(where)):
        _specialize(context_of(x), plan, result, x, where)(x, where, **dynamic)
    return result


def _on_gradient(arguments: Arguments) -> Arguments | None:
    """Return the options for checking the gradient, of which the bounds say nothing."""
    if not arguments["gradient"]:
        return None
    message = f"{arguments['message']} (gradient)".lstrip()
    return {"message": message, "min": None, "max": None, "gradient": False}


def _find_suspects(arguments: Arguments, leaves: list[Any]) -> Iterable[int]:
    """Check the small arrays of a tree together, and return all but those that passed."""
    if arguments["gradient"] or arguments["where"] is not None or is_traced_by_dynamo():
        return range(len(leaves))
    suspects = set(range(len(leaves)))
    for positions, joined in join_small(leaves):
        with suppress(XopsError):  # it comes again, from the array that it is about
            CHECK_NUMERICS.call(arguments | {"x": joined})
            suspects.difference_update(positions)
    return sorted(suspects)


CHECK_NUMERICS = Op(
    name="check_numerics",
    inputs={
        "x": Input(BOOL | REAL | FLOAT8 | COMPLEX),
        "where": Input(BOOL, index_like=True, optional=True),
    },
    dynamic_options=("message", "path", "coords"),
    plan=_plan,
    outputs=lambda plan: plan.x,
    specialize=_specialize,
    check_values=_check_values,
    dims=dims.DimsRule(follows="x", caption="message"),
    passes_through="x",
    on_gradient=_on_gradient,
)


@CHECK_NUMERICS.public
def check_numerics(
    x: X,
    message: str = "",
    *,
    allow_nan: bool = False,
    allow_inf: bool = False,
    min: float | None = None,
    max: float | None = None,
    where: ArrayLike | None = None,
    gradient: bool = False,
) -> X:
    """Return `x` itself, or raise `NumericsError` if it holds NaN, infinity or values out of range.

    On Dask only those blocks of the result that get computed are checked, so go on with the
    result and not with `x`.

    Parameters
    ----------
    x : array_like, or nested dicts, lists and tuples of them
        What to check, such as an array or a state dict. Complex values are checked in both parts.
        Masked values, None and text are passed over. A list of numbers is one array.
    message : str, optional
        Text for the error. It is used as typed, never as a format string.
    allow_nan : bool, optional
        Let NaN pass.
    allow_inf : bool, optional
        Let both infinities pass.
    min, max : number, optional
        Inclusive bounds for the finite values, of integers too. For a float array they are rounded
        to its dtype, as in a comparison, though never so that zero passes a positive `min`.
    where : array_like of bool, optional
        Check only the values at which it is true. It broadcasts to each array.
    gradient : bool, optional
        On PyTorch and JAX, also check the gradient that flows back through the result, with the
        same `allow_nan`, `allow_inf` and `where`, but no bounds.

    Returns
    -------
    array_like
        `x` itself. In place of a Dask array, or of one whose gradient is checked, comes an equal
        one, in the same structure.

    Raises
    ------
    NumericsError
        If `x` holds a value that is not allowed. The error has `nan_count`, `posinf_count`,
        `neginf_count` and `out_of_range_count`; `index`, the position of the first such value in
        row-major order; and `path`, the keys that lead to its array. On Dask it comes at compute
        time, and the counts are those of one block.
    DTypeError
        If an array holds neither numbers nor bool, a complex one has bounds, or `message` is not a
        string.
    ShapeError
        If `where` does not broadcast to an array, or a bound is not one number.
    DomainError
        If a bound is NaN, `min` exceeds `max`, or a switch is neither True nor False.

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
    >>> try:
    ...     xops.check_numerics({"sst": np.array([np.nan, 9.97e36])}, allow_nan=True, max=400)
    ... except xops.NumericsError as error:
    ...     print(error.path, error.index, error.out_of_range_count)
    ('sst',) (1,) 1
    """
    return trees.call_guard(CHECK_NUMERICS, locals(), _find_suspects)
