"""@elementwise."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

from xops._fusion.tracing import Tracer
from xops._ops.elementwise.declaration import declare
from xops.spec import DTypeError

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
    op = declare(function, operands)
    has_options = len(operands) < len(own.parameters)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for one in (*args, *kwargs.values()) if kwargs else args:
            if type(one) is Tracer:  # inside another formula, whose kernel takes it in
                return function(one.xp, *args, **kwargs)
        if len(args) == len(operands) and not (kwargs or has_options):
            return op.call(dict(zip(operands, args)))  # noqa: B905, as `strict` is slow
        bound = own.bind(*args, **kwargs)
        bound.apply_defaults()
        return op.call(bound.arguments)

    vars(call)["__signature__"] = own
    return op.attach(call)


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
