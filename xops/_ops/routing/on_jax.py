"""Routing for JAX arrays that have no NumPy view, as under `jit`, `vmap` and `grad`."""

from collections.abc import Sequence
from functools import partial
from inspect import unwrap
from itertools import accumulate
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

from xops._backends.places import Array, Place, is_traced
from xops._ops.routing import checks, rows
from xops._ops.routing.stitch import StitchPlan, fill_and_limit
from xops.spec import ArraySpec, DomainError

# A scatter for each part saves a copy of all the data, and takes time to compile.
_MOST_SCATTERS = 16

# Longer rows are gathered, which XLA shares among threads, sooner than they are scattered.
_LONGEST_ROW = 32


def stitch(
    place: Place, plan: StitchPlan, result: ArraySpec, indices: list[Array], data: list[Array]
) -> Any:
    """Indices that cannot be read yet are checked when the function runs."""
    if _can_be_read(indices):
        return NotImplemented
    if plan.size is None:
        raise DomainError("size is None; under jax.jit and jax.vmap it must be given, as an int")
    fill, limit = fill_and_limit(place, plan, result, data)
    suspect = jnp.array([checks.outside(index, limit).any() for index in indices]).any()
    jax.lax.cond(suspect, partial(checks.search_all, indices, limit), lambda: None)
    return rows.scatter_rows(place, [*map(place.put, indices)], data, plan.size, fill)


def partition(place: Place, plan: Any, result: Any, data: Array, partitions: Array) -> Any:
    if _can_be_read([partitions]):
        return NotImplemented
    raise DomainError(
        "the outputs' sizes depend on the values of partitions, which jax.jit and jax.vmap "
        "do not allow; call it outside them"
    )


def _can_be_read(indices: Sequence[Array]) -> bool:
    """They cannot if they are traced, or if all work is, as in `jax.jit`."""
    return not any(map(is_traced, [*indices, jnp.arange(1)]))


def scatter_rows(
    place: Place, indices: Sequence[Array], data: Sequence[Array], length: int, fill: Array
) -> Any:
    shape = length, *data[0].shape[indices[0].ndim :]
    if len(data) > _MOST_SCATTERS or 0 in shape or prod(shape[1:]) > _LONGEST_ROW:
        return NotImplemented
    return _scatter_rows(place, indices, data, shape, fill)


@partial(jax.jit, static_argnums=(0, 3))
def _scatter_rows(
    place: Place,
    indices: Sequence[Array],
    data: Sequence[Array],
    shape: tuple[int, ...],
    fill: Array,
) -> Array:
    """XLA's scatter keeps no order, so it serves only where no index repeats."""
    # Unsigned keys spare JAX the test for those that count from the end.
    keys = [index.astype(place.dtype("uint64")) for index in indices]
    named = jnp.zeros(shape[0], bool)
    for key in keys:
        named = named.at[key].set(True)

    def directly() -> Array:
        out = jnp.full(shape, fill)
        for key, part in zip(keys, data, strict=True):
            out = out.at[key].set(part.astype(fill.dtype), unique_indices=True)
        return out

    in_order = partial(unwrap(rows.scatter_rows), place, indices, data, shape[0], fill)
    return jax.lax.cond(named.sum() == sum(key.size for key in keys), directly, in_order)


def last_writers(place: Place, keys: Array, length: int) -> Array:
    positions = jnp.arange(1, len(keys) + 1, dtype=keys.dtype)
    return jnp.zeros(length, keys.dtype).at[keys].max(positions)


def cut(place: Place, rows: Array, sizes: Sequence[int]) -> list[Array]:
    return jnp.split(rows, list(accumulate(sizes[:-1])))  # compiles once, not once a slice
