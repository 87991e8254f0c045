"""What JAX needs while it traces a function.

Counts then have no values to send to the host. And on a CPU, the values at ranks are found with no
sort of floats, which is slow there; only a gather is left to differentiate. A call back to the
host's kernels would be faster still, but could be neither exported nor sharded.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xops._backends.device import Array, DeviceContext, is_traced
from xops._primitives.select import portable as selection
from xops._primitives.select.arithmetic import compute_on_host
from xops._primitives.select.portable import at_ranks
from xops._primitives.weighted import portable as weights
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import reach

# Up to this many counts, the answers for all go into the compiled function as a table. Beyond it
# the table would cost more to make and hold than a call back to the host does.
_LONGEST_TABLE = 4096
# Sorting a lane's keys takes XLA as long as this many passes over it, for each bit of its length
# and a few more for the gather. It takes three times as long if weights must follow the keys.
_PASSES_PER_BIT = 12


@compute_on_host.register("jax")
def compute_on_host_jax(
    ctx: DeviceContext, work: Callable[[Any], Any], counts: Array, most: int | None = None
) -> Array:
    if not is_traced(counts):
        return NotImplemented
    if most is not None and most <= _LONGEST_TABLE:
        return ctx.to_device(work(np.arange(most + 1)))[:, counts]
    model = work(np.zeros(counts.shape, counts.dtype))
    result = jax.ShapeDtypeStruct(model.shape, ctx.dtype(model.dtype.name))
    return jax.pure_callback(
        lambda known: work(np.asarray(known)).astype(result.dtype),
        result,
        counts,
        vmap_method="sequential",
    )


@at_ranks.register("jax")
def at_ranks_jax(ctx: DeviceContext, lanes: Array, ranks: Array) -> Any:
    return _at_ranks(ctx, lanes, ranks) if is_traced(lanes) else NotImplemented


@reach.register("jax")
def reach_jax(
    ctx: DeviceContext, form: FixedPoint, lanes: Array, digits: Array, targets: Array
) -> Any:
    sums = targets.shape[0] * targets.shape[1]
    if not (is_traced(lanes) and _bisection_pays(lanes, sums / 3)):
        return NotImplemented
    return _reach(ctx, form, lanes, digits, targets)


@partial(jax.jit, static_argnums=0)
def _at_ranks(ctx: DeviceContext, lanes: Array, ranks: Array) -> Array:
    def on_cpu(lanes: Array, ranks: Array) -> Array:
        if not _bisection_pays(lanes, len(ranks)):
            return _pick_by_sorting(lanes, jnp.broadcast_to(ranks, (len(ranks), len(lanes))))
        return _bisect(lanes, len(ranks), lambda below: below.sum(2, ranks.dtype) <= ranks)

    portable = partial(selection.at_ranks.portable, ctx)
    return jax.lax.platform_dependent(lanes, ranks, cpu=on_cpu, default=portable)


@partial(jax.jit, static_argnums=(0, 1))
def _reach(ctx: DeviceContext, form: FixedPoint, *arrays: Array) -> Array:
    def on_cpu(lanes: Array, digits: Array, targets: Array) -> Array:
        def too_light(below: Array) -> Array:
            sums = [jnp.where(below, digit, 0).sum(2) for digit in digits]
            return ~form.reached(jnp.stack(sums), targets)

        return _bisect(lanes, targets.shape[1], too_light)

    portable = partial(weights.reach.portable, ctx, form)
    return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=portable)


def _bisection_pays(lanes: Array, sums: float) -> bool:
    """Bisection takes each of its `sums` once for each bit of a value."""
    sorting = _PASSES_PER_BIT * (lanes.shape[1].bit_length() + 4)
    return bool(8 * lanes.dtype.itemsize * sums <= sorting)


def _bisect(lanes: Array, rows: int, too_few: Callable[[Array], Array]) -> Array:
    """The greatest values, (rows, lanes), that have `too_few` below them, found bit by bit."""
    keys = _keys(lanes)
    bits = jnp.asarray([1 << bit for bit in reversed(range(8 * keys.dtype.itemsize))], keys.dtype)

    def settle(found: Array, bit: Array) -> tuple[Array, None]:
        return jnp.where(too_few(keys < (found | bit)[..., None]), found | bit, found), None

    found, _ = jax.lax.scan(settle, jnp.zeros((rows, len(lanes)), keys.dtype), bits)
    return jnp.take_along_axis(lanes, jnp.argmax(keys == found[..., None], axis=2).T, axis=1).T


@partial(jax.vmap, in_axes=(0, 1), out_axes=1)
def _pick_by_sorting(lane: Array, ranks: Array) -> Array:
    """Sort keys alone. Each then looks itself up among the few at `ranks`, and leaves its index."""
    keys = _keys(lane)
    found = jnp.sort(keys, stable=False)[ranks]
    ordered = jnp.sort(found, stable=False)
    slots = jnp.searchsorted(ordered, keys)
    slots = jnp.where(ordered[slots] == keys, slots, len(ranks))
    at = jnp.full(len(ranks), len(lane)).at[slots].min(jnp.arange(len(lane)), mode="drop")
    return lane[at[jnp.searchsorted(ordered, found)]]


def _keys(values: Array) -> Array:
    """Unsigned integers in the order of `values`."""
    bits = jax.lax.stop_gradient(values).view(f"u{values.dtype.itemsize}")
    sign = bits.dtype.type(1 << 8 * bits.dtype.itemsize - 1)
    if jnp.issubdtype(values.dtype, jnp.floating):
        return jnp.where(bits >= sign, ~bits, bits | sign)
    return bits if values.dtype == bits.dtype else bits ^ sign
