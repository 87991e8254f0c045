"""Radix select: finding ranks by counting digits, one pass for each, whatever the values are."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from xops._backends import tuning
from xops._backends.device import HOST, Array, DeviceContext, to_host
from xops._primitives.select.dask.chunked import ChunkedReduction
from xops._primitives.select.dask.multipass import Segment, Summary
from xops._primitives.select.digits import FIRST_BITS, count_digits
from xops._primitives.select.keys import to_keys
from xops._primitives.select.portable import Ranks

# The most bins in a task's histograms. More would spare a pass, but take longer to add up.
_MAX_BINS = 2**21
# The widths of a word's digits, by its bytes. Narrower ones need fewer bins and more passes.
_WIDTHS: dict[int, list[tuple[int, ...]]]
_WIDTHS = {1: [(8,)], 2: [(FIRST_BITS,)], 4: [(FIRST_BITS, 16), (FIRST_BITS, 8, 8)]}


class _Prefixes(NamedTuple):
    """For each rank, the first digits of its value, and its rank among those that have them."""

    digits: int
    prefixes: Array
    ranks: Array


@dataclass(frozen=True)
class RadixSelect:
    """The `Search` for unweighted values of up to 32 bits."""

    ranks: Ranks
    dtype: np.dtype[Any]
    widths: tuple[int, ...]
    # Each segment needs its own histogram, and some bytes for each value if any are left out.
    segment_length: ClassVar[int] = 2**21

    @classmethod
    def plan(cls, chunked: ChunkedReduction, groups: int = 1) -> Self | None:
        """Return the search with the fewest passes whose histograms are not too large, if any.

        Each lane needs histograms for so many `groups`.
        """
        ranks, dtype = chunked.reduction.ranks, chunked.x.dtype.newbyteorder("=")
        choices = _WIDTHS.get(dtype.itemsize, []) if chunked.weights is None else []
        for first, *later in tuning.forced("radix_digits", {"narrow": choices[-1:]}) or choices:
            bins = max([2**first, *(len(ranks(np.array([1]))) << width for width in later)])
            if bins * groups * chunked.lanes_per_block <= _MAX_BINS:
                return cls(ranks, dtype, (first, *later))
        return None

    @property
    def steps(self) -> tuple[str, ...]:
        return ("count", "recount", "last-count")[: len(self.widths)]

    def chunk(self, ctx: DeviceContext, segment: Segment, state: _Prefixes | None) -> Array:
        """Count the digits that follow each prefix."""
        words, digits = segment.values.view(self._word), state.digits if state else 0
        prefixes = np.unique(state.prefixes) if state else np.zeros(1, self._word)
        known, width = sum(self.widths[:digits]), self.widths[digits]
        return to_host(count_digits(ctx, words, prefixes, known, width))

    def combine(self, ctx: DeviceContext, partials: list[Array]) -> Array:
        """Add up histograms."""
        total = partials[0] + partials[1]
        for partial in partials[2:]:
            total += partial
        return total

    def aggregate(
        self, ctx: DeviceContext, total: Array, summary: Summary, state: _Prefixes | None
    ) -> Any:
        """Extend each prefix by the digit in whose bin its rank falls."""
        if state is None:
            ranks = self.ranks(np.array([summary.valid]))[:, 0]
            state = _Prefixes(0, np.zeros(ranks.size, self._word), ranks)
        width, bits_left = self.widths[state.digits], sum(self.widths[state.digits + 1 :])
        prefixes, rows = np.unique(state.prefixes, return_inverse=True)
        extended = prefixes[:, None] << width | np.arange(2**width, dtype=self._word)
        # Each row is put in the order of its values, and the rows are counted through in turn.
        keys = to_keys(HOST, (extended << bits_left).view(self.dtype))
        order = np.argsort(keys, axis=1, kind="stable")
        extended = np.take_along_axis(extended, order, 1).ravel()
        counts = np.take_along_axis(total, order, 1).ravel()
        before = np.cumsum(counts) - counts
        ranks = before[rows << width] + state.ranks
        bins = np.searchsorted(before, ranks, side="right") - 1
        if bits_left:
            return _Prefixes(state.digits + 1, extended[bins], ranks - before[bins])
        return ctx.to_device(extended[bins]).view(self.dtype)

    @property
    def _word(self) -> str:
        return f"u{self.dtype.itemsize}"
