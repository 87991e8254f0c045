"""The declarations of the six functions, which differ in the range of `q` and in skipping NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xops._backends.device import Array, DeviceContext, context_of
from xops._core import Input, Op, dims
from xops._ops.quantile.plan import Plan, make_plan, require_q_values
from xops._primitives.groups.reduction import Grouping, reduce_groups, survey_ids
from xops._primitives.select.reduction import specialize_reduction
from xops._primitives.weighted.portable import weights_for_device
from xops.spec import ArraySpec
from xops.spec.dtypes import BOOL, INTEGER, REAL, TIME

_INPUTS = {
    "x": Input(BOOL | REAL | TIME, keeps_unit=True),
    "where": Input(BOOL, index_like=True, optional=True),
    "weights": Input(BOOL | REAL, index_like=True, optional=True),
    "by": Input(INTEGER, index_like=True, optional=True),
}


def _specialize(
    ctx: DeviceContext,
    plan: Plan,
    result: ArraySpec,
    x: Array,
    where: Array | None,
    weights: Array | None,
    by: Array | None,
) -> Callable[..., Array]:
    """Return the function of `x`, `where`, `weights` and `by` that gives the quantiles."""
    require_q_values(plan.finalizer.quantiles, plan.reduction.leading_shape)
    _check_empty_lanes(plan, result, x=x, where=where, weights=weights, by=by)
    if plan.grouping is not None:
        return partial(_reduce_groups, ctx, plan, plan.grouping)
    align = partial(_align_weights, ctx, plan, x.ndim)
    if isinstance(x, ArraySpec):  # for arrays of any shape, `select` chooses at each call
        reduce = specialize_reduction.portable(ctx, plan.reduction, x)
    else:
        reduce = specialize_reduction(ctx, plan.reduction, x, where, align(weights))
    if weights is None:
        return lambda x, where, weights, by: reduce(x, where)
    return lambda x, where, weights, by: reduce(x, where, align(weights))


def _reduce_groups(ctx: DeviceContext, plan: Plan, grouping: Grouping, *arrays: Array) -> Array:
    x, where, weights, by = arrays
    weights, by = _align_weights(ctx, plan, x.ndim, weights), _align(by, grouping.id_axes, x.ndim)
    return reduce_groups(ctx, plan.reduction, grouping, x, where, weights, by)


def _check_values(plan: Plan, result: ArraySpec, **arrays: Array) -> ArraySpec:
    """Check what `infer` can, and count the groups if their ids are at hand."""
    by = arrays["by"]
    if plan.grouping is not None and not isinstance(by, ArraySpec):
        groups, _ = survey_ids(plan.grouping, by)
        shape, at = list(result.shape), len(plan.reduction.leading_shape) + plan.reduction.axes[0]
        shape[at] = groups
        result = ArraySpec(shape, result.dtype)
    _check_empty_lanes(plan, result, **arrays)
    return result


def _check_empty_lanes(plan: Plan, result: ArraySpec, **arrays: Array) -> None:
    """Raise for lanes that their shape shows to be empty, if nothing can stand for them."""
    if plan.finalizer.quantiles.lane_length == 0 and all(result.shape):
        plan.finalizer.require_fill(*arrays.values())


def _align_weights(ctx: DeviceContext, plan: Plan, ndim: int, weights: Array | None) -> Array:
    """Return `weights` with the `ndim` axes of `x`, in a dtype that `ctx` can take."""
    if weights is None:
        return None
    aligned = _align(weights, plan.weight_axes, ndim)
    return weights_for_device(ctx, aligned, plan.reduction.weighted_query)


def _align(array: Array, along: tuple[int, ...], ndim: int) -> Array:
    """Return an array whose axes run `along` some of those of `x`, with all `ndim` of them."""
    if along == tuple(range(ndim)):
        return array
    order = tuple(sorted(range(len(along)), key=along.__getitem__))
    new_axes = tuple(slice(None) if axis in along else None for axis in range(ndim))
    return context_of(array).xp.permute_dims(array, order)[(*new_axes, ...)]


def _declare(name: str, **fixed: Any) -> Op[Plan]:
    """Return an op that runs `make_plan`, with these `fixed` arguments, and then `_specialize`."""
    q_dims = None if "q" in fixed else dims.OptionDims("q", coordinate=name.removeprefix("nan"))
    return Op(
        name=name,
        inputs=_INPUTS,
        dynamic_shape="x",
        plan=partial(make_plan, **fixed),
        outputs=lambda plan: ArraySpec(plan.shape, plan.reduction.dtype),
        specialize=_specialize,
        dims=dims.grouped_reduction("x", leading=q_dims),
        check_values=_check_values,
    )


_MIDDLE = {"q": 0.5, "q_max": 1, "method": "averaged_inverted_cdf"}

PERCENTILE = _declare("percentile", q_max=100, skip_nan=False)
QUANTILE = _declare("quantile", q_max=1, skip_nan=False)
MEDIAN = _declare("median", **_MIDDLE, skip_nan=False)
NANPERCENTILE = _declare("nanpercentile", q_max=100, skip_nan=True)
NANQUANTILE = _declare("nanquantile", q_max=1, skip_nan=True)
NANMEDIAN = _declare("nanmedian", **_MIDDLE, skip_nan=True)
