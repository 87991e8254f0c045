"""The declaration of an op, and the way from a call to its result."""

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from xops._backends import views
from xops._backends.places import HOST, Place, place_of
from xops._backends.running import run_as
from xops._core.inputs import Input, each, gather, sort_of
from xops.spec import ArraySpec
from xops.spec.shapes import Shape

Plan = TypeVar("Plan")
Function = TypeVar("Function", bound=Callable[..., Any])

# Plans kept per op. A program uses a few shapes over and over, or else never repeats one.
_KEPT_PLANS = 256
# Items in an option, such as a grid of q, beyond which its plan is too large to keep.
_LONGEST_OPTION = 1024
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")
_SELF_EVIDENT = frozenset({type(None), str})

OPS: dict[str, "Op[Any]"] = {}
"""The ops of xops itself, by name and by synonym."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Op(Generic[Plan]):
    """An op's one declaration. Calls, `infer`, Dask's metadata, tests and docs all use it."""

    name: str
    synonyms: tuple[str, ...] = ()
    form: Literal["elementwise", "reduction", "identity", "routing"]
    """How the result's axes follow from the arguments', which decides what becomes of labels.
    An identity hands back `x` itself. Routing can keep neither labels nor masks."""
    inputs: Mapping[str, Input]
    """The array arguments, with the dtypes that each allows. All others are options."""
    plan: Callable[..., Plan]
    """Takes the arguments by name, arrays as `ArraySpec`s; checks and settles them. Cached."""
    dtype_rule: Callable[[Plan], str]
    shape_function: Callable[[Plan], Shape | list[Shape]]
    run: Callable[..., Any]
    """`run(place, plan, result, **arrays)` does the work; `result` is what the rules gave."""
    read: Callable[..., Any] | None = None
    """For `infer`, `read(plan, result, **arrays)` checks the values that are at hand, and returns
    `result` with the sizes that they decide."""
    coordinate: str | None = None
    """For a reduction with a `q`: the name of the xarray coordinate that it becomes."""
    through_numpy: bool = True
    """Whether host arrays of PyTorch and JAX may reach `run` as NumPy views."""
    function: Callable[..., Any] = field(init=False)
    """What users call."""
    _plans: dict[Hashable, tuple[Plan, Any]] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        inputs = "; ".join(f"{name}: {one.dtypes}" for name, one in self.inputs.items())
        return f"<op {self.name}({inputs})>"

    def describe(self, function: Function) -> Function:
        """Mark `function` as the one that passes its arguments, by name, to this op."""
        object.__setattr__(self, "function", function)
        vars(function)["op"] = self
        return function

    def public(self, function: Function) -> Function:
        """`describe`, and list the op for `get_op`."""
        OPS.update(dict.fromkeys((self.name, *self.synonyms), self))
        return self.describe(function)

    def __call__(self, /, **arguments: Any) -> Any:
        # Another thread may be halfway through importing PyTorch.
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        if compiler is not None and compiler.is_compiling():  # it cannot follow plans or kernels
            return compiler.disable(run_as)(self.name, self._call, arguments)
        return run_as(self.name, self._call, arguments)

    def infer(self, /, **arguments: Any) -> Any:
        """The spec of the result that these arguments would give."""
        return run_as(self.name, self._infer, arguments)

    def _call(self, arguments: dict[str, Any]) -> Any:
        if self._is_labelled(arguments):
            from xops._core import labelled

            return labelled.call(self, arguments)
        place, arrays, plan, spec = self._prepare(arguments, specs=False)
        viewed = self._viewed(arrays) if place.library in views.LIBRARIES else None
        with place.current():
            result = self.run(HOST if viewed else place, plan, spec, **(viewed or arrays))
        if self.form == "identity":
            return arguments["x"] if result is (viewed or arrays)["x"] else result
        if viewed:
            return views.from_numpy(place, result, (one for *_, one in each(self.inputs, arrays)))
        return result[()] if type(result) is np.ndarray and result.ndim == 0 else result

    def _infer(self, arguments: dict[str, Any]) -> Any:
        if self._is_labelled(arguments):
            from xops._core import labelled

            return labelled.infer(self, arguments)
        place, arrays, plan, spec = self._prepare(arguments, specs=True)
        if self.read is not None:
            with place.current():
                spec = self.read(plan, spec, **arrays)
        return list(spec) if isinstance(spec, list) else spec

    def _is_labelled(self, arguments: dict[str, Any]) -> bool:
        if self.form != "routing":
            for name in self.inputs:
                if sort_of(type(arguments[name])) == "labelled":
                    return True
        return False

    def _prepare(self, arguments: dict[str, Any], specs: bool) -> tuple[Place, Any, Plan, Any]:
        """Where the call runs, its arrays, its plan, and the spec of its result."""
        place, arrays = gather(self.inputs, arguments, specs=specs, masks=self.form != "routing")
        key: list[Any] = [place]
        for value in arrays.values():
            if type(value) is list:  # perhaps of thousands, so with no loop in Python
                key.append((*map(type, value), *map(_shape, value), *map(_dtype, value)))
            else:
                key.append(None if value is None else (type(value), value.shape, value.dtype))
        try:
            key += [option_key(value) for name, value in arguments.items() if name not in arrays]
            whole_key = tuple(key)
            planned = self._plans.get(whole_key)
        except TypeError:  # an option that no key can stand for
            return place, arrays, *self._make_plan(place, arguments, arrays)
        if planned is None:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            planned = self._plans[whole_key] = self._make_plan(place, arguments, arrays)
        return place, arrays, *planned

    def _make_plan(self, place: Place, arguments: dict[str, Any], arrays: Any) -> tuple[Plan, Any]:
        given = _map_arrays(spec_of, arrays)
        for name, label, spec in each(self.inputs, given):
            self.inputs[name].dtypes.require(label, spec.dtype)
        plan = self.plan(**(arguments | given))
        dtype, shape = place.narrowed(self.dtype_rule(plan)), self.shape_function(plan)
        if isinstance(shape, list):
            specs = {one: ArraySpec(one, dtype) for one in set(shape)}
            return plan, [specs[one] for one in shape]
        return plan, ArraySpec(shape, dtype)

    def _viewed(self, arrays: dict[str, Any]) -> dict[str, Any] | None:
        """The arrays as NumPy views, if every one has such a view."""
        if not self.through_numpy:
            return None
        try:
            return _map_arrays(views.as_numpy, arrays)
        except views.NoView:
            return None


def spec_of(array: Any) -> ArraySpec:
    """The shape and dtype of an array of any library."""
    if isinstance(array, ArraySpec):
        return array
    return _spec(array.shape, place_of(array).dtype_name(array.dtype))


_spec = lru_cache(maxsize=1024)(ArraySpec)


def _map_arrays(change: Callable[[Any], Any], arrays: dict[str, Any]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        return [*map(change, value)] if isinstance(value, list) else change(value)

    return {name: None if value is None else changed(value) for name, value in arrays.items()}


def option_key(option: Any) -> Any:
    """A key that tells apart options that only compare equal: 1, 1.0 and True; 0.0 and -0.0."""
    kind = type(option)
    if kind in _SELF_EVIDENT:
        return option
    if kind is int or kind is bool:
        return kind, option
    if kind is float:
        return kind, option.hex()
    if (kind is tuple or kind is list) and len(option) <= _LONGEST_OPTION:
        return kind, *map(option_key, option)
    small = kind is np.ndarray and option.size <= _LONGEST_OPTION
    if (small or isinstance(option, np.generic)) and option.dtype.kind in "biufmM":
        return kind, option.dtype, option.shape, option.tobytes()
    raise TypeError
