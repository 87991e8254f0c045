"""Selection while JAX traces a function.

Counts then have no values to send to the host. And on a CPU, the values at ranks are found with no
sort of floats, which is slow there; only a gather is left to differentiate. A call back to the
host's kernels would be faster still, but could be neither exported nor sharded.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from xops._backends.device import HOST, Array, DeviceContext, context_of, is_traced
from xops._primitives.select.arithmetic import compute_in_float64, keep_between
from xops._primitives.select.keys import from_keys, to_keys
from xops._primitives.select.portable import argsort, at_ranks

# A TPU only approximates float64.
_HAVE_FLOAT64 = "cpu", "gpu"
# Sorting a lane's keys takes XLA as long as this many passes over it for each bit of its length,
# and the gather that follows as long as this many more bits would.
_PASSES_PER_BIT, _GATHER_BITS = 12, 4
# What is assumed of a length that `jax.export` leaves open.
_SYMBOLIC_LENGTH = 1024


@compute_in_float64.register("jax")
def compute_in_float64_jax(ctx: DeviceContext, work: Callable[..., Array], *arrays: Array) -> Array:
    """Switch 64-bit dtypes on for these steps alone, or on a device that has none call the host."""
    if not (traced := [*filter(is_traced, arrays)]):
        return NotImplemented
    if jax.default_backend() in _HAVE_FLOAT64:
        with jax.enable_x64(True):
            result = work(context_of(traced[0]), *arrays)
            return result.astype(ctx.dtype(result.dtype.name))
    model = work(HOST, *(np.zeros(array.shape, array.dtype) for array in arrays))
    spec = jax.ShapeDtypeStruct(model.shape, ctx.dtype(model.dtype.name))

    def call(*known: Array) -> Array:
        # NumPy's own arrays go by way of the closure, since JAX would narrow them.
        pairs = zip(arrays, known, strict=True)
        on_host = (old if isinstance(old, np.ndarray) else np.asarray(new) for old, new in pairs)
        return work(HOST, *on_host).astype(spec.dtype)

    return jax.pure_callback(call, spec, *arrays, vmap_method="sequential")


@argsort.register("jax")
def argsort_jax(ctx: DeviceContext, values: Array) -> Array:
    """Sort keys, since XLA on a CPU compares subnormal floats as zeros."""
    return argsort.portable(ctx, to_keys(ctx, jax.lax.stop_gradient(values)))


@keep_between.register("jax")
def keep_between_jax(ctx: DeviceContext, results: Array, low: Array, high: Array) -> Array:
    if not jnp.issubdtype(low.dtype, jnp.floating):
        return results
    return _unflush(ctx, results.astype(low.dtype), low, high)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _unflush(ctx: DeviceContext, results: Array, low: Array, high: Array) -> Array:
    """Move each zero to the nearest value from `low` to `high`, with the gradient that it had."""
    keys = jnp.clip(*(to_keys(ctx, values) for values in (results, low, high)))
    return jnp.where(results == 0, from_keys(ctx, keys, results.dtype), results)


_unflush.defjvp(lambda ctx, values, tangents: (_unflush(ctx, *values), tangents[0]))


@at_ranks.register("jax")
def at_ranks_jax(ctx: DeviceContext, lanes: Array, ranks: Array) -> Array:
    return _at_ranks(ctx, lanes, ranks)


@partial(jax.jit, static_argnums=0)
def _at_ranks(ctx: DeviceContext, lanes: Array, ranks: Array) -> Array:
    def on_cpu(lanes: Array, ranks: Array) -> Array:
        if bisection_pays(lanes, len(ranks)):
            return bisect(ctx, lanes, len(ranks), lambda below: below.sum(2, ranks.dtype) <= ranks)
        in_each_lane = jax.vmap(partial(_by_sorting_keys, ctx), in_axes=(0, 1), out_axes=1)
        return in_each_lane(lanes, jnp.broadcast_to(ranks, (len(ranks), lanes.shape[0])))

    portable = partial(at_ranks.portable, ctx)
    return jax.lax.platform_dependent(lanes, ranks, cpu=on_cpu, default=portable)


def bisection_pays(lanes: Array, sums: float) -> bool:
    """Return whether taking so many sums for each bit of a value costs less than a sort."""
    length = lanes.shape[1] if isinstance(lanes.shape[1], int) else _SYMBOLIC_LENGTH
    sorting = _PASSES_PER_BIT * (length.bit_length() + _GATHER_BITS)
    return bool(8 * lanes.dtype.itemsize * sums <= sorting)


def bisect(ctx: DeviceContext, lanes: Array, rows: int, too_few: Callable[[Array], Array]) -> Array:
    """Return the greatest values, (rows, lanes), that have `too_few` below them.

    `too_few` takes masks of shape (rows, lanes, length). Each step decides one bit of the keys.
    """
    keys = to_keys(ctx, jax.lax.stop_gradient(lanes))
    limits = jnp.iinfo(keys.dtype)
    # From the least key, flipping the sign or any of these bits gives a greater one.
    bits = [1 << bit for bit in reversed(range(limits.bits - 1))]

    def decide(best: Array, bit: Array) -> tuple[Array, None]:
        trial = best ^ bit
        return jnp.where(too_few(keys < trial[..., None]), trial, best), None

    least = jnp.full((rows, lanes.shape[0]), limits.min, keys.dtype)
    # Under `shard_map` a carry must vary over devices from the start, as a step's result does.
    signs, _ = decide(least, jnp.asarray(limits.min, keys.dtype))
    best, _ = jax.lax.scan(decide, signs, jnp.asarray(bits, keys.dtype))
    positions = jnp.argmax(keys == best[..., None], axis=2)
    return jnp.take_along_axis(lanes, positions.T, axis=1).T


def _by_sorting_keys(ctx: DeviceContext, lane: Array, ranks: Array) -> Array:
    """Return a lane's values at `ranks`, sorting only its keys.

    Each key then looks itself up among the few that were selected, and leaves its position there.
    """
    keys = to_keys(ctx, jax.lax.stop_gradient(lane))
    selected = jnp.sort(keys, stable=False)[ranks]
    ordered = jnp.sort(selected, stable=False)
    slots = jnp.searchsorted(ordered, keys)
    slots = jnp.where(ordered[slots] == keys, slots, len(ranks))
    positions = jnp.full(len(ranks), lane.size).at[slots].min(jnp.arange(lane.size), mode="drop")
    return lane[positions[jnp.searchsorted(ordered, selected)]]
