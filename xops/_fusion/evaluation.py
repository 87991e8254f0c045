"""The entry to the fuser: running a formula wherever its arrays live."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from operator import attrgetter

import numpy as np

from xops._backends import tuning, views
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.tiling import memory_order
from xops._core import primitive
from xops._fusion.formula import Formula

# Specialized host calls. A program uses a few layouts over and over, or else never repeats one.
_CACHE_SIZE = 512
_host_calls: dict[Hashable, Callable[..., Array]] = {}
_layout_key = attrgetter("__class__", "shape", "dtype", "strides", "flags.aligned")


def evaluate(ctx: DeviceContext, formula: Formula, *arrays: Array, dtype: str) -> Array:
    """Return `formula` of arrays that broadcast together, as a new array of `dtype`.

    NumPy arrays may stand beside those of `ctx`. An element that any array masks is masked.
    """
    if ctx is not HOST:
        return specialize(ctx, formula, *arrays, dtype=dtype)(*arrays)
    arrays = tuple(map(np.asanyarray, arrays))
    key = formula, dtype, tuning.overrides, *map(_layout_key, arrays)
    if (call := _host_calls.get(key)) is None:
        if len(_host_calls) >= _CACHE_SIZE:
            _host_calls.clear()
        call = _host_calls[key] = specialize(HOST, formula, *arrays, dtype=dtype)
    return call(*arrays)


@primitive(numpy=".cpu", cupy=".cuda", dask=".dask")
def specialize(
    ctx: DeviceContext, formula: Formula, *arrays: Array, dtype: str
) -> Callable[..., Array]:
    """Return a function that does `evaluate` on arrays like these.

    Nothing checks that they have the same type, dtype, shape, strides and alignment.
    """
    run = _evaluate_on_views if ctx.library in views.LIBRARIES else call_unfused
    return partial(run, ctx, formula, dtype)


@primitive(numpy=".cpu", dask=".dask")
def evaluate_whole(
    ctx: DeviceContext, function: Callable[..., Array], *arrays: Array, dtype: str
) -> Array:
    """Return `function(xp, *arrays)` as `evaluate` would, but call it once, on the whole arrays.

    It is for a function that is not known to be elementwise, and so may not be given pieces.
    """
    return call_unfused(ctx, Formula(function), dtype, *arrays)


def result_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the result's axes, outermost first, as the first operand that fills it has them."""
    for array in arrays:
        if array.shape == shape and 0 not in array.strides:
            return memory_order(shape, array.strides)
    return tuple(range(len(shape)))


def call_unfused(ctx: DeviceContext, formula: Formula, dtype: str, *arrays: Array) -> Array:
    """Run `formula` by the library's own calls, with the dtype and shape that a kernel gives."""
    xp, arrays = ctx.xp, tuple(map(ctx.to_device, arrays))
    result = formula.function(xp, *arrays)
    if isinstance(result, int | float | complex):
        result = ctx.to_device(np.asarray(result))
    broadcast = xp.broadcast_arrays(result, *arrays)[0]
    needs_copy = result.shape != broadcast.shape or any(result is array for array in arrays)
    return xp.astype(broadcast if needs_copy else result, ctx.dtype(dtype), copy=needs_copy)


def _evaluate_on_views(ctx: DeviceContext, formula: Formula, dtype: str, *arrays: Array) -> Array:
    """Run the host's loop on arrays of PyTorch or JAX, if NumPy can view them."""
    is_torch = ctx.library == "torch"
    try:
        viewed = [views.as_numpy(_widen_bfloat16(x) if is_torch else x) for x in arrays]
    except views.NoView:
        if formula.fastmath and not is_torch:
            return _jax_jit(ctx, formula, dtype)(*map(ctx.to_device, arrays))
        return call_unfused(ctx, formula, dtype, *arrays)
    if is_torch and dtype == "bfloat16":
        return views.from_numpy(ctx, evaluate(HOST, formula, *viewed, dtype="float32")).bfloat16()
    return views.from_numpy(ctx, evaluate(HOST, formula, *viewed, dtype=dtype), arrays)


def _widen_bfloat16(tensor: Array) -> Array:
    """Return a host tensor of bfloat16 as float32, since NumPy has no view of it."""
    return (
        tensor.float()
        if tensor.dtype is sys.modules["torch"].bfloat16 and tensor.is_cpu
        else tensor
    )


@lru_cache(maxsize=256)
def _jax_jit(ctx: DeviceContext, formula: Formula, dtype: str) -> Callable[..., Array]:
    """Compile `formula` whole. XLA then fuses multiplies with adds, which takes `fastmath`."""
    return sys.modules["jax"].jit(partial(call_unfused, ctx, formula, dtype))
