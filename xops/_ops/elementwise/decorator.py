"""@elementwise."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from operator import attrgetter
from typing import Any

import numpy as np

from xops._backends import fusion
from xops._backends.places import Array, Place
from xops._core import Input, Op, primitive
from xops._ops.elementwise.planning import NUMBERS, VERSION, Call, Planner, stand_in
from xops.spec import ArraySpec, DTypeError
from xops.spec.dtypes import BOOL, COMPLEX, REAL

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `function(xp, x, ...)`, written with the array API's elementwise functions, into an op.

    The op is called without `xp`. Its arguments broadcast. It runs as one threaded loop on NumPy,
    as one kernel on CuPy, lazily on Dask, and as plain calls elsewhere; `xops.infer` knows it.

    Args:
        function: Takes an array API namespace, then arrays or numbers, and returns one array.
            Its keyword-only parameters are options, which reach it as they are. Each value of an
            option, or of a global variable that it reads, gets a kernel of its own.

    Returns:
        A function with the same name and docstring, and the parameters that follow `xp`.
    """
    own = _without_namespace(function)
    operands = [name for name, one in own.parameters.items() if one.kind in _POSITIONAL]
    op = _FormulaOp(
        name=getattr(function, "__name__", "elementwise"),
        form="elementwise",
        inputs=dict.fromkeys(operands, Input(BOOL | REAL | COMPLEX, optional=True)),
        plan=Planner(function, operands),
        dtype_rule=attrgetter("result.dtype"),
        shape_function=attrgetter("result.shape"),
        run=_run,
    )

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for one in (*args, *kwargs.values()):
            if isinstance(one, fusion.Symbol):  # inside another formula, whose kernel takes it in
                return function(one.recorder, *args, **kwargs)
        if not kwargs and len(args) == len(operands) == len(own.parameters):
            return op(**dict(zip(operands, args, strict=True)))
        bound = own.bind(*args, **kwargs)
        bound.apply_defaults()
        return op(**bound.arguments)

    vars(call)["__signature__"] = own
    return op.describe(call)


def _without_namespace(function: Callable[..., Any]) -> Signature:
    whole = signature(function)
    parameters = list(whole.parameters.values())
    kinds = [one.kind for one in parameters]
    if sum(kind in _POSITIONAL for kind in kinds) < 2 or any(
        kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD) for kind in kinds
    ):
        raise DTypeError(
            f"elementwise: the function takes {whole}; it must take xp and at least one array, "
            "and name each of its parameters"
        )
    return whole.replace(parameters=parameters[1:])


class _FormulaOp(Op[Call]):
    """Python's numbers pass by the rules for arrays: they stay on the host, and have no dtype."""

    plan: Planner

    def _prepare(self, arguments: dict[str, Any], specs: bool) -> tuple[Place, Any, Call, Any]:
        numbers = {
            name: value
            for name in self.inputs
            if type(value := arguments[name]) in (bool, int, float, complex)
        }
        hidden: dict[str, Any] = {
            **dict.fromkeys(numbers),
            NUMBERS: [stand_in(numbers.get(name)) for name in self.inputs] if numbers else None,
            VERSION: self.plan.surroundings.version(),
        }
        place, arrays, call, spec = super()._prepare(arguments | hidden, specs)
        for name, value in numbers.items():
            arrays[name] = np.asarray(value, call.number_dtypes[name])
        return place, arrays, call, spec


def _run(place: Place, call: Call, result: ArraySpec, /, **operands: Array) -> Array:
    arrays = list(operands.values())
    if call.elementwise:
        return evaluate(place, call.formula, arrays, result.dtype)
    found = call.formula.function(place.xp, *map(place.put, arrays))
    return evaluate(place, _FIRST, [found, *arrays], result.dtype)


_FIRST = fusion.Formula(lambda xp, found, *arrays: found)
"""Gives what plain calls found the shape, dtype and mask that every result has."""


@primitive
def evaluate(place: Place, formula: fusion.Formula, arrays: list[Array], dtype: str) -> Array:
    return fusion.evaluate(place, formula, *arrays, dtype=dtype)
