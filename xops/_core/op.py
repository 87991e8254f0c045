"""The declaration of an op, and the way from a call to its result."""

import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from xops._backends import views
from xops._backends.device import HOST, DeviceContext
from xops._backends.execution import run_as
from xops._core.cache import Signed, keep, plan_key, signature
from xops._core.inputs import Input, category_of, convert_inputs, each, reject_huge_views
from xops._core.specs import allowed_specs, map_arrays, same_specs
from xops.spec import ArraySpec, XopsError
from xops.spec.shapes import Shape

Plan = TypeVar("Plan")
Function = TypeVar("Function", bound=Callable[..., Any])
_Staged = tuple[DeviceContext, Callable[..., Any] | None]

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
    """`run(ctx, plan, result, **arrays)` does the work; `result` is what the rules gave."""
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

    def call(self, arguments: dict[str, Any]) -> Any:
        """The result for `function`'s arguments, which come all and in its order."""
        # Another thread may be halfway through importing PyTorch.
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        if compiler is not None and compiler.is_compiling():  # it cannot follow plans or kernels
            return compiler.disable(run_as)(self.name, self._run, arguments)
        signed = self.stage and signature(self.inputs, arguments)
        if not signed:
            return run_as(self.name, self._run, arguments)
        key, hosted = signed
        ctx, staged = self._staged.get(key) or run_as(self.name, self._stage, signed, arguments)
        if staged is None:
            return run_as(self.name, self._run, arguments)
        try:
            result = staged(*hosted)
        except XopsError as error:
            error.op = error.op or self.name
            raise
        return arguments["x"] if self.form == "identity" else self._handed(ctx, result, arguments)

    def infer(self, arguments: dict[str, Any]) -> Any:
        """The spec of what `call` would give."""
        return run_as(self.name, self._infer, arguments)

    def _stage(self, signed: Signed, arguments: dict[str, Any]) -> _Staged:
        """Put the first call of a signature through all the rules, and keep what they settle."""
        ctx, arrays, plan, spec = self._prepare(arguments, specs=False)
        samples = dict(zip(self.inputs, signed[1], strict=True))
        # Beside another array, a list may have taken a dtype that the signature does not show.
        same = all(same_specs(sample, arrays[name]) for name, sample in samples.items())
        serves = same and (ctx is HOST or self._takes_views(ctx))
        staged = self.stage(plan, spec, **samples) if self.stage and serves else None
        return keep(self._staged, signed[0], (ctx, staged), arrays)

    def _run(self, arguments: dict[str, Any]) -> Any:
        """The way of every call that is not staged."""
        if self._is_labeled(arguments):
            from xops._core import labeled

            return labeled.call(self, arguments)
        ctx, arrays, plan, spec = self._prepare(arguments, specs=False)
        working = ctx
        if self._takes_views(ctx):
            with suppress(views.NoView):
                working, arrays = HOST, map_arrays(views.as_numpy, arrays)
        with ctx.current():
            result = self.run(working, plan, spec, **arrays)
        if self.form == "identity":
            return arguments["x"] if result is arrays["x"] else result
        return self._handed(ctx, result, arguments) if working is HOST else result

    def _infer(self, arguments: dict[str, Any]) -> Any:
        if self._is_labeled(arguments):
            from xops._core import labeled

            return labeled.infer(self, arguments)
        ctx, arrays, plan, spec = self._prepare(arguments, specs=True)
        if self.read is not None:
            with ctx.current():
                spec = self.read(plan, spec, **arrays)
        return list(spec) if isinstance(spec, list) else spec

    def _is_labeled(self, arguments: dict[str, Any]) -> bool:
        if self.form != "routing":
            for name in self.inputs:
                if category_of(type(arguments[name])) == "labeled":
                    return True
        return False

    def _takes_views(self, ctx: DeviceContext) -> bool:
        return self.through_numpy and ctx.library in views.LIBRARIES

    def _handed(self, ctx: DeviceContext, result: Any, arguments: dict[str, Any]) -> Any:
        """What was worked out on the host, as the caller's library would give it."""
        if ctx is not HOST:
            sources = (one for *_, one in each(self.inputs, arguments))
            return views.from_numpy(ctx, result, sources)
        return result[()] if type(result) is np.ndarray and result.ndim == 0 else result

    def _prepare(
        self, arguments: dict[str, Any], specs: bool
    ) -> tuple[DeviceContext, Any, Plan, Any]:
        """Where the call runs, its arrays, its plan, and the spec of its result."""
        ctx, arrays = convert_inputs(
            self.inputs, arguments, specs=specs, masks=self.form != "routing"
        )
        key = plan_key(ctx, arguments, arrays)
        planned = self._plans.get(key)
        if planned is None:
            planned = keep(self._plans, key, self._make_plan(ctx, arguments, arrays), arrays)
        return ctx, arrays, *planned

    def _make_plan(
        self, ctx: DeviceContext, arguments: dict[str, Any], arrays: Any
    ) -> tuple[Plan, Any]:
        given = allowed_specs(self.inputs, arrays)
        if ctx.library != "dask":
            reject_huge_views(self.inputs, arrays)
        plan = self.plan(**(arguments | given))
        dtype, shape = ctx.canonicalize_dtype(self.dtype_rule(plan)), self.shape_function(plan)
        if isinstance(shape, list):
            distinct = {one: ArraySpec(one, dtype) for one in set(shape)}
            return plan, [distinct[one] for one in shape]
        return plan, ArraySpec(shape, dtype)
