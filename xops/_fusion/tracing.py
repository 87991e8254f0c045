"""Tracing: calling a formula on stand-ins for arrays, which note each call as a node of a graph.

Dtypes follow NumPy, whose ufuncs are asked for them. Only elementwise calls can be traced, so a
formula that has a graph may be run on any pieces of its arrays.
"""

from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xops._core.inputs import option_as_array
from xops._fusion.formula import ForeignCall, Formula
from xops._fusion.ir import Dtype, Graph, Node, Unfusable
from xops._fusion.weak_scalars import WeakScalar, sample_of
from xops.spec import ArraySpec, DTypeError, XopsError
from xops.spec.dtypes import ANY

BRANCH_MESSAGE = (
    "the formula branches in Python on an array's values (if, while, and, or, min, max); "
    "write xp.where(condition, a, b), or make the argument keyword-only if it is an option"
)
IN_PLACE_MESSAGE = "the formula changes an argument in place; write x = x + y, or x = xp.where(...)"

_SCALARS = bool | int | float | complex | np.generic | np.ndarray
_AS_IN_NUMPY = {"e", "inf", "nan", "pi", "finfo", "iinfo", "isdtype", "__array_api_version__"}
# NumPy's functions that are elementwise, but no ufuncs.
_ELEMENTWISE = {"angle", "around", "i0", "isclose", "isneginf", "isposinf", "nan_to_num", "sinc"}
_POWERS: dict[float, Callable[[Any, "Tracer"], "Tracer"]] = {
    2: lambda xp, x: x * x,
    3: lambda xp, x: x * x * x,
    4: lambda xp, x: xp.square(x * x),
}
_FLOAT_POWERS = {**_POWERS, 0.5: lambda xp, x: xp.sqrt(x), -1: lambda xp, x: 1 / x}


def trace(
    function: Callable[..., Any], dtypes: Sequence[Dtype], result_dtype: Dtype | None = None
) -> Graph:
    """Return the graph of `function(xp, *arrays)` for arrays of these dtypes."""
    xp = TracingNamespace()
    operands = [xp.add_node("operand", dtype, attr=place) for place, dtype in enumerate(dtypes)]
    try:
        result = xp.asarray(function(xp, *operands), dtype=result_dtype)
    except (XopsError, Unfusable):
        raise
    except Exception as error:  # if the formula is at fault, plain calls will say so too
        raise Unfusable from error
    return Graph.from_trace(xp.nodes, result.node_id)


