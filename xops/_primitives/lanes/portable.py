"""Applying a function to whole lanes. An array in memory has them already."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xops._backends.device import Array, DeviceContext
from xops._core import primitive

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class LaneFunction:
    """A function that treats each lane by itself, and what it returns. It must pickle."""

    apply: Callable[..., Array]
    """It is called as `apply(ctx, x, *others)`, on arrays in memory that may be masked."""
    axes: tuple[int, ...]
    """The axes that lanes run along, ascending."""
    lengths: tuple[Any, ...]
    """The result's length along each of `axes`, or None where it has no such axis."""
    dtype: str
    leading_shape: tuple[int, ...] = ()
    """The shape of the result's new axes, which come first."""
    keeps_mask: bool = True
    """Whether the result is a masked array if an argument is."""

    def arrange(
        self, leading: Sequence[T], by_axis: Sequence[T], of_length: Callable[[Any], T]
    ) -> tuple[T, ...]:
        """Return an item for each axis of the result, from one for each axis of `x`."""
        lengths = dict(zip(self.axes, self.lengths, strict=True))
        items = list(leading)
        for axis, item in enumerate(by_axis):
            if axis not in lengths:
                items.append(item)
            elif lengths[axis] is not None:
                items.append(of_length(lengths[axis]))
        return tuple(items)


@primitive(dask=".dask")
def map_lanes(
    ctx: DeviceContext, function: LaneFunction, arrays: Mapping[str, Array | None]
) -> Array:
    """Apply `function` to the named arrays, of which the first is `x`.

    The others may be None, or NumPy's. They have any length along `function.axes`, and broadcast
    to `x` along the rest.
    """
    on_device = (None if array is None else ctx.to_device(array) for array in arrays.values())
    return function.apply(ctx, *on_device)
