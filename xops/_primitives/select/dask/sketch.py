"""Finding ranks in two passes, for any dtype, weights and number of `q`.

The first pass sketches the lane, with a known bound on the error, which gives two values that are
sure to surround each rank. The second keeps what lies between those, and only adds up the rest.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xops._backends.device import Array, DeviceContext, to_host
from xops._backends.tiling import split_range
from xops._primitives.select.dask.segments import Census, Stretch, as_keys, from_keys
from xops._primitives.select.portable import Ranks
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import reach

# More than the share of the total by which each weight can put a float sum off the exact one.
_ROUNDING = 2.0**-50
# Picking out one bracket's keys costs about an eighth of sorting them all.
FEW_BRACKETS = 8


class _Sketch(NamedTuple):
    """Some of the keys, ascending from the least to the greatest of all.

    Each has the mass of those that were dropped just below it, as well as its own. So the mass
    up to any value is never too large, and falls short by `slack` at most.
    """

    keys: Array
    mass: Array
    slack: float
    unit: float
    """The weight that a mass of 1 stands for. Being the greatest, it keeps sums finite."""


class _Brackets(NamedTuple):
    """Ascending ranges of keys, ends included, that hold every rank; and the lane's census."""

    low: Array
    high: Array
    greatest: Array
    census: Census


class _Tally(NamedTuple):
    """Ascending keys, each with the exact mass of all since the one before: (places, keys)."""

    keys: Array
    digits: Array


