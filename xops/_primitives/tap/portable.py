"""The definitions of the taps, and the versions for PyTorch and JAX."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from xops._backends import views
from xops._backends.device import Array, DeviceContext
from xops._core import primitive

T = TypeVar("T")


class Block(NamedTuple):
    """Where some values lie in a chunked array."""

    number: tuple[int, ...]
    origin: tuple[int, ...] | None
    """The index of its first element; None where chunk sizes are unknown."""


Observer = Callable[..., None]
"""A function of `(ctx, values, block)`, where `block` is None for a whole array. It may raise.

While JAX traces, the values are a tracer, and only `host_callback` can read them.
"""


@primitive(dask=".dask")
def tap(
    ctx: DeviceContext,
    x: Array,
    observer: Observer,
    others: Mapping[str, Array] | None = None,
    *,
    has_effect: bool = False,
) -> Array:
    """Return `x`, whose values `observer` sees as soon as they exist.

    It sees each block of a chunked array, and each example under `vmap`. With `has_effect` it
    does more than raise, so its calls must be neither merged nor repeated. `others` are
    arrays that broadcast to `x`, whose matching parts it gets by name.
    """
    others = others or {}
    if ctx.library in views.LIBRARIES:
        observe = partial(_observe, ctx, observer, tuple(others))
        views.backend_of(ctx.library).with_values(observe, x, *others.values())
    else:
        observer(ctx, x, None, **others)
    return x


def _observe(
    ctx: DeviceContext, observer: Observer, names: Sequence[str], values: Array, *others: Array
) -> None:
    observer(ctx, values, None, **dict(zip(names, others, strict=True)))


@primitive(dask=".dask")
def tap_excerpt(
    ctx: DeviceContext, x: Array, parts: Sequence[Sequence[slice]], observer: Observer
) -> Array:
    """Return `x`, for an observer with an effect that needs only these `parts` of each axis.

    Of a chunked array, whose shape must be known, it sees those parts joined, and only once. Of
    any other it sees all.
    """
    return tap(ctx, x, observer, has_effect=True)


@primitive(dask=".dask")
def tap_folded(
    ctx: DeviceContext,
    x: Array,
    fold: Callable[[DeviceContext, Array, Callable[[T], None]], None],
    join: Callable[[T, T], T],
    observer: Callable[[DeviceContext, Array, T], None],
) -> Array:
    """Return `x`, for an observer with an effect that needs only what `fold` reports of it.

    A chunked array is folded block by block, in a pass of its own, and the reports are `join`ed.
    The observer gets the context and an array to tell the device by, and then the one report.
    """

    def observe(ctx: DeviceContext, values: Array, block: Block | None) -> None:
        fold(ctx, values, lambda report: observer(ctx, values, report))

    return tap(ctx, x, observe, has_effect=True)
