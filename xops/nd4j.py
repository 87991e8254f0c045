"""libnd4j's calling convention, for graphs and tests that come from Deeplearning4j.

It only narrows and renames: the numerics are those of the xops functions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xops._backends.device import Array, context_of
from xops._backends.execution import Deferred, host_callback, run_as
from xops._core.inputs import Input, as_array
from xops._core.op import OPS
from xops._core.registry import infer
from xops._core.specs import spec_of
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError
from xops.spec.dtypes import ANY, FLOAT, REAL, DTypes
from xops.spec.shapes import agree

__all__ = ["execute", "output_specs"]


def execute(
    name: str,
    inputs: Sequence[Any],
    *,
    t_args: Sequence[float] = (),
    i_args: Sequence[int] = (),
    b_args: Sequence[bool] = (),
    inplace: bool = False,
) -> list[Array]:
    """Run an op with libnd4j's inputs and arguments.

    Parameters
    ----------
    name : str
        The op's name in libnd4j, or a synonym.
    inputs : list
        Its input arrays, in libnd4j's order.
    t_args, i_args, b_args : list, optional
        Its floating-point, integer and boolean arguments.
    inplace : bool, default False
        Have `check_numerics` return its input and not a copy. `print_variable` accepts it too; the
        other ops refuse it.

    Returns
    -------
    list of arrays
        The op's outputs.

    Raises
    ------
    DomainError
        If the name is unknown, or there are too many or too few inputs or arguments.
    XopsError
        Whatever the xops function of that name raises.

    See Also
    --------
    output_specs : The outputs' shapes and dtypes alone.

    Examples
    --------
    >>> import xops
    >>> xops.nd4j.execute("percentile", [[[1, 2], [3, 4]]], t_args=[50], i_args=[1])
    [array([1, 3])]
    """
    return _dispatch(name, inputs, t_args, i_args, b_args, inplace, inferring=False)


def output_specs(
    name: str,
    inputs: Sequence[Any],
    *,
    t_args: Sequence[float] = (),
    i_args: Sequence[int] = (),
    b_args: Sequence[bool] = (),
) -> list[ArraySpec]:
    """Return the shape and dtype of each output that `execute` would give.

    Parameters
    ----------
    name : str
        The op's name in libnd4j, or a synonym.
    inputs : list
        Its input arrays, any of which may be an `ArraySpec`.
    t_args, i_args, b_args : list, optional
        Its floating-point, integer and boolean arguments.

    Returns
    -------
    list of ArraySpec
        One for each output.

    Raises
    ------
    XopsError
        Whatever `execute` would raise, as far as these arguments show it.

    See Also
    --------
    execute : Run the op.

    Examples
    --------
    >>> import xops
    >>> xops.nd4j.output_specs("digamma", [xops.ArraySpec((2, 3), "float32")])
    [ArraySpec(shape=(2, 3), dtype='float32')]
    """
    return _dispatch(name, inputs, t_args, i_args, b_args, inplace=False, inferring=True)


@dataclass(slots=True)
class _Call:
    """One call in libnd4j's terms."""

    name: str
    inputs: Sequence[Any]
    t_args: Sequence[Any]
    i_args: Sequence[Any]
    b_args: Sequence[Any]
    inplace: bool
    inferring: bool

    def expect(self, **counts: int | tuple[int, int] | None) -> None:
        """Check each list's length: a number, a least and a most, None for any; by default 0."""
        for kind in "inputs", "t_args", "i_args", "b_args":
            allowed, count = counts.get(kind, 0), len(getattr(self, kind))
            if isinstance(allowed, tuple) and not allowed[0] <= count <= allowed[1]:
                raise self.count_error(kind, f"{allowed[0]} to {allowed[1]}")
            if isinstance(allowed, int) and count != allowed:
                raise self.count_error(kind, str(allowed))

    def count_error(self, kind: str, wanted: str) -> DomainError:
        count = len(getattr(self, kind))
        return DomainError(f"{kind} has {count} item{'s' * (count != 1)}; it takes {wanted}")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Pass the call on to the xops function of the same name."""
        if self.inferring:
            return infer(self.name, *args, **kwargs)
        return OPS[self.name].function(*args, **kwargs)


def _percentile(call: _Call) -> list[Any]:
    call.expect(inputs=1, t_args=(1, 3), i_args=None)
    q, *given = call.t_args
    interpolation, keepdims = given + [2, 0][len(given) :]
    x = _array("x", call.inputs[0], REAL)
    if x.ndim == 0:
        raise ShapeError("x has shape (); it must have at least one dimension")
    if not isinstance(q, Real):
        raise DomainError(f"q is {q!r}; it must be one number")
    method = _decode("interpolation", interpolation, ("lower", "higher", "nearest_lower"))
    keepdims = _decode("keepDims", keepdims, (False, True))
    return [call.forward(x, q, tuple(call.i_args) or None, method=method, keepdims=keepdims)]


def _dynamic_stitch(call: _Call) -> list[Any]:
    call.expect(inputs=None)
    pairs, odd = divmod(len(call.inputs), 2)
    if odd or not pairs:
        raise call.count_error("inputs", "an even number, at least 2: the indices, then the data")
    indices, data = call.inputs[:pairs], call.inputs[pairs:]
    # There may be thousands, so the first stands for the rest if it can.
    alike = {*map(type, data)} == {np.ndarray} and len({part.dtype for part in data}) == 1
    for number, part in enumerate(data[:1] if alike else data):
        _array(f"data[{number}]", part, REAL)
    return [call.forward(indices, data)]


def _dynamic_partition(call: _Call) -> list[Any]:
    call.expect(inputs=2, i_args=1)
    return call.forward(*call.inputs, *call.i_args)


def _polygamma(call: _Call) -> list[Any]:
    call.expect(inputs=2)
    n, x = _array("n", call.inputs[0], FLOAT), _array("x", call.inputs[1], FLOAT)
    orders, points = spec_of(n), spec_of(x)
    if orders.dtype != points.dtype:
        raise DTypeError(f"n has dtype {orders.dtype} and x {points.dtype}; they must be the same")
    if not agree(orders.shape, points.shape):
        raise ShapeError(f"n has shape {orders.shape} and x {points.shape}; they must be the same")
    return [call.forward(n, _positive(x))]


def _digamma(call: _Call) -> list[Any]:
    call.expect(inputs=1)
    return [call.forward(_array("x", call.inputs[0], FLOAT))]


def _check_numerics(call: _Call) -> list[Any]:
    call.expect(inputs=2)
    x, message = _array("x", call.inputs[0], FLOAT), _message(call.inputs[1])
    if call.inplace or call.inferring:
        return [call.forward(call.inputs[0], message)]
    checked = call.forward(x, message)
    if context_of(checked).library == "dask":  # which is a new array already
        return [checked]
    return [context_of(checked).xp.astype(checked, checked.dtype, copy=True)]


def _print_variable(call: _Call) -> list[Any]:
    call.expect(inputs=(1, 2), b_args=(0, 1))
    x, *message = call.inputs
    on_device = any(_decode("printSpecial", given, (False, True)) for given in call.b_args)
    printed = call.forward(_array("x", x, ANY), *map(_message, message), on_device=on_device)
    if call.inferring:
        return [ArraySpec((), "int32")]
    if context_of(printed).library != "dask":
        return [_zeros(printed, ())]
    if not on_device and None not in spec_of(printed).shape:  # any one block sets the print off
        printed = printed[(slice(1),) * printed.ndim]
    ones = (1,) * printed.ndim
    zeros = printed.map_blocks(_zeros, ones, chunks=ones, meta=_zeros(printed._meta, ones))
    return [zeros.sum(dtype="int32")]


_CONVENTIONS: dict[str, Callable[[_Call], list[Any]]] = {
    "check_numerics": _check_numerics,
    "digamma": _digamma,
    "dynamic_partition": _dynamic_partition,
    "dynamic_stitch": _dynamic_stitch,
    "percentile": _percentile,
    "polygamma": _polygamma,
    "print_variable": _print_variable,
}


def _dispatch(
    name: str, inputs: Any, t_args: Any, i_args: Any, b_args: Any, inplace: bool, inferring: bool
) -> list[Any]:
    op = OPS.get(name) if isinstance(name, str) else None
    if op is None or op.name not in _CONVENTIONS:
        raise DomainError(f"nd4j: name is {name!r}; it must be one of {', '.join(_CONVENTIONS)}")
    if inplace and not op.passes_through:
        raise DomainError(f"{op.name}: only check_numerics and print_variable accept inplace")
    lists = {"inputs": inputs, "t_args": t_args, "i_args": i_args, "b_args": b_args}
    for kind, given in lists.items():
        if kind != "inputs" and isinstance(given, np.ndarray) and given.ndim == 1:
            lists[kind] = given.tolist()
        elif not isinstance(given, list | tuple):
            raise DTypeError(f"{op.name}: {kind} is of type {type(given).__name__}, not a list")
    call = _Call(op.name, **lists, inplace=inplace, inferring=inferring)
    return run_as(op.name, _CONVENTIONS[op.name], call)


def _array(name: str, value: Any, dtypes: DTypes) -> Array:
    """Return an input as an array or a spec, of a dtype that libnd4j takes."""
    array = value if type(value) is np.ndarray else as_array(name, value, Input(dtypes))
    dtypes.require(name, spec_of(array).dtype)
    return array


def _decode(name: str, code: Any, meanings: Sequence[Any]) -> Any:
    """Return what a numbered choice stands for. The number may come as a float."""
    if not isinstance(code, int | float | np.generic) or code not in range(len(meanings)):
        choices = ", ".join(f"{number} ({meaning})" for number, meaning in enumerate(meanings))
        raise DomainError(f"{name} is {code!r}; it must be one of {choices}")
    return meanings[int(code)]


def _message(given: Any) -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, np.ndarray | ArraySpec) and given.ndim == 0:
        DTypes("text").require("message", spec_of(given).dtype)
        text = "" if isinstance(given, ArraySpec) else given.item()
        return text.decode(errors="replace") if isinstance(text, bytes) else text
    raise DTypeError(
        f"message is of type {type(given).__name__}; it must be a str or a 0-d string array"
    )


def _positive(x: Array) -> Array:
    """Return `x`, checked to be above 0 as soon as its values exist."""
    if isinstance(x, ArraySpec) or 0 in x.shape:
        return x
    if context_of(x).library == "dask":
        return x.map_blocks(Deferred(_positive), meta=x._meta)
    host_callback(_require_positive, context_of(x).xp.min(x))
    return x


def _require_positive(least: Array) -> None:
    if least <= 0 or np.isnan(least):
        raise DomainError(f"x holds {least}; every value must be greater than 0")


def _zeros(beside: Array, shape: tuple[int, ...]) -> Array:
    ctx = context_of(beside)
    with ctx.current():
        return ctx.to_device(np.zeros(shape, "int32"))