@dataclass(frozen=True)
class ByBrackets:
    """The `Search` whose sketches hold about `size` keys."""

    ranks: Ranks
    fractions: tuple[float, ...]
    dtype: np.dtype[Any]
    weighted: bool
    size: int
    # Each stretch needs a sketch of its own, and several copies of its values and weights.
    stretch: ClassVar[int] = 2**20

    @property
    def steps(self) -> tuple[str, ...]:
        return "sketch", "keep"

    def look(self, ctx: DeviceContext, stretch: Stretch, clue: _Brackets | None) -> Any:
        keys, weights = as_keys(stretch.values), stretch.weights
        if clue is None:
            return self._sketch(ctx, keys, weights, stretch.census.most_weight)
        return _keep(ctx, keys, None if weights is None else _digits(ctx, weights, clue), clue)

    def merge(self, ctx: DeviceContext, parts: list[Any]) -> Any:
        xp = ctx.xp
        keys = xp.concat([part.keys for part in parts])
        order = xp.argsort(keys, stable=True)
        if isinstance(parts[0], _Tally):
            digits = xp.concat([part.digits for part in parts], axis=1)
            keys, upto = keys[order], xp.cumsum(digits[:, order], axis=1)
            last = _last_of_each(ctx, keys)
            return _Tally(keys[last], _steps(upto[:, last]))
        unit = max(part.unit for part in parts)
        mass = xp.concat([part.mass * (part.unit / unit) for part in parts])
        slack = sum(part.slack * (part.unit / unit) for part in parts)
        return self._thinned(ctx, _Sketch(keys[order], mass[order], slack, unit))

    def conclude(
        self, ctx: DeviceContext, whole: Any, census: Census, clue: _Brackets | None
    ) -> Any:
        if clue is None:
            return self._brackets(ctx, whole, census)
        xp = ctx.xp
        if self.weighted:
            form, digits = FixedPoint.for_lanes(ctx, census.length), whole.digits[:, None, :]
            targets = form.targets(ctx, xp.sum(digits, axis=2), self.fractions)
            keys = reach(ctx, form, whole.keys[None], digits, targets)[:, 0]
        else:
            ranks = ctx.to_device(self._ranks(census))
            keys = whole.keys[xp.searchsorted(xp.cumsum(whole.digits[0]), ranks, side="right")]
        return from_keys(xp.ascontiguousarray(keys), self.dtype)

    def _ranks(self, census: Census) -> Array:
        return self.ranks(np.array([census.counted]))[:, 0]

    def _sketch(
        self, ctx: DeviceContext, keys: Array, weights: Array | None, unit: float
    ) -> _Sketch:
        xp = ctx.xp
        if weights is not None:
            order = xp.argsort(keys, stable=False)
            return self._thinned(ctx, _Sketch(keys[order], weights[order] / unit, 0.0, unit))
        step = -(-keys.size // self.size)
        upto = xp.minimum(xp.arange(1, keys.size + step, step), keys.size)
        kept = xp.sort(keys, stable=False)[upto - 1]
        return _Sketch(kept, xp.astype(_steps(upto), xp.float64), step - 1.0, unit)

    def _thinned(self, ctx: DeviceContext, sketch: _Sketch) -> _Sketch:
        """Keep the keys at which the mass so far passes a multiple of a step, and both ends."""
        xp = ctx.xp
        if sketch.keys.size <= self.size:
            return sketch
        upto = xp.cumsum(sketch.mass)
        step = float(upto[-1]) / self.size
        passes = _steps(xp.floor(upto / step)) > 0
        passes[0] = passes[-1] = True
        kept = xp.flatnonzero(passes)
        return _Sketch(sketch.keys[kept], _steps(upto[kept]), sketch.slack + step, sketch.unit)

    def _brackets(self, ctx: DeviceContext, sketch: _Sketch, census: Census) -> _Brackets:
        upto = np.cumsum(to_host(sketch.mass))
        q, margin = np.array(self.fractions), upto[-1] * census.length * _ROUNDING
        needed = q * upto[-1] if self.weighted else self._ranks(census) + 1
        low = np.searchsorted(upto, needed - margin - sketch.slack)
        high = np.minimum(np.searchsorted(upto, needed + margin), upto.size - 1)
        if self.weighted:  # the ends are known, and may be far from any weight worth the name
            high[q == 0] = 0
            low[q == 1] = high[q == 1] = upto.size - 1
        low, high = np.sort(low), np.sort(high)
        apart = np.flatnonzero(low[1:] > high[:-1])  # the others overlap, and become one
        low, high = low[np.r_[0, apart + 1]], high[np.r_[apart, -1]]
        low, high = sketch.keys[ctx.to_device(low)], sketch.keys[ctx.to_device(high)]
        return _Brackets(low, high, sketch.keys[-1:].copy(), census)


def _digits(ctx: DeviceContext, weights: Array, brackets: _Brackets) -> Array:
    census = brackets.census
    least, most = (
        ctx.to_device(np.array([one])) for one in (census.least_weight, census.most_weight)
    )
    form = FixedPoint.for_lanes(ctx, census.length)
    return form.digits(ctx, weights[None], least, most)[:, 0]


def _keep(ctx: DeviceContext, keys: Array, digits: Array | None, brackets: _Brackets) -> _Tally:
    """Tally the keys inside the brackets one by one, and all others on the next bracket's end."""
    xp, count = ctx.xp, brackets.low.size
    groups = split_range(count, 1 if count <= FEW_BRACKETS else count)
    found = [_inside(ctx, keys, digits, brackets.low[one], brackets.high[one]) for one in groups]
    total = xp.full((1, 1), keys.size) if digits is None else xp.sum(digits, axis=1, keepdims=True)
    kept, upto = zip(*found, (brackets.greatest, total), strict=True)
    return _Tally(xp.concat(kept), _steps(xp.concat(upto, axis=1)))


def _inside(
    ctx: DeviceContext, keys: Array, digits: Array | None, low: Array, high: Array
) -> tuple[Array, Array]:
    """The distinct keys in some brackets, their ends among them, and the mass up to each."""
    xp = ctx.xp
    below = keys < low[0]
    near = xp.flatnonzero(~below & (keys <= high[-1]))
    if digits is None:
        keys = xp.sort(keys[near], stable=False)
    else:
        near = near[xp.argsort(keys[near], stable=False)]
        keys = keys[near]
    starts, stops = xp.searchsorted(keys, low, side="right"), xp.searchsorted(keys, high)
    between = (keys[one] for one in map(slice, starts.tolist(), stops.tolist()))
    kept = xp.sort(xp.concat([low, high, *between]), stable=False)
    kept = kept[_last_of_each(ctx, kept)]
    places = xp.searchsorted(keys, kept, side="right")
    if digits is None:
        return kept, xp.count_nonzero(below) + places[None]
    upto = xp.cumulative_sum(digits[:, near], axis=1, include_initial=True)
    return kept, xp.sum(digits * below, axis=1, keepdims=True) + upto[:, places]


def _last_of_each(ctx: DeviceContext, keys: Array) -> Array:
    """Where each run of equal keys ends."""
    xp = ctx.xp
    return xp.flatnonzero(xp.concat([keys[1:] != keys[:-1], xp.ones(1, dtype=bool)]))


def _steps(upto: Array) -> Array:
    """The inverse of a cumulative sum along the last axis."""
    steps = upto.copy()
    steps[..., 1:] -= upto[..., :-1]
    return steps
