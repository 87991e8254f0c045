"""The definitions of the taps, and the versions for PyTorch and JAX."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._backends import views
from xops._backends.device import Array, DeviceContext
from xops._core import primitive


class Block(NamedTuple):
    """Where some values lie in a chunked array."""

    number: tuple[int, ...]
    origin: tuple[int, ...] | None
    """The index of its first element; None where chunk sizes are unknown."""


Observer = Callable[[DeviceContext, Array, Block | None], None]
"""A function of values, where they live, and their block if they are one. It may raise.

While JAX traces, the values are a tracer, and only `host_callback` can read them.
"""


@primitive(dask=".dask")
def tap(ctx: DeviceContext, x: Array, observer: Observer, *, has_effect: bool = False) -> Array:
    """Return `x`, whose values `observer` sees as soon as they exist.

    It sees each block of a chunked array, and each example under `vmap`. With `has_effect` it
    does more than raise, so its calls must be neither merged nor repeated.
    """
    if ctx.library in views.LIBRARIES:
        views.backend_of(ctx.library).with_values(lambda values: observer(ctx, values, None), x)
    else:
        observer(ctx, x, None)
    return x


@primitive(dask=".dask")
def tap_excerpt(
    ctx: DeviceContext, x: Array, parts: Sequence[Sequence[slice]], observer: Observer
) -> Array:
    """Return `x`, for an observer with an effect that needs only these `parts` of each axis.

    Of a chunked array, whose shape must be known, it sees those parts joined, and only once. Of
    any other it sees all.
    """
    return tap(ctx, x, observer, has_effect=True)
