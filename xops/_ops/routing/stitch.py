"""`dynamic_stitch`: rows from several arrays, each put where its index says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, common_context, has_values
from xops._core import Input, Op, primitive
from xops._core.fill import fill_array, resolve_fill
from xops._ops.routing import checks
from xops._ops.routing.promotion import promoted
from xops._primitives.scatter.portable import bounds_in_any_place, native, stitcher
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError, options
from xops.spec.dtypes import ANY, INTEGER
from xops.spec.shapes import Shape, agree


@dataclass(frozen=True)
class StitchPlan:
    """What shapes, dtypes and options decide about a stitch."""

    size: int | None
    row: Shape
    dtype: str
    promotes: bool
    """Whether the data come in more than one dtype."""
    fill: Any


def plan_stitch(
    indices: list[ArraySpec], data: list[ArraySpec], size: Any, fill_value: Any
) -> StitchPlan:
    """Check that the pairs fit together, and settle the options."""
    if len(indices) != len(data) or not data:
        raise ShapeError(
            f"indices has length {len(indices)} and data {len(data)}; "
            "they must hold equally many arrays, and at least one"
        )
    row = checks.row_shape("data[0]", data[0], "indices[0]", indices[0])
    for m, (index, part) in enumerate(zip(indices, data, strict=True)):
        if part.shape != index.shape + row:
            own = checks.row_shape(f"data[{m}]", part, f"indices[{m}]", index)
            if not agree(own, row):
                raise ShapeError(
                    f"data[{m}] has rows of shape {own}, and the data before it of shape {row}; "
                    "all rows must have one shape"
                )
            row = tuple(b if a is None else a for a, b in zip(row, own, strict=True))
    dtypes = [part.dtype for part in data]
    dtype = promoted(dtypes)
    size = None if size is None else options.count("size", size, 0)
    return StitchPlan(size, row, dtype, len(set(dtypes)) > 1, resolve_fill(fill_value, dtype))


@primitive(dask=".on_dask.stitching", jax=".on_jax")
def stitch(
    ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, indices: list[Array], data: list[Array]
) -> Array:
    """Check the indices, then move the rows."""
    return stage_stitch(ctx, plan, result, indices, data)(indices, data)


def stage_stitch(
    ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, indices: list[Array], data: list[Array]
) -> Callable[[list[Array], list[Array]], Array]:
    """The stitch of any arrays like these."""
    fill, limit = fill_and_limit(ctx, plan, result, data)
    move, size = stitcher(ctx, indices, data, fill), plan.size

    def staged(indices: list[Array], data: list[Array]) -> Array:
        def length_for(least: int, greatest: int) -> int:
            named = checks.check_all(indices, limit, least, greatest)
            return named if size is None else size

        return move(indices, data, length_for)

    return np.errstate(all="ignore")(staged) if plan.promotes else staged  # a cast may meet NaN


def result_dtype(ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, data: list[Array]) -> Any:
    """The library's own object for the result's dtype, which a name cannot give for all."""
    if result.dtype != plan.dtype:
        raise DTypeError(f"data promote to {plan.dtype}, which their device lacks; convert them")
    return ctx.dtype(plan.dtype) if plan.promotes else native(data[0].dtype)


def fill_and_limit(
    ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, data: list[Array]
) -> tuple[Array, checks.Limit]:
    """For data in memory: what the gaps hold, in the result's dtype, and the indices' bound."""
    fill = fill_array(ctx, plan.fill, result_dtype(ctx, plan, result, data))
    # The standard's dtypes need not tell their size, but NumPy knows them all by name.
    sized = fill.dtype if hasattr(fill.dtype, "itemsize") else np.dtype(plan.dtype)
    width = prod(size or 0 for size in plan.row) * sized.itemsize
    return fill, index_limit(ctx, plan.size, width)


@lru_cache(maxsize=256)
def index_limit(ctx: DeviceContext, size: int | None, width: int) -> checks.Limit:
    """What bounds the indices of a result in memory with rows of `width` bytes."""
    longest = min(ctx.memory // max(width, 1), np.iinfo(ctx.canonicalize_dtype("int64")).max)
    reason = f"so many rows do not fit in memory ({ctx.memory / 2**30:.3g} GiB)"
    if size is None:
        return checks.Limit("indices", longest, reason)
    if size > longest:
        raise DomainError(f"size is {size}; {reason}")
    return checks.option_limit("indices", "size", size)


def read_stitch(
    plan: StitchPlan, result: ArraySpec, indices: list[Any], data: list[Any]
) -> ArraySpec:
    """Check the indices that are at hand; if all are, they give the length."""
    ctx = common_context(one for one in (*indices, *data) if not isinstance(one, ArraySpec))
    known = [index if has_values(index) else np.empty(0, int) for index in indices]
    if all(map(has_values, data)):
        _, limit = fill_and_limit(ctx, plan, result, data)
    elif plan.size is None:
        limit = index_limit(ctx, None, 0)
    else:  # it may never be held whole
        limit = checks.option_limit("indices", "size", plan.size)
    named = checks.check_all(known, limit, *bounds_in_any_place(known))
    if plan.size is None and all(map(has_values, indices)):
        return ArraySpec((named, *plan.row), result.dtype)
    return result


def _specialize(ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, **arrays: Any) -> Any:
    if ctx is HOST:
        return stage_stitch(ctx, plan, result, **arrays)
    return partial(stitch, ctx, plan, result)


STITCH = Op(
    name="dynamic_stitch",
    synonyms=("ParallelDynamicStitch",),
    inputs={
        "indices": Input(INTEGER, index_like=True, many=True, masked=False),
        "data": Input(ANY, many=True, masked=False),
    },
    plan=plan_stitch,
    outputs=lambda plan: ArraySpec((plan.size, *plan.row), plan.dtype),
    specialize=_specialize,
    dims=None,
    check_values=read_stitch,
)


@STITCH.public
def dynamic_stitch(
    indices: Sequence[Array],
    data: Sequence[Array],
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """Merge the rows of several arrays into one: `out[indices[m][i, ...]] = data[m][i, ...]`.

    Where an index repeats, the last row wins: in order of `m`, then in row-major order.

    Args:
        indices: A list of integer arrays of any ranks, with values in `[0, size)`.
        data: As many arrays. Each one's shape is that of its indices, then the shape of a row,
            which is the same in all. They have one dtype, or several that the array API promotes.
        size: The result's length; by default the largest index + 1. `jax.jit` needs it.
        fill_value: What the rows hold that no index names; by default zero, "" or NaT.

    Returns:
        An array of shape `(size, *row)`.
    """
    return STITCH.call(locals())
