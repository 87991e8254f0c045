"""The decorator `@elementwise`."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any, Concatenate, ParamSpec, TypeVar

from xops import _fusion as fusion
from xops._backends.execution import graph_namespace
from xops.spec import DTypeError

P = ParamSpec("P")
R = TypeVar("R")

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def elementwise(function: Callable[Concatenate[Any, P], R]) -> Callable[P, R]:
    """Turn a formula, written with the array API's elementwise functions, into an op.

    The op's arguments broadcast, and keep their masks and labels. It runs as one threaded loop on
    NumPy, as one kernel on CuPy, lazily on Dask, and as plain calls elsewhere.

    Parameters
    ----------
    function : callable
        Takes an array API namespace `xp`, then arrays or Python numbers, and returns one array.
        Its keyword-only parameters are options, which reach it as they are. Options, and the
        variables that it reads, are constants of the kernel: a new value compiles a new one.

    Returns
    -------
    callable
        A function with the same name and docstring, and the parameters that follow `xp`.

    Raises
    ------
    DTypeError
        If `function` takes no array after `xp`, or takes ``*args`` or ``**kwargs``. When the op is
        called: if `function` branches in Python on an array's values, changes an argument in
        place, uses an array that is not an argument, or does not return one array.
    ShapeError
        When the op is called: if the arguments do not broadcast, or `function` changes the shape.
    DomainError
        When the op is called: if a Python int does not fit the dtype that it meets, or if a
        function that is not known to be elementwise meets Dask arrays too large for one task.

    See Also
    --------
    infer : The shape and dtype that a call of the op would give.

    Examples
    --------
    >>> import numpy as np
    >>> import xops
    >>> @xops.elementwise
    ... def huber(xp, error, delta=1.0):
    ...     size = xp.abs(error)
    ...     return xp.where(size <= delta, 0.5 * size**2, delta * (size - 0.5 * delta))
    >>> huber(np.float32([-3, 0.5, 2]), delta=1.5)
    array([3.375, 0.125, 1.875], dtype=float32)
    """
    from xops._ops.elementwise.declaration import declare  # which loads the tracer

    op_signature = _signature_without_xp(function)
    parameters = op_signature.parameters
    operands = [name for name in parameters if parameters[name].kind in _POSITIONAL]
    op = declare(function, operands)
    has_options = len(operands) < len(parameters)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = *args, *kwargs.values()
        if xp := graph_namespace(*given) or fusion.tracing_namespace(*given):
            return function(xp, *args, **kwargs)  # the graph of PyTorch or a formula takes it in
        if len(args) == len(operands) and not (kwargs or has_options):
            return op.call(dict(zip(operands, args)))  # noqa: B905, as `strict` is slow
        bound = op_signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return op.call(bound.arguments)

    vars(call)["__signature__"] = op_signature
    return op.attach(call)


def _signature_without_xp(function: Callable[..., Any]) -> Signature:
    """Return the signature of the op, having checked that of the formula."""
    full = signature(function)
    kinds = [parameter.kind for parameter in full.parameters.values()]
    if sum(kind in _POSITIONAL for kind in kinds) < 2 or any(kind in _VARIADIC for kind in kinds):
        raise DTypeError(
            f"elementwise: the function takes {full}; it must take xp and at least one array, "
            "and name each of its parameters"
        )
    return full.replace(parameters=list(full.parameters.values())[1:])
