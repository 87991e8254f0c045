"""Quantiles in exact fractions, straight from Hyndman and Fan's definitions."""

from bisect import bisect_left
from fractions import Fraction
from itertools import accumulate
from math import ceil, floor

PICKING = ["inverted_cdf", "closest_observation", "lower", "higher", "nearest", "nearest_lower"]
ALPHA_AND_BETA = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (Fraction(1, 2), Fraction(1, 2)),
    "weibull": (0, 0),
    "linear": (1, 1),
    "median_unbiased": (Fraction(1, 3), Fraction(1, 3)),
    "normal_unbiased": (Fraction(3, 8), Fraction(3, 8)),
}
METHODS = [*PICKING, "averaged_inverted_cdf", "midpoint", *ALPHA_AND_BETA]


def exact_quantile(values, q, method):
    """Quantile `q`, a Fraction, of a list of finite Python numbers."""
    ordered, n = sorted(values), len(values)

    def nth(number):
        return Fraction(ordered[min(max(number, 1), n) - 1])

    if method in ALPHA_AND_BETA:
        alpha, beta = ALPHA_AND_BETA[method]
        j, g = divmod(n * q + alpha + q * (1 - alpha - beta), 1)
        return (1 - g) * nth(j) + g * nth(j + 1)
    h = (n - 1) * q
    numbers = {
        "inverted_cdf": [ceil(n * q)],
        "averaged_inverted_cdf": [ceil(n * q), floor(n * q) + 1],
        "closest_observation": [round(n * q)],
        "lower": [floor(h) + 1],
        "higher": [ceil(h) + 1],
        "midpoint": [floor(h) + 1, ceil(h) + 1],
        "nearest": [round(h) + 1],
        "nearest_lower": [ceil(h - Fraction(1, 2)) + 1],
    }[method]
    return sum(map(nth, numbers)) / len(numbers)


def exact_weighted(values, weights, qs):
    """For each of `qs`, the least value at which the running weight is that part of the total."""
    pairs = sorted((value, Fraction(w)) for value, w in zip(values, weights, strict=True) if w)
    running = list(accumulate(weight for _, weight in pairs))
    return [pairs[bisect_left(running, q * running[-1])][0] for q in qs]