class Tracer(NDArrayOperatorsMixin):
    """A stand-in for an array: the value of one node. Operators arrive at `__array_ufunc__`."""

    is_tracer = True
    device = None

    def __init__(self, xp: "TracingNamespace", node_id: int, dtype: Dtype) -> None:
        self.xp, self.node_id, self.dtype = xp, node_id, dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for NumPy's array in `isinstance`, so that a formula takes the same branch."""
        return np.ndarray

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return getattr(self.xp, name)(self)
        if name in ("astype", "clip", "conj", "round"):
            return partial(getattr(self.xp, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):  # `hasattr` must not say no
            raise Unfusable
        raise AttributeError(name)

    def __array_namespace__(self, api_version: str | None = None) -> "TracingNamespace":
        return self.xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if method != "__call__" or options:
            raise Unfusable
        result = self.xp.call_ufunc(ufunc, *inputs)
        if target is None:
            return result
        # As in `y += 1`, which every other name for `y` must see too.
        if not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise Unfusable
        if self.xp.nodes[target.node_id].op == "operand":
            raise DTypeError(IN_PLACE_MESSAGE)
        target.node_id = self.xp.asarray(result, dtype=target.dtype).node_id
        return target

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        return getattr(self.xp, function.__name__)(*args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unfusable

    def __bool__(self) -> NoReturn:
        raise DTypeError(BRANCH_MESSAGE)


class TracingNamespace:
    """The elementwise part of the array API, which notes each call as a `Node`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.fastmath = False
        """What the nodes that are added now allow."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        if isinstance(value, np.ufunc):
            return partial(self.call_ufunc, value)
        if name in _ELEMENTWISE:
            return partial(self.call_foreign, value)
        if name in _AS_IN_NUMPY or (isinstance(value, type) and issubclass(value, np.generic)):
            return value
        raise Unfusable

    def add_node(self, op: str, dtype: Dtype, *inputs: Tracer, attr: Any = None) -> Tracer:
        """Append a node, and return the tracer of its value."""
        if any(x.xp is not self for x in inputs):  # kept from an earlier call
            raise Unfusable
        self.nodes.append(Node(op, dtype, tuple(x.node_id for x in inputs), attr, self.fastmath))
        return Tracer(self, len(self.nodes) - 1, dtype)

    def call_ufunc(self, ufunc: np.ufunc, *inputs: Any) -> Any:
        """Trace a ufunc, with the casts that NumPy would make."""
        if not any(type(x) is Tracer for x in inputs):  # Python may branch on the result
            return ufunc(*inputs)
        if ufunc.nout != 1 or ufunc.signature is not None:
            raise Unfusable
        *input_dtypes, dtype = ufunc.resolve_dtypes((*map(_promotion_type, inputs), None))
        if ufunc is np.divide and dtype.kind == "f" and type(inputs[0]) is int and inputs[0] == 1:
            return self.reciprocal(self.asarray(inputs[1], dtype=dtype))
        if ufunc is np.power and isinstance(inputs[1], WeakScalar):
            inputs = inputs[0], inputs[1].tape.record(_require_general_exponent, inputs[1])
        elif ufunc is np.power and isinstance(inputs[1], int | float):
            shortcut = (_FLOAT_POWERS if dtype.kind == "f" else _POWERS).get(inputs[1])
            if shortcut:
                return shortcut(self, self.asarray(inputs[0], dtype=dtype))
        inputs = tuple(np.asarray(x) if type(x) in (list, tuple) else x for x in inputs)
        try:
            cast = [self.asarray(x, dtype=to) for x, to in zip(inputs, input_dtypes, strict=True)]
        except OverflowError:  # NumPy only compares with such an int, and all elements fare alike
            return self.asarray(
                ufunc(*(x.dtype.type(0) if type(x) is Tracer else x for x in inputs))
            )
        if getattr(np, ufunc.__name__, None) is ufunc and len(set(input_dtypes)) == 1:
            return self.add_node(ufunc.__name__, dtype, *cast)
        return self.add_node("foreign", dtype, *cast, attr=ForeignCall(ufunc, (...,) * len(cast)))

    def call_foreign(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Trace a function that is known to be elementwise, as one opaque node."""
        arrays = [arg for arg in args if type(arg) is Tracer]
        if not arrays:
            return function(*args, **options)
        constants = [arg for arg in (*args, *options.values()) if type(arg) is not Tracer]
        if "copy" in options or len(arrays) + len(constants) < len(args) + len(options):
            raise Unfusable
        if any(
            type(arg) is WeakScalar or not (arg is None or np.isscalar(arg)) for arg in constants
        ):
            raise Unfusable
        template = tuple(... if type(arg) is Tracer else arg for arg in args)
        call = ForeignCall(function, template, tuple(options.items()))
        dtype = call(np, *(np.ones(1, array.dtype) for array in arrays)).dtype
        return self.add_node("foreign", dtype, *arrays, attr=call)

    def spec_of(self, x: Any) -> Any:
        """Return what an op's `infer` takes in place of an argument."""
        if type(x) is Tracer:
            return ArraySpec((), x.dtype)
        if not isinstance(x, _SCALARS) or np.ndim(sample_of(x)):
            raise Unfusable
        return sample_of(x)

    def call_op(self, call: ForeignCall, dtype: str) -> Tracer:
        """Trace an elementwise op as one node, which a kernel replaces by its formula.

        Anywhere else the op itself is called, so that PyTorch and JAX find its derivatives.
        """
        constants = [arg for arg in call.args if type(arg) is not Tracer]
        if any(isinstance(arg, WeakScalar | np.ndarray) for arg in constants):
            raise Unfusable
        arrays = [arg for arg in call.args if type(arg) is Tracer]
        call = call._replace(args=tuple(... if type(arg) is Tracer else arg for arg in call.args))
        if call.check and self.nodes[arrays[0].node_id].op != "operand":
            call = call._replace(formula=None, check=None)
        return self.add_node("foreign", np.dtype(dtype), *arrays, attr=call)

    def inline(self, formula: Formula, *arrays: Tracer) -> Any:
        """Trace the steps of `formula`, under its own rules for rounding."""
        outer, self.fastmath = self.fastmath, formula.fastmath
        result = formula.function(self, *arrays)
        self.fastmath = outer
        return result

    def apply_where(
        self, condition: Tracer, costly: Callable[[], Tracer], otherwise: Tracer
    ) -> Tracer:
        branch = self.add_node("if", otherwise.dtype, condition, otherwise)
        value = self.asarray(costly(), dtype=branch.dtype)
        return self.add_node("endif", branch.dtype, branch, condition, value)

    def asarray(self, x: Any, /, *, dtype: Any = None, device: Any = None) -> Tracer:
        if type(x) is Tracer:
            return x if dtype is None or x.dtype == dtype else self.astype(x, dtype)
        if isinstance(x, WeakScalar):
            return self.add_node("weak", np.asarray(sample_of(x), dtype).dtype, attr=x)
        if isinstance(x, np.ndarray) and x.ndim:
            raise DTypeError("the formula uses an array from outside; pass it as an argument")
        if not isinstance(x, _SCALARS):
            raise Unfusable
        if isinstance(x, np.ndarray):  # whose unit or mask would be lost
            x = option_as_array("constant", x, ANY)
        constant = np.asarray(x, dtype)[()]
        return self.add_node("constant", constant.dtype, attr=constant)

    def astype(self, x: Tracer, dtype: Any, /, *, copy: bool = True) -> Tracer:
        return self.add_node("astype", np.dtype(dtype), x) if copy or x.dtype != dtype else x

    def result_type(self, *items: Any) -> Dtype:
        return np.result_type(*(x.dtype if type(x) is Tracer else sample_of(x) for x in items))

    def where(self, condition: Any, x: Any, y: Any, /) -> Tracer:
        dtype = self.result_type(x, y)
        choices = self.asarray(x, dtype=dtype), self.asarray(y, dtype=dtype)
        return self.add_node("where", dtype, self.asarray(condition, dtype=bool), *choices)

    def clip(self, x: Tracer, /, min: Any = None, max: Any = None) -> Tracer:
        x = self.positive(x) if min is None else self.maximum(x, min)
        return x if max is None else self.minimum(x, max)

    def round(self, x: Tracer, /, decimals: int = 0) -> Tracer:
        if decimals:
            return self.call_foreign(np.round, x, decimals=decimals)
        return self.positive(x) if x.dtype.kind in "iu" else self.rint(x)

    def real(self, x: Tracer, /) -> Tracer:
        return self.add_node("real", np.finfo(x.dtype).dtype, x) if x.dtype.kind == "c" else x

    def imag(self, x: Tracer, /) -> Tracer:
        if x.dtype.kind == "c":
            return self.add_node("imag", np.finfo(x.dtype).dtype, x)
        return self.zeros_like(x)

    def full_like(self, x: Tracer, /, fill_value: Any, *, dtype: Any = None) -> Tracer:
        return self.asarray(fill_value, dtype=x.dtype if dtype is None else dtype)

    zeros_like = partialmethod(full_like, fill_value=0)
    ones_like = partialmethod(full_like, fill_value=1)


def _require_general_exponent(exponent: Any) -> Any:
    """Return `exponent`, unless it has a shortcut, which then needs a graph of its own.

    NumPy too takes `x**0.5` for a square root, which differs from a power at -inf and -0.
    """
    if exponent in _FLOAT_POWERS:
        raise Unfusable
    return exponent


def _promotion_type(value: Any) -> Any:
    """Return what `resolve_dtypes` takes for a value: a dtype, or a Python number's own type."""
    value = sample_of(value)
    if type(value) in (int, float, complex):
        return type(value)
    return value.dtype if type(value) is Tracer else np.asarray(value).dtype
