"""What indices and partition ids must satisfy, and the words for those that do not."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from math import prod
from typing import NamedTuple

import numpy as np

from xops._backends.device import Array, context_of
from xops._backends.execution import host_callback
from xops._primitives.scatter.portable import as_keys, index_bounds
from xops.spec import ArraySpec, DomainError, ShapeError
from xops.spec.shapes import Shape, agree


class Limit(NamedTuple):
    """The values of `argument` must lie in `[0, stop)`; `reason` explains the upper end."""

    argument: str
    stop: int
    reason: str


def option_limit(argument: str, option: str, stop: int) -> Limit:
    """The limit that an option sets."""
    return Limit(argument, stop, f"{argument} must be less than {option}, which is {stop}")


def row_shape(data_label: str, data: ArraySpec, index_label: str, index: ArraySpec) -> Shape:
    """What follows the shape of `index` in that of `data`."""
    if not agree(data.shape[: index.ndim], index.shape):
        raise ShapeError(
            f"{data_label} has shape {data.shape}; "
            f"it must start with that of {index_label}, which is {index.shape}"
        )
    return data.shape[index.ndim :]


def check_all(indices: Sequence[Array], limit: Limit, least: int, greatest: int) -> int:
    """Check a list of arrays whose bounds are known; give the greatest index + 1."""
    if least < 0 or greatest >= limit.stop:
        search_all(indices, limit)
    return greatest + 1


def check(label: str, index: Array, limit: Limit, origin: tuple[int, ...] = ()) -> int:
    """Check an array, or its block that starts at `origin`; give the greatest index + 1."""
    least, greatest = index_bounds(context_of(index), [index])
    if least < 0 or greatest >= limit.stop:
        search(label, index, limit, origin)
    return greatest + 1


def search_all(indices: Sequence[Array], limit: Limit) -> None:
    """`search` the arrays of a list."""
    for number, part in enumerate(indices):
        search(f"{limit.argument}[{number}]", part, limit)


def search(label: str, index: Array, limit: Limit, origin: tuple[int, ...] = ()) -> None:
    """Refuse the first value outside `limit`: now, or under `jax.jit` when the function runs."""
    if prod(index.shape) == 0:
        return
    xp, bad = context_of(index).xp, outside(index, limit)
    first = xp.argmax(xp.astype(bad, xp.int8))
    refuse = partial(_refuse, label, tuple(index.shape), limit, origin)
    host_callback(refuse, bad[first], first, xp.reshape(index, (-1,))[first])


def outside(index: Array, limit: Limit) -> Array:
    """For each value, in a line, whether it breaks `limit`."""
    ctx = context_of(index)
    keys = as_keys(ctx, [index])
    return (keys < 0) | (keys > min(limit.stop - 1, ctx.xp.iinfo(keys.dtype).max))


def _refuse(
    label: str,
    shape: tuple[int, ...],
    limit: Limit,
    origin: tuple[int, ...],
    bad: Array,
    first: Array,
    value: Array,
) -> None:
    if bad:
        offsets = zip_longest(np.unravel_index(first, shape), origin, fillvalue=0)
        position = [int(inner + start) for inner, start in offsets]
        reason = f"{limit.argument} must be 0 or more" if value < 0 else limit.reason
        raise DomainError(f"{label}{position or ''} is {value}; {reason}")
