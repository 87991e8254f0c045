"""Weights in fixed point, whose sums are exact in any order and however they are cut up.

A number is several integer *limbs*, along the leading axis and most significant first. Limbs are
added with no carry: each is narrow enough for a whole lane's sum to fit its dtype.
"""

from dataclasses import dataclass
from functools import partial
from math import log2
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.tiling import ceil_div
from xops._primitives.select.arithmetic import compute_in_float64
from xops._primitives.weighted import rules
from xops.spec import ShapeError

if TYPE_CHECKING:
    from xops._primitives.weighted.portable import WeightedQuery

_PRECISION = 64  # the least number of bits kept below a lane's greatest weight
_SPARE_BITS = 3  # of each limb: the sign, and two because a normalized weight may approach 4


class Levels(NamedTuple):
    """Where to select by weight, with a row for each result."""

    fractions: Array
    """Of the total weight: a column for each lane, or one for all."""
    exceeds: Array
    """A column that says whether the running weight must exceed the fraction, or only reach it."""


@dataclass(frozen=True)
class FixedPoint:
    """A format of `limbs` limbs of `bits` each behind the point. The first holds the whole part."""

    bits: int
    limbs: int

    @classmethod
    def for_lanes(cls, ctx: DeviceContext, length: int) -> Self:
        """Return the format in which `length` weights can be summed."""
        width = (64 if ctx.canonicalize_dtype("int64") == "int64" else 32) - _SPARE_BITS
        bits = width - length.bit_length()
        if bits < 1:
            raise ShapeError(
                f"lanes hold {length} values; with weights, {ctx} takes under 2**{width - 1}"
            )
        return cls(bits, ceil_div(_PRECISION, bits))

    @property
    def base(self) -> float:
        return 2.0**self.bits

    @property
    def resolution(self) -> float:
        """The least number above zero."""
        return 2.0 ** (-self.bits * self.limbs)

    def to_limbs(self, ctx: DeviceContext, weights: Array, least: Array, greatest: Array) -> Array:
        """Convert rows of weights, given each row's bounds above zero: (limbs, lanes, length)."""
        xp, least, greatest = ctx.xp, least[:, None], greatest[:, None]
        factor = rules.scale_factor(xp, greatest, max_exponent(xp, weights.dtype))
        normalized = rules.normalize(xp, weights, least, greatest, factor, self.resolution)
        return self._split(ctx, normalized)

    def targets(
        self, ctx: DeviceContext, total: Array, count: Array, query: "WeightedQuery"
    ) -> Array:
        """Return the sums that `query` asks for, (limbs, k, lanes), from totals, (limbs, lanes)."""
        if ctx is HOST or (ctx.has_float64 and query.ranks is None):
            return self._targets(query, ctx, total, count, *query.traced)
        return compute_in_float64(ctx, partial(self._targets, query), total, count, *query.traced)

    def _targets(
        self, query: "WeightedQuery", ctx: DeviceContext, total: Array, count: Array, *q: Array
    ) -> Array:
        xp, total = ctx.xp, ctx.xp.astype(total, ctx.dtype("int64"), copy=False)
        fractions, exceeds = map(ctx.to_device, query.levels(count, ctx, *q))
        limbs = _unstack(xp.astype(total, fractions.dtype))
        target = rules.target(xp, fractions, exceeds, limbs, self.base, self.resolution)
        return rules.target_limb(xp, fractions, self._split(ctx, target), total[:, None, :])

    def falls_short(self, sums: Array, targets: Array) -> Array:
        """Return `sums < targets`, exactly."""
        return rules.falls_short(_unstack(sums), _unstack(targets), self.bits)

    def _split(self, ctx: DeviceContext, number: Array) -> Array:
        """Return the limbs of the nearest number that the format has."""
        xp, limbs = ctx.xp, []
        for position in range(self.limbs):
            limb, number = rules.split_limb(xp, number, self.base, position == self.limbs - 1)
            limbs.append(xp.astype(limb, ctx.dtype("int64")))
        return xp.stack(limbs)


def max_exponent(xp: Any, dtype: Any) -> float:
    """Return the greatest `n` for which `2**n` and `2**-n` are both normal floats of `dtype`."""
    return -log2(xp.finfo(dtype).smallest_normal)


def _unstack(number: Array) -> list[Array]:
    return [number[limb, ...] for limb in range(number.shape[0])]
