"""@elementwise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from operator import attrgetter
from typing import Any

from xops._backends import fusion
from xops._backends.places import HOST, Array, Place
from xops._core import Input, Op
from xops._ops.elementwise.evaluation import evaluate
from xops._ops.elementwise.planning import NUMBERS, VERSION, Call, plan
from xops._ops.elementwise.surroundings import Surroundings
from xops.spec import ArraySpec, DomainError, DTypeError
from xops.spec.dtypes import BOOL, COMPLEX, REAL

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
_SCALARS = "the numbers that meet an array"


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
        numbers: list[Any] = []
        types: list[Any] = []
        hidden: dict[str, Any] = {}
        for name in self.inputs:
            if (kind := type(value := arguments[name])) in fusion.NUMBER_TYPES:
                hidden[name] = None
                numbers.append(value)
                types.append(value if kind is bool else kind.__name__)  # for `flag is True`
            else:
                numbers.append(None)
                types.append(None)
        version = self.surroundings.version()
        # One plan serves all numbers of the same types, unless the formula needs their values.
        by_type = version is not None and len(hidden) < len(numbers)
        # No key can stand for an object, so that such a call is planned, and recorded, anew.
        hidden[VERSION] = object() if version is None else version
        hidden[NUMBERS] = types if by_type else numbers
        place, arrays, call, spec = super()._prepare(arguments | hidden, specs)
        try:
            arrays[_SCALARS] = call.scalars(numbers)
        except (fusion.Unfusable, ArithmeticError, TypeError, ValueError):
            hidden[NUMBERS] = numbers
            place, arrays, call, spec = super()._prepare(arguments | hidden, specs)
            arrays[_SCALARS] = call.scalars(numbers)
        if place is not HOST:
            _require_fit(place, arrays[_SCALARS])
        return place, arrays, call, spec


def _require_fit(place: Place, scalars: list[Array]) -> None:
    for one in scalars:
        if one.dtype.kind in "iu" and one.astype(held := place.narrowed(one.dtype.name)) != one:
            raise DomainError(f"a Python number is out of range: {one} does not fit {held}")


def _run(place: Place, call: Call, result: ArraySpec, /, **operands: Array) -> Array:
    scalars = operands.pop(_SCALARS)
    arrays = [one for one in operands.values() if one is not None]
    return evaluate(place, call, arrays + scalars, result.dtype)
