"""The fourteen methods: where a quantile stands among `n` ordered values, and what is taken there.

The numbers are the definitions in Hyndman and Fan, "Sample quantiles in statistical packages".
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xops._backends.places import Array

SLACK_ULPS = 4
"""A rank this close to a whole or half number is that number: 0.28 * 25 is 7, not a hair more."""

Rounding = Callable[[Any, Array], Array]


def _down(xp: Any, rank: Array) -> Array:
    return xp.floor(rank)


def _up(xp: Any, rank: Array) -> Array:
    return xp.ceil(rank)


def _beyond(xp: Any, rank: Array) -> Array:
    return xp.floor(rank) + 1


def _half_to_even(xp: Any, rank: Array) -> Array:
    return xp.round(rank)


def _half_down(xp: Any, rank: Array) -> Array:
    return xp.ceil(rank - 0.5)


class Method(NamedTuple):
    """Quantile `q` of `n` values has rank `(n + stretch) * q + shift`, counted from `first`."""

    stretch: float
    shift: float
    first: int
    below: Rounding
    above: Rounding | None = None
    """None for a method that picks one of the values."""
    halfway: bool = False
    """It takes the mean of the two neighbours, wherever between them the rank falls."""


METHODS = {
    "inverted_cdf": Method(0, 0, 1, _up),  # 1
    "averaged_inverted_cdf": Method(0, 0, 1, _up, _beyond, halfway=True),  # 2
    "closest_observation": Method(0, 0, 1, _half_to_even),  # 3
    "interpolated_inverted_cdf": Method(0, 0, 1, _down, _up),  # 4
    "hazen": Method(0, 1 / 2, 1, _down, _up),  # 5
    "weibull": Method(1, 0, 1, _down, _up),  # 6
    "linear": Method(-1, 0, 0, _down, _up),  # 7
    "median_unbiased": Method(1 / 3, 1 / 3, 1, _down, _up),  # 8
    "normal_unbiased": Method(1 / 4, 3 / 8, 1, _down, _up),  # 9
    "lower": Method(-1, 0, 0, _down),
    "higher": Method(-1, 0, 0, _up),
    "midpoint": Method(-1, 0, 0, _down, _up, halfway=True),
    "nearest": Method(-1, 0, 0, _half_to_even),
    "nearest_lower": Method(-1, 0, 0, _half_down),
}


def slack(xp: Any, rank: Array) -> Array:
    """How far rounding errors may have moved a float64 rank."""
    return SLACK_ULPS * (xp.nextafter(rank, 2 * rank) - rank)


def locate(xp: Any, method: Method, q: Array, count: Array) -> tuple[Array, Array | None]:
    """The ranks, from 0, that `q` of shape (k, 1) needs among counts of shape (m,), all float64.

    A method that picks gives k rows and None. The others give the k lower neighbours, then the k
    upper ones, and the upper ones' share of the result. That share is never 0 or 1: a rank that
    falls on a value has it for both neighbours, so that no infinity is ever multiplied by zero.
    """
    rank = (count + method.stretch) * q + method.shift
    mark = xp.round(2 * rank) / 2
    rank = xp.where(xp.abs(rank - mark) <= slack(xp, mark), mark, rank)

    def index(rounding: Rounding) -> Array:
        inside = xp.minimum(rounding(xp, rank) - method.first, count - 1)
        return xp.where(inside > 0, inside, 0.0)

    below = index(method.below)
    if method.above is None:
        return below, None
    above = index(method.above)
    share = xp.full_like(rank, 0.5) if method.halfway else rank - xp.floor(rank)
    return xp.concat([below, above]), xp.where(below == above, 0.5, share)
