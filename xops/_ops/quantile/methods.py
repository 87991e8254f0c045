"""The fourteen methods: where a quantile stands among `n` ordered values, and what is taken there.

The numbers are the definitions in Hyndman and Fan, "Sample quantiles in statistical packages".
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xops._backends.device import Array

SLACK_ULPS = 4
"""A rank this close to a whole or half number is that number: 0.28 * 25 is 7, not a hair more."""

# Adding this part of a float64 to it gives the next one up, in kernels that have no `nextafter`.
_OVER_HALF_AN_ULP = 2.0**-53 + 2.0**-105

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
    """It takes the mean of the two neighbors, wherever between them the rank falls."""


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
    return SLACK_ULPS * ((rank + rank * _OVER_HALF_AN_ULP) - rank)


def neighbor(method: Method, xp: Any, q: Array, count: Array, upper: Array) -> Array:
    """The index, from 0, of the value below `q` among `count` values, or where `upper` above it."""
    _, below, above = _locate(method, xp, q, count)
    return xp.where(upper, above, below)


def share(method: Method, xp: Any, q: Array, count: Array) -> Array:
    """The upper neighbor's share of the result, which is never 0 or 1.

    A rank that falls on a value has it for both neighbors, so no infinity is multiplied by zero.
    """
    rank, below, above = _locate(method, xp, q, count)
    return xp.where((below == above) | method.halfway, 0.5, rank - xp.floor(rank))


def _locate(method: Method, xp: Any, q: Array, count: Array) -> tuple[Array, Array, Array]:
    """The rank of a float64 `q`, and the indices of its neighbors."""
    count = xp.astype(count, xp.float64)
    rank = (count + method.stretch) * q + method.shift
    mark = xp.round(2 * rank) / 2
    rank = xp.where(xp.abs(rank - mark) <= slack(xp, mark), mark, rank)

    def index(rounding: Rounding) -> Array:
        inside = xp.minimum(rounding(xp, rank) - method.first, count - 1)
        return xp.where(inside > 0, inside, 0.0)

    below = index(method.below)
    return rank, below, below if method.above is None else index(method.above)
