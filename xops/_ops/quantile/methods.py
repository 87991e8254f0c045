"""The fourteen methods: where a quantile stands among `n` ordered values, and what is taken there.

The numbers are the definitions in Hyndman and Fan, "Sample quantiles in statistical packages".
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from xops._backends.device import Array
from xops._primitives.select.arithmetic import rank_tolerance

MethodName = Literal[
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "linear",
    "median_unbiased",
    "normal_unbiased",
    "lower",
    "higher",
    "midpoint",
    "nearest",
    "nearest_lower",
]
Rounding = Callable[[Any, Array], Array]


def _down(xp: Any, rank: Array) -> Array:
    return xp.floor(rank)


def _up(xp: Any, rank: Array) -> Array:
    return xp.ceil(rank)


def _strictly_up(xp: Any, rank: Array) -> Array:
    return xp.floor(rank) + 1


def _half_to_even(xp: Any, rank: Array) -> Array:
    return xp.round(rank)


def _half_down(xp: Any, rank: Array) -> Array:
    return xp.ceil(rank - 0.5)


class Method(NamedTuple):
    """Among `n` values, `q` has rank `(n + count_offset) * q + shift`, counted from `first`."""

    count_offset: float
    shift: float
    first: int
    below: Rounding
    above: Rounding | None = None
    """None for a discontinuous method, which picks one of the values."""
    averages: bool = False
    """It takes the mean of the two neighbors, wherever between them the rank falls."""


METHODS: dict[MethodName, Method] = {
    "inverted_cdf": Method(0, 0, 1, _up),  # 1
    "averaged_inverted_cdf": Method(0, 0, 1, _up, _strictly_up, averages=True),  # 2
    "closest_observation": Method(0, 0, 1, _half_to_even),  # 3
    "interpolated_inverted_cdf": Method(0, 0, 1, _down, _up),  # 4
    "hazen": Method(0, 1 / 2, 1, _down, _up),  # 5
    "weibull": Method(1, 0, 1, _down, _up),  # 6
    "linear": Method(-1, 0, 0, _down, _up),  # 7
    "median_unbiased": Method(1 / 3, 1 / 3, 1, _down, _up),  # 8
    "normal_unbiased": Method(1 / 4, 3 / 8, 1, _down, _up),  # 9
    "lower": Method(-1, 0, 0, _down),
    "higher": Method(-1, 0, 0, _up),
    "midpoint": Method(-1, 0, 0, _down, _up, averages=True),
    "nearest": Method(-1, 0, 0, _half_to_even),
    "nearest_lower": Method(-1, 0, 0, _half_down),
}


def locate(method: Method, xp: Any, q: Array, count: Array) -> tuple[Array, Array, Array]:
    """Return the neighbors of a float64 `q` among `count` values, and the weight `gamma`.

    The neighbors are indices from 0, as floats. `gamma` is the upper one's weight, and is never 0
    or 1: a rank that falls on a value has it for both neighbors, so that no infinity is multiplied
    by zero.
    """
    count = xp.astype(count, xp.float64)
    rank = (count + method.count_offset) * q + method.shift
    nearest_half = xp.round(2 * rank) / 2
    rank = xp.where(xp.abs(rank - nearest_half) <= rank_tolerance(nearest_half), nearest_half, rank)

    def index(rounding: Rounding) -> Array:
        capped = xp.minimum(rounding(xp, rank) - method.first, count - 1)
        return xp.where(capped > 0, capped, 0.0)

    below = index(method.below)
    above = below if method.above is None else index(method.above)
    return below, above, xp.where((below == above) | method.averages, 0.5, rank - xp.floor(rank))
