"""Routing for JAX arrays that have no NumPy view, as under `jit`, `vmap` and `grad`."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

from xops._backends.device import Array, DeviceContext, is_traced
from xops._ops.routing import checks
from xops._ops.routing.partition import partition
from xops._ops.routing.stitch import StitchPlan, fill_and_limit, stitch
from xops._primitives.scatter import portable
from xops._primitives.scatter.portable import cut, last_writers, scatter_rows
from xops.spec import ArraySpec, DomainError

# A scatter for each part saves a copy of all the data, and takes time to compile.
_MOST_SCATTERS = 16

# Longer rows are gathered, which XLA shares among threads, sooner than they are scattered.
_LONGEST_ROW = 32


@stitch.register("jax")
def stitch_jax(
    ctx: DeviceContext, plan: StitchPlan, result: ArraySpec, indices: list[Array], data: list[Array]
) -> Any:
    """Indices that cannot be read yet are checked when the function runs."""
    if _can_be_read(indices):
        return NotImplemented
    if plan.size is None:
        raise DomainError("size is None; under jax.jit and jax.vmap it must be given, as an int")
    fill, limit = fill_and_limit(ctx, plan, result, data)
    suspect = jnp.array([checks.outside(index, limit).any() for index in indices]).any()
    jax.lax.cond(suspect, partial(checks.search_all, indices, limit), lambda: None)
    return portable.scatter_rows(ctx, [*map(ctx.to_device, indices)], data, plan.size, fill)


@partition.register("jax")
def partition_jax(
    ctx: DeviceContext, plan: Any, result: Any, data: Array, partitions: Array
) -> Any:
    if _can_be_read([partitions]):
        return NotImplemented
    raise DomainError(
        "the outputs' sizes depend on the values of partitions, which jax.jit and jax.vmap "
        "do not allow; call it outside them"
    )


def _can_be_read(indices: Sequence[Array]) -> bool:
    """They cannot if they are traced, or if all work is, as in `jax.jit`."""
    return not any(map(is_traced, [*indices, jnp.arange(1)]))


@scatter_rows.register("jax")
def scatter_rows_jax(
    ctx: DeviceContext, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Any:
    shape = length, *data[0].shape[indices[0].ndim :]
    if len(data) > _MOST_SCATTERS or 0 in shape or prod(shape[1:]) > _LONGEST_ROW:
        return NotImplemented
    return _scatter_rows(ctx, indices, data, shape, fill)


@partial(jax.jit, static_argnums=(0, 3))
def _scatter_rows(
    ctx: DeviceContext,
    indices: Sequence[Array],
    data: Sequence[Array],
    shape: tuple[int, ...],
    fill: Array,
) -> Array:
    """XLA's scatter keeps no order, so it serves only where no index repeats."""
    # Unsigned keys spare JAX the test for those that count from the end.
    keys = [index.astype(ctx.dtype("uint64")) for index in indices]
    named = jnp.zeros(shape[0], bool)
    for key in keys:
        named = named.at[key].set(True)

    def directly() -> Array:
        out = jnp.full(shape, fill)
        for key, part in zip(keys, data, strict=True):
            out = out.at[key].set(part.astype(fill.dtype), unique_indices=True)
        return out

    in_order = partial(portable.scatter_rows.portable, ctx, indices, data, shape[0], fill)
    return jax.lax.cond(named.sum() == sum(key.size for key in keys), directly, in_order)


@last_writers.register("jax")
def last_writers_jax(ctx: DeviceContext, keys: Array, length: int) -> Array:
    positions = jnp.arange(1, len(keys) + 1, dtype=keys.dtype)
    return jnp.zeros(length, keys.dtype).at[keys].max(positions)


@cut.register("jax")
def cut_jax(ctx: DeviceContext, rows: Array, sizes: Sequence[int]) -> list[Array]:
    return jnp.split(rows, list(accumulate(sizes[:-1])))  # compiles once, not once a slice
