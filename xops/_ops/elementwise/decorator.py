"""@elementwise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from operator import attrgetter
from typing import Any

import numpy as np

from xops._backends import fusion
from xops._backends.places import HOST, Array, Place
from xops._core import Input, Op
from xops._ops.elementwise.evaluation import evaluate
from xops._ops.elementwise.planning import NUMBERS, VERSION, Call, plan, stand_in
from xops._ops.elementwise.surroundings import Surroundings
from xops.spec import ArraySpec, DomainError, DTypeError
from xops.spec.dtypes import BOOL, COMPLEX, REAL

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `function(xp, x, ...)`, written with the array API's elementwise functions, into an op.

    The op is called without `xp`. Its arguments broadcast. It runs as one threaded loop on NumPy,
    as one kernel on CuPy, lazily on Dask, and as plain calls elsewhere; `xops.infer` knows it.

    Args:
        function: Takes an array API namespace, then arrays or numbers, and returns one array.
            Its keyword-only parameters are options, which reach it as they are. Options, and
            whatever else it reads, are constants of the kernel: a new value makes a new one.

    Returns:
        A function with the same name and docstring, and the parameters that follow `xp`.
    """
    own = _without_namespace(function)
    operands = [name for name, one in own.parameters.items() if one.kind in _POSITIONAL]
    op = _FormulaOp(
        name=getattr(function, "__name__", "elementwise"),
        form="elementwise",
        inputs=dict.fromkeys(operands, Input(BOOL | REAL | COMPLEX, optional=True)),
        plan=partial(plan, function, operands),
        surroundings=Surroundings(function),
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


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _FormulaOp(Op[Call]):
    """Python's numbers pass by the rules for arrays: they stay on the host, and have no dtype."""

    surroundings: Surroundings

    def _prepare(self, arguments: dict[str, Any], specs: bool) -> tuple[Place, Any, Call, Any]:
        numbers = {
            name: value
            for name in self.inputs
            if type(value := arguments[name]) in (bool, int, float, complex)
        }
        version = self.surroundings.version()
        hidden: dict[str, Any] = {
            **dict.fromkeys(numbers),
            NUMBERS: [stand_in(numbers.get(name)) for name in self.inputs] if numbers else None,
            # No key can stand for an object, so that such a call is planned, and recorded, anew.
            VERSION: object() if version is None else version,
        }
        place, arrays, call, spec = super()._prepare(arguments | hidden, specs)
        for name, value in numbers.items():
            arrays[name] = _as_array(place, name, value, call.number_dtypes[name])
        return place, arrays, call, spec


def _as_array(place: Place, name: str, number: complex, dtype: np.dtype[Any]) -> Array:
    held = dtype if place is HOST or dtype.kind not in "iu" else place.narrowed(dtype.name)
    try:
        return np.asarray(number, held)
    except OverflowError:
        raise DomainError(f"{name} is an int too large for {held}") from None


def _run(place: Place, call: Call, result: ArraySpec, /, **operands: Array) -> Array:
    return evaluate(place, call, list(operands.values()), result.dtype)
