"""What a user's formula gives for arrays of given dtypes, found by recording or by trying it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xops._backends import fusion
from xops._core.op import option_key
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError
from xops.spec.dtypes import COMPLEX, FLOAT, INTEGER, name_of
from xops.spec.shapes import broadcast, broadcasts_to

# Options that a call adds to its own, under names that no parameter can have.
NUMBERS = "the operands that are Python numbers"
VERSION = "the version of the surroundings"


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    """The user's, with its options."""
    formula: fusion.Formula | None
    """What it did when it was recorded, if it could be."""
    converts: bool
    """Whether it turns its arguments into NumPy arrays, which would compute Dask's."""
    result: ArraySpec
    number_dtypes: dict[str, np.dtype[Any]]


def plan(function: Callable[..., Any], operands: Sequence[str], /, **arguments: Any) -> Call:
    listed = zip(operands, arguments[NUMBERS] or (), strict=False)
    numbers = {name: number for name, number in listed if number is not None}
    arrays = {name: arguments[name] for name in operands if name not in numbers}
    for name, spec in arrays.items():
        if spec is None:
            raise DTypeError(f"{name} is None; it must be an array, or else keyword-only")
    shape = broadcast({name: spec.shape for name, spec in arrays.items()})
    others = {*operands, NUMBERS, VERSION}
    function = partial(
        function, **{name: _kept(one) for name, one in arguments.items() if name not in others}
    )

    # NumPy knows no bfloat16, which promotes as float16 does, and computes as float32.
    dtypes = {name: spec.dtype.replace("bfloat", "float") for name, spec in arrays.items()}
    dtypes |= {name: _joining(name, one, [*dtypes.values()]) for name, one in numbers.items()}
    widened = {*numbers, *(name for name, spec in arrays.items() if spec.dtype == "bfloat16")}
    carried = {name: fusion.carried_as(dtypes[name]) for name in widened}
    promoted = [np.dtype(dtypes[name]) for name in operands]
    computed = [carried.get(name, one) for name, one in zip(operands, promoted, strict=True)]
    try:
        program = fusion.record(function, promoted)
        dtype = name_of(program.steps[program.result].dtype)
        if computed != promoted:
            program = fusion.record(function, computed)
        formula, converts = fusion.replayed(program), False
    except fusion.Unfusable as reason:
        formula, converts = None, isinstance(reason, fusion.NeedsValues)
    if formula is None:
        shapes = [arrays[name].shape if name in arrays else () for name in operands]
        dtype = _tried(function, [*map(ArraySpec, shapes, map(name_of, promoted))])

    given = {spec.dtype for spec in arrays.values()}
    if dtype == "float16" and "bfloat16" in given:
        dtype = "float32" if "float16" in given else "bfloat16"
    return Call(function, formula, converts, ArraySpec(shape, dtype), carried)


def _kept(option: Any) -> Any:
    """A plan that is cached by an option's value must not see later changes to it."""
    with suppress(TypeError):
        option_key(option)
        return deepcopy(option)
    return option


def stand_in(number: complex | None) -> complex | None:
    """A number that fits the same dtypes, so that one plan serves many values."""
    if type(number) is not int:
        return type(number)()
    return 2 ** number.bit_length() - 1 if number >= 0 else -(2 ** (~number).bit_length())


def _joining(name: str, number: Any, dtypes: list[str]) -> str:
    """The dtype of a Python number: that of the arrays beside it, as far as it can be."""
    inexact = [one for one in dtypes if one in FLOAT | COMPLEX]
    whole = [one for one in dtypes if one in INTEGER]
    if type(number) is bool:
        return "bool"
    real = np.finfo(np.result_type(*inexact or ["float64"]))
    if type(number) is not int:
        return name_of(np.result_type(real.dtype, number))
    if inexact and (not whole or abs(number) <= 2 ** (real.nmant + 1)):
        return name_of(real.dtype)
    for dtype in np.result_type(*whole or ["int64"]), np.dtype("int64"), np.dtype("uint64"):
        if dtype.kind in "iu" and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            return name_of(dtype)
    raise DomainError(f"{name} is an int of more than 64 bits; pass a float")


def _tried(function: Callable[..., Any], operands: list[ArraySpec]) -> str:
    """The dtype that the function gives for small, read-only NumPy arrays."""
    small = [
        np.broadcast_to(np.ones((), one.dtype), [1 if size == 1 else 2 for size in one.shape])
        for one in operands
    ]
    try:
        found = function(np, *small)
    except ValueError as error:
        if "truth value" in str(error):
            raise DTypeError(fusion.BRANCHES) from error
        if "read-only" in str(error):
            raise DTypeError(fusion.OVERWRITES) from error
        raise
    if not isinstance(found, np.ndarray | np.generic):
        raise DTypeError(f"the formula returns a {type(found).__name__}; it must return one array")
    if not broadcasts_to(found.shape, np.broadcast_shapes(*(one.shape for one in small))):
        raise ShapeError("the formula changes the shape; it must give one value for each element")
    return name_of(found.dtype)
