"""Weights as whole numbers, whose sums are exact in any order and however they are cut up.

A number is an array of digits, the leading axis, most significant first. Digits are added by
themselves, with no carrying: each is narrow enough for a whole lane's sum to fit its dtype.
"""

from dataclasses import dataclass
from functools import partial
from math import log2
from typing import Any, Self

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.select.arithmetic import compute_on_host, rank_tolerance
from xops.spec import ShapeError

_PRECISION = 64  # the least number of bits kept below a lane's greatest weight
_SPARE_BITS = 3  # of each digit: the sign, and two because a scaled weight may approach 4


@dataclass(frozen=True)
class FixedPoint:
    """`places` digits of `bits` each, all behind the point; the first holds the whole part too."""

    bits: int
    places: int

    @classmethod
    def for_lanes(cls, ctx: DeviceContext, length: int) -> Self:
        """The format in which `length` weights can be summed."""
        width = (64 if ctx.canonicalize_dtype("int64") == "int64" else 32) - _SPARE_BITS
        bits = width - length.bit_length()
        if bits < 1:
            raise ShapeError(
                f"lanes hold {length} values; with weights, {ctx} takes under 2**{width - 1}"
            )
        return cls(bits, -(-_PRECISION // bits))

    def digits(self, ctx: DeviceContext, weights: Array, least: Array, most: Array) -> Array:
        """A row of weights to a lane, whose `least` and `most` above zero are given, as digits.

        The scale is a power of two, which leaves whole weights exact; but equal weights all
        become 1, which gives the unweighted result. No weight above zero rounds to zero.
        """
        xp = ctx.xp
        limit = -log2(xp.finfo(weights.dtype).smallest_normal)
        factor = 2.0 ** xp.clip(-xp.floor(xp.log2(most)), -limit, limit)
        equal = xp.astype(least == most, weights.dtype)
        # Where the weights are equal, the factor is 0 and the lower bound 1.
        scaled = xp.maximum(weights * (factor * (1 - equal))[:, None], self._floor(equal)[:, None])
        return self._split(ctx, xp.where(weights > 0, scaled, 0.0))

    def targets(self, ctx: DeviceContext, total: Array, q: tuple[float, ...]) -> Array:
        """From lanes' totals, (places, lanes), the sum that each `q` needs: (places, q, lanes)."""
        if not ctx.has_float64:
            return compute_on_host(ctx, partial(self.targets, HOST, q=q), total)
        xp = ctx.xp
        fractions = ctx.to_device(np.array(q)[:, None])
        parts = xp.astype(total, fractions.dtype)
        whole: Any = 0.0
        for digit in reversed(range(self.places)):
            whole = (whole + parts[digit, :]) / 2.0**self.bits
        rank = fractions * whole
        needed = self._split(ctx, xp.maximum(rank - rank_tolerance(rank), self._floor(0 * rank)))
        return xp.where(fractions == 1, total[:, None, :], needed)

    def reached(self, sums: Array, targets: Array) -> Array:
        """`sums >= targets`, exactly. Either may have digits that overflow or are negative."""
        gap = sums - targets
        carried = gap[-1, ...]
        for digit in reversed(range(self.places - 1)):
            carried = gap[digit, ...] + (carried >> self.bits)
        return carried >= 0

    def _floor(self, at: Array) -> Array:
        """The smallest number above zero where `at` is 0; too small to change a 1."""
        return at + 2.0 ** (-self.bits * self.places)

    def _split(self, ctx: DeviceContext, number: Array) -> Array:
        """The digits of the nearest number that the format has."""
        xp, digits = ctx.xp, []
        for _ in range(self.places - 1):
            number = number * 2.0**self.bits
            digits.append(xp.floor(number))
            number = number - digits[-1]
        digits.append(xp.round(number * 2.0**self.bits))
        return xp.astype(xp.stack(digits), ctx.dtype("int64"))
