"""Weights in fixed point, whose sums are exact in any order and however they are cut up.

A number is several integer *limbs*, along the leading axis and most significant first. Limbs are
added with no carry: each is narrow enough for a whole lane's sum to fit its dtype.
"""

from dataclasses import dataclass
from functools import partial
from math import log2
from typing import Any, Self

import numpy as np

from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.tiling import ceil_div
from xops._primitives.select.arithmetic import compute_on_host
from xops._primitives.weighted import rules
from xops.spec import ShapeError

_PRECISION = 64  # the least number of bits kept below a lane's greatest weight
_SPARE_BITS = 3  # of each limb: the sign, and two because a normalized weight may approach 4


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

    digits = to_limbs

    def targets(self, ctx: DeviceContext, total: Array, q: tuple[float, ...]) -> Array:
        """Return the sum that each `q` asks for, (limbs, q, lanes), from totals, (limbs, lanes)."""
        if not ctx.has_float64:
            return compute_on_host(ctx, partial(self.targets, HOST, q=q), total)
        xp, fractions = ctx.xp, ctx.to_device(np.array(q)[:, None])
        limbs = _unstack(xp.astype(total, fractions.dtype))
        target = rules.target(xp, fractions, limbs, self.base, self.resolution)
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
