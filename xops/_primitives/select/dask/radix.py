"""Finding ranks by counting digits: one pass for each, whatever the values are."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from xops._backends.device import Array, DeviceContext, to_host
from xops._primitives.select.dask.counting import FIRST_BITS, count_digits
from xops._primitives.select.dask.segments import Census, Stretch, as_keys
from xops._primitives.select.portable import Ranks

# The most counts that a task makes tables for. More would spare a pass, but take longer to add up.
MOST_CELLS = 2**21
# The widths of a word's digits, by its bytes. Narrower ones need smaller tables and more passes.
_WIDTHS: dict[int, list[tuple[int, ...]]]
_WIDTHS = {1: [(8,)], 2: [(FIRST_BITS,)], 4: [(FIRST_BITS, 16), (FIRST_BITS, 8, 8)]}


class _Leads(NamedTuple):
    """For each rank, the first digits of its value, and its rank among those that have them."""

    digits: int
    prefixes: Array
    ranks: Array


@dataclass(frozen=True)
class ByDigits:
    """The `Search` for unweighted values of up to 32 bits."""

    quantiles: Ranks
    dtype: np.dtype[Any]
    widths: tuple[int, ...]
    # Each stretch needs a table of its own, and some bytes for each value if any are left out.
    stretch: ClassVar[int] = 2**21

    @classmethod
    def fitting(cls, quantiles: Ranks, dtype: np.dtype[Any], lanes: int) -> Self | None:
        """The search with the fewest passes whose tables for so many lanes are not too large."""
        ranks = quantiles(np.array([1])).size
        for first, *later in _WIDTHS.get(dtype.itemsize, []):
            if lanes * max([2**first, *(ranks << width for width in later)]) <= MOST_CELLS:
                return cls(quantiles, dtype, (first, *later))
        return None

    @property
    def steps(self) -> tuple[str, ...]:
        return ("count", "recount", "last-count")[: len(self.widths)]

    def look(self, ctx: DeviceContext, stretch: Stretch, clue: _Leads | None) -> Array:
        words, digits = stretch.values.view(self._word), clue.digits if clue else 0
        prefixes = np.unique(clue.prefixes) if clue else np.zeros(1, self._word)
        known, width = sum(self.widths[:digits]), self.widths[digits]
        return to_host(count_digits(ctx, words, prefixes, known, width))

    def merge(self, ctx: DeviceContext, parts: list[Array]) -> Array:
        total = parts[0] + parts[1]
        for part in parts[2:]:
            total += part
        return total

    def conclude(
        self, ctx: DeviceContext, whole: Array, census: Census, clue: _Leads | None
    ) -> Any:
        if clue is None:
            ranks = self.quantiles(np.array([census.counted]))[:, 0]
            clue = _Leads(0, np.zeros(ranks.size, self._word), ranks)
        width, left = self.widths[clue.digits], sum(self.widths[clue.digits + 1 :])
        prefixes, rows = np.unique(clue.prefixes, return_inverse=True)
        longer = prefixes[:, None] << width | np.arange(2**width, dtype=self._word)
        # Each row is put in the order of its values, and the rows are counted through in turn.
        order = np.argsort(as_keys((longer << left).view(self.dtype)), axis=1, kind="stable")
        longer, counts = (np.take_along_axis(one, order, 1).ravel() for one in (longer, whole))
        before = np.cumsum(counts) - counts
        ranks = before[rows << width] + clue.ranks
        found = np.searchsorted(before, ranks, side="right") - 1
        if left:
            return _Leads(clue.digits + 1, longer[found], ranks - before[found])
        return ctx.to_device(longer[found]).view(self.dtype)

    @property
    def _word(self) -> str:
        return f"u{self.dtype.itemsize}"
