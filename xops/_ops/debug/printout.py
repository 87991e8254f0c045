"""What is printed of an array: a header, and the values that NumPy's print options would show."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext
from xops._backends.masked import is_masked

# Stands for a value while NumPy lays out the text around it; about as wide as a float.
_SLOT = "\0" * 12


@dataclass(frozen=True)
class Printout:
    """Everything about one print but the values."""

    header: str
    shape: tuple[int, ...]
    options: dict[str, Any]
    """NumPy's print options at the call; another thread or process would not see them."""

    @property
    def cut_axes(self) -> list[int]:
        """The axes whose middle is left out."""
        if prod(self.shape) <= self.options["threshold"]:
            return []
        return [axis for axis, size in enumerate(self.shape) if size > 2 * self._edge]

    @property
    def _edge(self) -> int:
        return self.options["edgeitems"]

    @property
    def ends(self) -> tuple[slice, slice]:
        """What is shown of an axis that is cut. NumPy always shows the last item."""
        return slice(self._edge), slice(-max(self._edge, 1), None)

    def excerpt(self, ctx: DeviceContext, x: Array) -> Array:
        """The values of `x` that are shown, still where `x` lives."""
        if not self.cut_axes:
            return x
        shown: list[Sequence[int]] = [range(size) for size in self.shape]
        for axis in self.cut_axes:
            shown[axis] = [position for end in self.ends for position in shown[axis][end]]
        return x[tuple(map(ctx.to_device, np.ix_(*shown)))]

    def text(self, excerpt: np.ndarray[Any, Any]) -> str:
        """The whole text, given the excerpt, or all of the array, on the host."""
        return f"{self.header}\n{self._body(excerpt)}\n"

    def texts_around(self, excerpt: Array) -> list[str]:
        """The text before, between and after the excerpt's values, taken in row-major order."""
        slots = np.zeros(excerpt.shape, np.int8)
        body = self._body(slots, formatter={"all": lambda _: _SLOT}) if slots.ndim else _SLOT
        first, *rest = f"{body}\n".split(_SLOT)
        return [f"{self.header}\n{first}", *rest]

    def _body(self, excerpt: np.ndarray[Any, Any], **changes: Any) -> str:
        # One more item in the middle of each cut axis makes NumPy write its "..." there.
        for axis in self.cut_axes if excerpt.shape != self.shape else ():
            repeats = 1 + (np.arange(excerpt.shape[axis]) == self._edge)
            excerpt, changes["threshold"] = excerpt.repeat(repeats, axis), 0
        # `numpy.ma` would cut long axes by a rule of its own, and leave no "..." to say so.
        if is_masked(excerpt) and (mask := np.ma.getmask(excerpt)).ndim and mask.dtype == bool:
            excerpt = np.asarray(excerpt, object).copy()
            excerpt[mask] = np.ma.masked_print_option
        if not changes and self.options == np.get_printoptions():
            return str(excerpt)
        with np.printoptions(**(self.options | changes)):
            return str(excerpt)
