"""What is printed of an array: a header, and the values that NumPy's print options would show."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from xops._backends.places import Array, Place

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

    def shown(self, axis: int) -> list[int]:
        """The positions that are shown along an axis. NumPy always shows the last."""
        size = self.shape[axis]
        if axis not in self.cut_axes:
            return list(range(size))
        return [*range(self._edge), *range(size - max(self._edge, 1), size)]

    def excerpt(self, place: Place, x: Array) -> Array:
        """The values of `x` that are shown, still where `x` lives."""
        if not self.cut_axes:
            return x
        return x[tuple(map(place.put, np.ix_(*map(self.shown, range(x.ndim)))))]

    def text(self, excerpt: np.ndarray[Any, Any]) -> str:
        """The whole text, given the excerpt on the host."""
        return f"{self.header}\n{self._body(excerpt)}\n"

    def texts_around(self, excerpt: Array) -> list[str]:
        """The text before, between and after the excerpt's values, taken in row-major order."""
        slots = np.zeros(excerpt.shape, np.int8)
        body = self._body(slots, formatter={"all": lambda _: _SLOT}) if slots.ndim else _SLOT
        first, *rest = f"{body}\n".split(_SLOT)
        return [f"{self.header}\n{first}", *rest]

    def _body(self, excerpt: np.ndarray[Any, Any], **changes: Any) -> str:
        # One more item in the middle of each cut axis makes NumPy write its "..." there.
        for axis in self.cut_axes:
            repeats = 1 + (np.arange(excerpt.shape[axis]) == self._edge)
            excerpt, changes["threshold"] = excerpt.repeat(repeats, axis), 0
        with np.printoptions(**(self.options | changes)):
            return str(excerpt)
