"""Finding ranks by counting digits of 16 bits: one pass for each, whatever the values are."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xops._backends.places import Array, Place, to_host
from xops._ops.percentile.counting import DIGIT_BITS, count_digits
from xops._ops.percentile.on_dask.lane import Census, Stretch, as_keys
from xops._ops.percentile.quantiles import Quantiles


class _Leads(NamedTuple):
    """For each rank, the first digit of its value, and its rank among the values that have it."""

    digits: Array
    ranks: Array


@dataclass(frozen=True)
class ByDigits:
    """The `Search` for unweighted values of up to 32 bits."""

    quantiles: Quantiles
    dtype: np.dtype[Any]
    # Each stretch needs a table of its own, and some bytes for each value if any are left out.
    stretch: ClassVar[int] = 2**21

    @property
    def steps(self) -> tuple[str, ...]:
        return ("count", "recount") if self.dtype.itemsize == 4 else ("count",)

    @property
    def cells(self) -> int:
        """The most counts that a pass needs for a lane."""
        ranks = self.quantiles(np.array([1])).size if self.dtype.itemsize == 4 else 1
        return ranks * self._digits.size

    @property
    def _digits(self) -> Array:
        bits = min(8 * self.dtype.itemsize, DIGIT_BITS)
        return np.arange(2**bits, dtype=f"u{self.dtype.itemsize}")

    def look(self, place: Place, stretch: Stretch, clue: _Leads | None) -> Array:
        words = stretch.values.view(f"u{self.dtype.itemsize}")
        return to_host(count_digits(place, words, None if clue is None else np.unique(clue.digits)))

    def merge(self, place: Place, parts: list[Array]) -> Array:
        total = parts[0].copy()
        for part in parts[1:]:
            total += part
        return total

    def conclude(self, place: Place, whole: Array, census: Census, clue: _Leads | None) -> Any:
        if clue is None:
            ranks = self.quantiles(np.array([census.counted]))[:, 0]
            if self.dtype.itemsize == 4:
                words, ranks = self._locate(self._digits << DIGIT_BITS, whole[0], ranks)
                return _Leads(words >> DIGIT_BITS, ranks)
            words, _ = self._locate(self._digits, whole[0], ranks)
        else:
            words = np.empty_like(clue.digits)
            for first, counts in zip(np.unique(clue.digits), whole, strict=True):
                mine, patterns = clue.digits == first, first << DIGIT_BITS | self._digits
                words[mine], _ = self._locate(patterns, counts, clue.ranks[mine])
        return place.put(words).view(self.dtype)

    def _locate(self, patterns: Array, counts: Array, ranks: Array) -> tuple[Array, Array]:
        """The bit pattern that each rank falls on, and how far into that pattern's count."""
        order = np.argsort(as_keys(patterns.view(self.dtype)), kind="stable")
        upto = np.cumsum(counts[order])
        found = np.searchsorted(upto, ranks, side="right")
        return patterns[order[found]], ranks - upto[found] + counts[order[found]]
