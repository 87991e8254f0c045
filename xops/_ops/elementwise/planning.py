"""What a user's formula gives for arrays of given dtypes, found by tracing it or by trying it."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xops._core.cache import NoKey, option_key
from xops._core.inputs import Input, as_array
from xops._fusion import Formula
from xops._fusion.interpreter import formula_of
from xops._fusion.ir import Node, Unfusable
from xops._fusion.tracing import BRANCH_MESSAGE, IN_PLACE_MESSAGE, trace
from xops._fusion.weak_scalars import NUMBER_TYPES, Tape, WeakScalar
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError
from xops.spec.dtypes import ANY, name_of
from xops.spec.shapes import broadcast, broadcasts_to

VERSION = "captured.version"
"""An option that each call adds to its own, under a name that no parameter can have."""

# Numbers that a kernel takes as arguments. CUDA has room for 4 kB of those.
_MAX_SCALARS = 256
# Traces kept for one formula, which has more only if its options keep changing.
_MAX_TRACES = 256


class NeedsValues(Exception):
    """No plan that knows only the types of the call's numbers will do."""


class Plan(NamedTuple):
    result: ArraySpec
    function: Callable[..., Any]
    """The user's, of `xp` and the arrays alone."""
    formula: Formula | None
    """Its graph, if it could be traced. The operands are the arrays, and then `scalars`."""
    scalars: list[Node]
    """The numbers that meet an array, in the dtypes that they take there."""
    tape: Tape
    """How those follow from the weak numbers."""
    checks: tuple[tuple[int, Callable[[Any], Any]], ...] = ()
    """The positions of arrays whose values a fused op must check, which no kernel can, and how."""

    def scalar_values(self, weak_numbers: Sequence[Any]) -> list[np.ndarray[Any, Any]]:
        """Return `scalars` for one call, as arrays with no axes."""
        try:
            values = self.tape.replay(weak_numbers)
            return [
                np.asarray(
                    values[node.attr.position] if node.op == "weak" else node.attr, node.dtype
                )
                for node in self.scalars
            ]
        except (Unfusable, ArithmeticError, TypeError, ValueError):
            raise NeedsValues from None


def make_plan(
    function: Callable[..., Any],
    operands: Sequence[str],
    weak: tuple[str, ...],
    traces: dict[Hashable, Plan | None],
    /,
    **arguments: Any,
) -> Plan:
    """Plan a call. A trace holds for all shapes, so those that were made are kept in `traces`."""
    version = arguments.pop(VERSION)
    values = {name: arguments.pop(name) for name in operands}
    for name, value in values.items():
        if value is None:
            raise DTypeError(f"{name} is None; it must be an array, or else keyword-only")
    shape = broadcast({name: x.shape for name, x in values.items() if isinstance(x, ArraySpec)})

    def operand_key(name: str) -> Any:
        if isinstance(value := values[name], ArraySpec):
            return value.dtype
        return type(value) if name in weak else option_key(value)

    try:
        key = *map(operand_key, operands), *map(option_key, (version, *arguments.values()))
    except NoKey:
        plan = _trace_plan(partial(function, **arguments), values, weak)
    else:
        try:
            plan = traces[key]
        except KeyError:
            # What is kept by the value of its options must not see later changes to them.
            plan = _trace_plan(partial(function, **deepcopy(arguments)), values, weak)
            if len(traces) >= _MAX_TRACES:
                traces.clear()
            if plan is None or plan.formula:
                traces[key] = plan
    if plan is None:
        raise NeedsValues
    return plan._replace(result=ArraySpec(shape, plan.result.dtype))


def _trace_plan(
    function: Callable[..., Any], values: dict[str, Any], weak: tuple[str, ...]
) -> Plan | None:
    """Return a plan but for its shape, or None if the formula needs the values of `weak`."""
    tape = Tape(len(weak))
    stand_ins = {name: WeakScalar(tape, weak.index(name), type(values[name])) for name in weak}
    specs = [value for value in values.values() if isinstance(value, ArraySpec)]
    numbers = [None if type(x) is ArraySpec else x for x in (values | stand_ins).values()]
    function = partial(_call_with_numbers, function, numbers)

    # NumPy knows no bfloat16, which promotes as float16 does, and computes as float32.
    promoted = [np.dtype(spec.dtype.replace("bfloat16", "float16")) for spec in specs]
    computed = [np.dtype(spec.dtype.replace("bfloat16", "float32")) for spec in specs]
    try:
        graph = trace(function, promoted)
        dtype = name_of(graph.dtype)
        if computed != promoted:
            graph = trace(function, computed)
        if graph.dtype != np.float16:  # else it owes nothing to bfloat16
            dtype = _restore_bfloat16(dtype, specs)
        # Given the numbers themselves, any constant may have been computed from them.
        varying = "weak" if weak or len(specs) == len(values) else "constant"
        graph, scalars = graph.lift_to_operands(varying, len(specs))
        if len(scalars) > _MAX_SCALARS:
            raise Unfusable
    except (Unfusable, DTypeError) as reason:
        if weak:
            return None
        if isinstance(reason, DTypeError):
            raise
        dtype = _restore_bfloat16(_probe_dtype(function, specs, promoted), specs)
        return Plan(ArraySpec((), dtype), function, None, [], tape)
    checks = {
        graph.nodes[node.inputs[0]].attr: node.attr.check
        for node in graph.nodes.values()
        if node.op == "foreign" and node.attr.check
    }
    return Plan(
        ArraySpec((), dtype), function, formula_of(graph), scalars, tape, (*checks.items(),)
    )


def _call_with_numbers(
    function: Callable[..., Any], numbers: list[Any], xp: Any, *arrays: Any
) -> Any:
    """Call `function` on `numbers`, with the arrays in place of each None."""
    remaining = iter(arrays)
    return function(xp, *(next(remaining) if number is None else number for number in numbers))


def _restore_bfloat16(dtype: str, specs: list[ArraySpec]) -> str:
    """Return the dtype of a result, from the one that it has where float16 stands for bfloat16."""
    given = {spec.dtype for spec in specs}
    if dtype == "float16" and "bfloat16" in given:
        return "float32" if "float16" in given else "bfloat16"
    return dtype


def _probe_dtype(
    function: Callable[..., Any], specs: list[ArraySpec], dtypes: list[np.dtype[Any]]
) -> str:
    """Return the dtype that `function` gives for small, read-only NumPy arrays."""
    shapes = [[1 if size == 1 else 2 for size in spec.shape] for spec in specs]
    samples = map(np.broadcast_to, (np.ones((), dtype) for dtype in dtypes), shapes)
    try:
        result = function(np, *samples)
    except OverflowError as error:
        raise DomainError(f"a Python number is out of range: {error}") from None
    except ValueError as error:
        if "truth value" in str(error):
            raise DTypeError(BRANCH_MESSAGE) from error
        if "read-only" in str(error):
            raise DTypeError(IN_PLACE_MESSAGE) from error
        raise
    if type(result) in NUMBER_TYPES:
        result = np.asarray(result)
        if result.dtype == object:
            raise DomainError("the formula returns an int of more than 64 bits; pass a float")
    if not isinstance(result, np.ndarray | np.generic):
        raise DTypeError(f"the formula returns a {type(result).__name__}; it must return one array")
    as_array("result", result, Input(ANY))  # which refuses the unit of `x * km`
    if not broadcasts_to(result.shape, np.broadcast_shapes(*shapes)):
        raise ShapeError("the formula changes the shape; it must give one value for each element")
    return name_of(result.dtype)
