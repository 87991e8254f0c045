"""The declaration of an op, and the way from a call to its result."""

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from operator import is_
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from xops._backends import views
from xops._backends.places import HOST, Place, place_of
from xops._backends.running import run_as
from xops._core.inputs import Input, each, gather, refuse_vast, sort_of
from xops._core.signatures import NoKey, plan_key, signature
from xops.spec import ArraySpec, XopsError
from xops.spec.shapes import Shape

Plan = TypeVar("Plan")
Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")
_Staged = tuple[Place, Callable[..., Any] | None]

# Plans kept per op. A program uses a few shapes over and over, or else never repeats one.
_KEPT_PLANS = 256
# Where calls take long lists, about so many of their shapes are kept in all.
_KEPT_SHAPES = 2**17
_UNSTAGED: tuple[Hashable, list[Any]] = None, []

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
    stage: Callable[..., Callable[..., Any] | None] | None = None
    """A shortcut to what `run` does on the host. `stage(plan, result, **arrays)` sees the first
    arrays of each signature: the options, the arrays' types, shapes and dtypes, and, outside
    lists, their strides and flags. It returns None, or a function of the arrays alone, in the order
    of `inputs`, which any thread may call, and which itself silences any warning of NumPy's."""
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
    _staged: dict[Hashable, _Staged] = field(default_factory=dict, init=False)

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
        try:
            key, arrays = signature(self.inputs, arguments) if self.stage else _UNSTAGED
        except NoKey:
            key, arrays = _UNSTAGED
        place, staged = self._staged.get(key) or run_as(
            self.name, self._stage, key, arrays, arguments
        )
        if staged is None:
            return run_as(self.name, self._call, arguments)
        try:
            result = staged(*arrays)
        except XopsError as error:
            error.op = error.op or self.name
            raise
        if self.form == "identity":
            return arguments["x"]
        if place is not HOST:
            return self._from_views(place, result, arguments)
        return result[()] if type(result) is np.ndarray and result.ndim == 0 else result

    def infer(self, /, **arguments: Any) -> Any:
        """The spec of the result that these arguments would give."""
        return run_as(self.name, self._infer, arguments)

    def _stage(self, key: Hashable, hosted: list[Any], arguments: dict[str, Any]) -> _Staged:
        """Put the first call of a signature through all the rules, and keep what they settle."""
        if key is None or self.stage is None:
            return HOST, None
        place, arrays, plan, spec = self._prepare(arguments, specs=False)
        samples = dict(zip(self.inputs, hosted, strict=True))
        # Beside another array, a list may have taken a dtype that the signature does not show.
        same = all(map(_is_same, samples.values(), map(arrays.get, samples)))
        serves = same and (
            place is HOST or (self.through_numpy and place.library in views.LIBRARIES)
        )
        staged = self.stage(plan, spec, **samples) if serves else None
        return _keep(self._staged, key, (place, staged), arrays)

    def _from_views(self, place: Place, result: Any, arrays: dict[str, Any]) -> Any:
        return views.from_numpy(place, result, (one for *_, one in each(self.inputs, arrays)))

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
            return self._from_views(place, result, arrays)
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
        try:
            key = place, plan_key(arguments, arrays)
        except NoKey:
            return place, arrays, *self._make_plan(place, arguments, arrays)
        planned = self._plans.get(key)
        if planned is None:
            planned = _keep(self._plans, key, self._make_plan(place, arguments, arrays), arrays)
        return place, arrays, *planned

    def _make_plan(self, place: Place, arguments: dict[str, Any], arrays: Any) -> tuple[Plan, Any]:
        given = _map_arrays(spec_of, arrays)
        for name, declared in self.inputs.items():
            specs = given[name] if declared.many else [given[name]]
            if not all(dtype in declared.dtypes for dtype in {one.dtype for one in specs if one}):
                for _, label, spec in each({name: declared}, given):
                    declared.dtypes.require(label, spec.dtype)
            if not (declared.many or declared.skimmed or place.library == "dask"):
                refuse_vast(name, arrays[name])
        plan = self.plan(**(arguments | given))
        dtype, shape = place.narrowed(self.dtype_rule(plan)), self.shape_function(plan)
        if isinstance(shape, list):
            distinct = {one: ArraySpec(one, dtype) for one in set(shape)}
            return plan, [distinct[one] for one in shape]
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
    if type(array) is np.ndarray:
        return _spec(HOST, array.shape, array.dtype)
    if isinstance(array, ArraySpec):
        return array
    return _spec(place_of(array), array.shape, array.dtype)


@lru_cache(maxsize=4096)
def _spec(place: Place, shape: Any, dtype: Any) -> ArraySpec:
    return ArraySpec(shape, place.dtype_name(dtype))


def _keep(kept: dict[Hashable, T], key: Hashable, value: T, arrays: dict[str, Any]) -> T:
    listed = sum(len(one) for one in arrays.values() if isinstance(one, list))
    if len(kept) >= _KEPT_PLANS or len(kept) * listed > _KEPT_SHAPES:
        kept.clear()
    kept[key] = value
    return value


def _is_same(sample: Any, array: Any) -> bool:
    if isinstance(array, list):
        return all(map(is_, sample, array)) or all(map(_is_same, sample, array))
    return array is None or spec_of(sample) == spec_of(array)


def _map_arrays(change: Callable[[Any], Any], arrays: dict[str, Any]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        return [*map(change, value)] if isinstance(value, list) else change(value)

    return {name: None if value is None else changed(value) for name, value in arrays.items()}
