"""Weighted selection while JAX traces a function: on a CPU, by the bisection of `select.jax`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from xops._backends.device import Array, DeviceContext, is_traced
from xops._primitives.select.jax import bisect, bisection_pays
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import at_targets

# A sort takes XLA this many times as long if weights must follow the keys.
_WEIGHTED_SORT_COST = 3


@at_targets.register("jax")
def at_targets_jax(
    ctx: DeviceContext, fixed: FixedPoint, lanes: Array, limbs: Array, targets: Array
) -> Any:
    sums = fixed.limbs * targets.shape[1]
    if not (is_traced(lanes) and bisection_pays(lanes, sums / _WEIGHTED_SORT_COST)):
        return NotImplemented
    return _at_targets(ctx, fixed, lanes, limbs, targets)


@partial(jax.jit, static_argnums=(0, 1))
def _at_targets(ctx: DeviceContext, fixed: FixedPoint, *arrays: Array) -> Array:
    def on_cpu(lanes: Array, limbs: Array, targets: Array) -> Array:
        def too_light(below: Array) -> Array:
            sums = [jnp.where(below, limb, 0).sum(2) for limb in limbs]
            return fixed.falls_short(jnp.stack(sums), targets)

        return bisect(ctx, lanes, targets.shape[1], too_light)

    portable = partial(at_targets.portable, ctx, fixed)
    return jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=portable)
