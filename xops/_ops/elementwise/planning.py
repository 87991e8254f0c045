"""What a user's formula gives for arrays of given dtypes, found by recording or by trying it."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from xops import _fusion as fusion
from xops._core.cache import NoKey, option_key
from xops._fusion.interpreter import formula_of
from xops._fusion.ir import Graph
from xops._fusion.tracing import BRANCH_MESSAGE, IN_PLACE_MESSAGE, trace
from xops._fusion.weak_scalars import Tape, WeakScalar
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError
from xops.spec.dtypes import name_of
from xops.spec.shapes import Shape, broadcast, broadcasts_to

# Options that a call adds to its own, under names that no parameter can have.
NUMBERS = "for each operand, None or a Python number, or only the name of its type"
VERSION = "the version of the surroundings"

_TYPES = {kind.__name__: kind for kind in fusion.NUMBER_TYPES}
# Numbers that a kernel takes as arguments. CUDA has room for 4 kB of those.
_MOST_SCALARS = 256
# Records kept for one formula, which has more only if its options keep changing.
_KEPT_RECORDS = 256


class Call(NamedTuple):
    function: Callable[..., Any]
    """The user's, with its options and numbers."""
    program: Graph | None
    """What it did when it was recorded, if it could be. Its operands are arrays, then scalars."""
    formula: fusion.Formula | None
    converts: bool
    """Whether it turns its arguments into NumPy arrays, which would compute Dask's."""
    result: ArraySpec
    scalars: Callable[[list[Any]], list[np.ndarray[Any, Any]]]
    """From the call's numbers, those that meet an array, in the dtypes that they take there."""
    numbers: list[bool] | None = None
    """Which operands are numbers, if the plan serves other numbers of their types too."""


def plan(
    function: Callable[..., Any],
    operands: Sequence[str],
    recorded: dict[Hashable, Call],
    /,
    **arguments: Any,
) -> Call:
    """Where numbers are known only by type, `scalars` raises for any that the plan does not fit.

    A record holds for all shapes, so those that were made are kept in `recorded`.
    """
    numbers, version = arguments.pop(NUMBERS), arguments.pop(VERSION)
    given = [(name, arguments.pop(name)) for name in operands]
    arrays = {name: spec for (name, spec), one in zip(given, numbers, strict=True) if one is None}
    for name, spec in arrays.items():
        if spec is None:
            raise DTypeError(f"{name} is None; it must be an array, or else keyword-only")
    shape = broadcast({name: spec.shape for name, spec in arrays.items()})
    try:
        dtypes = (spec.dtype for spec in arrays.values())
        key = *map(option_key, (version, numbers, *arguments.values())), *arguments, *dtypes
    except NoKey:
        return _planned(function, arguments, numbers, arrays, shape)
    if call := recorded.get(key):
        return call._replace(result=ArraySpec(shape, call.result.dtype))
    # What is kept by the value of its options must not see later changes to them.
    call = _planned(function, deepcopy(arguments), numbers, arrays, shape)
    if len(recorded) >= _KEPT_RECORDS:
        recorded.clear()
    if call.program or call.scalars is _needs_values:
        recorded[key] = call
    return call


def _planned(
    function: Callable[..., Any],
    options: dict[str, Any],
    numbers: list[Any],
    arrays: dict[str, ArraySpec],
    shape: Shape,
) -> Call:
    tape, by_type = Tape(len(numbers)), str in map(type, numbers)
    is_number = [one is not None for one in numbers]
    general = all(one is None or type(one) is str for one in numbers)
    numbers = [
        WeakScalar(tape, position, _TYPES[one]) if type(one) is str else one
        for position, one in enumerate(numbers)
    ]
    function = partial(_with_numbers, partial(function, **options), numbers)

    # NumPy knows no bfloat16, which promotes as float16 does, and computes as float32.
    promoted = [np.dtype(one.dtype.replace("bfloat", "float")) for one in arrays.values()]
    computed = [np.dtype(one.dtype.replace("bfloat16", "float32")) for one in arrays.values()]
    try:
        program = trace(function, promoted)
        dtype = name_of(program.dtype)
        if computed != promoted:
            program = trace(function, computed)
        if program.dtype != np.float16:  # else it owes nothing to bfloat16
            dtype = _with_bfloat16(dtype, arrays)
        # Given the numbers themselves, any constant may have been worked out from them.
        varying = "weak" if by_type or len(arrays) == len(numbers) else "constant"
        program, scalars = program.lift_to_operands(varying, len(arrays))
        if len(scalars) > _MOST_SCALARS:
            raise fusion.Unfusable
    except (fusion.Unfusable, DTypeError) as reason:
        if by_type:
            return Call(function, None, None, False, ArraySpec(shape, "bool"), _needs_values)
        if isinstance(reason, DTypeError):
            raise
        shapes = [one.shape for one in arrays.values()]
        dtype = _tried(function, [*map(ArraySpec, shapes, map(name_of, promoted))])
        converts = False
        result = ArraySpec(shape, _with_bfloat16(dtype, arrays))
        return Call(function, None, None, converts, result, partial(_scalars, tape, []))
    formula, result = formula_of(program), ArraySpec(shape, dtype)
    meeting = partial(_scalars, tape, scalars)
    return Call(function, program, formula, False, result, meeting, is_number if general else None)


def _with_bfloat16(dtype: str, arrays: dict[str, ArraySpec]) -> str:
    """The dtype of a result, from the one that it has where float16 stands in for bfloat16."""
    given = {spec.dtype for spec in arrays.values()}
    if dtype == "float16" and "bfloat16" in given:
        return "float32" if "float16" in given else "bfloat16"
    return dtype


def _with_numbers(function: Callable[..., Any], numbers: list[Any], xp: Any, *arrays: Any) -> Any:
    rest = iter(arrays)
    return function(xp, *(next(rest) if one is None else one for one in numbers))


def _scalars(tape: Tape, steps: list[Any], numbers: list[Any]) -> list[np.ndarray[Any, Any]]:
    values = tape.replay(numbers)
    return [
        np.asarray(values[one.attr.position] if one.op == "weak" else one.attr, one.dtype)
        for one in steps
    ]


def _needs_values(numbers: list[Any]) -> NoReturn:
    raise fusion.Unfusable


def _tried(function: Callable[..., Any], operands: list[ArraySpec]) -> str:
    """The dtype that the function gives for small, read-only NumPy arrays."""
    small = [
        np.broadcast_to(np.ones((), one.dtype), [1 if size == 1 else 2 for size in one.shape])
        for one in operands
    ]
    try:
        found = function(np, *small)
    except OverflowError as error:
        raise DomainError(f"a Python number is out of range: {error}") from None
    except ValueError as error:
        if "truth value" in str(error):
            raise DTypeError(BRANCH_MESSAGE) from error
        if "read-only" in str(error):
            raise DTypeError(IN_PLACE_MESSAGE) from error
        raise
    if type(found) in fusion.NUMBER_TYPES:
        found = np.asarray(found)
        if found.dtype == object:
            raise DomainError("the formula returns an int of more than 64 bits; pass a float")
    if not isinstance(found, np.ndarray | np.generic):
        raise DTypeError(f"the formula returns a {type(found).__name__}; it must return one array")
    if not broadcasts_to(found.shape, np.broadcast_shapes(*(one.shape for one in small))):
        raise ShapeError("the formula changes the shape; it must give one value for each element")
    return name_of(found.dtype)
