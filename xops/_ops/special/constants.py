"""Coefficients, worked out from their definitions. Polynomials list the constant term first."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import zip_longest
from math import comb, factorial, pi, prod
from typing import Any, NamedTuple

import numpy as np

Rational = tuple[Sequence[float], Sequence[float]]
"""The coefficients of a numerator and a denominator."""

HIGH_ORDER = 32
"""Below this order, float32 holds n!, and a power takes no more than four squarings."""

ROOT = Fraction("1.46163214496836234126265954232572132846819620400644635")
"""The positive root of digamma: `mpmath.findroot(mpmath.digamma, 1.46)`."""


class Precision(NamedTuple):
    """How far each expansion goes. The truncation errors are below 1 eps, times log(n) at most."""

    bits: int
    """Those of the dtype that it is made for: 32 or 64."""
    shift: int
    """Terms that are summed one by one, before the asymptotic series takes over."""
    terms: int
    """Bernoulli terms of that series."""
    pade: tuple[int, int]
    """`shift` and `terms` for a constant order, whose series becomes a Padé approximant."""
    depth: int
    """Levels of the continued fraction for tan."""
    large: float
    """From here on, adding `shift` to a number no longer changes it."""
    root: tuple[float, ...]
    """`ROOT` as a sum, so that `x - ROOT` is accurate even for the nearest `x`."""


def precision_of(xp: Any, x: Any) -> Precision:
    """Return the precision for the dtype of `x`. Wider floats are held to float64's."""
    return _precision(int(xp.finfo(x.dtype).bits))


@cache
def _precision(bits: int) -> Precision:
    if bits == 32:
        root = _split_root(np.float32, 2)
        return Precision(32, shift=3, terms=3, pade=(2, 4), depth=5, large=2.0**27, root=root)
    root = _split_root(np.float64, 2 if bits == 64 else 3)
    return Precision(64, shift=6, terms=10, pade=(4, 12), depth=9, large=2.0**57, root=root)


def _split_root(float_type: Any, count: int) -> tuple[float, ...]:
    """Return `count` floats whose sum is nearest to `ROOT`, the largest first."""
    parts: list[float] = []
    for _ in range(count):
        remainder = ROOT - sum(map(Fraction, parts))
        parts.append(float(float_type(float(remainder))))
    return tuple(parts)


@cache
def bernoulli(m: int) -> Fraction:
    """Return the Bernoulli number B_m (DLMF 24.5.3)."""
    earlier = sum((comb(m + 1, k) * bernoulli(k) for k in range(m)), Fraction(0))
    return -earlier / (m + 1) if m else Fraction(1)


def stirling_series(terms: int) -> list[float]:
    """Return the coefficients of 1 / x, 1 / x^3, ... in Stirling's series (DLMF 5.11.1)."""
    return [float(bernoulli(2 * j) / (2 * j * (2 * j - 1))) for j in range(1, terms + 1)]


@cache
def digamma_steps(shift: int) -> tuple[list[float], list[float]]:
    """Return P and Q with P(x) / Q(x) = (ROOT + shift) sum 1 / ((ROOT + k)(x + k)), k < shift."""
    top, bottom = [Fraction(0)], [Fraction(4)]  # 4 keeps Q normal wherever 1 / x is finite
    for k in range(shift):
        weight = (ROOT + shift) / (ROOT + k)
        top = _weighted_sum((k, top), (1, [0, *top]), (weight, bottom))
        bottom = _weighted_sum((k, bottom), (1, [0, *bottom]))
    return [*map(float, top[:shift])], [*map(float, bottom)]


@cache
def digamma_tail(shift: int, terms: int) -> list[float]:
    """Return (S(w) - S(W)) / (w - W), for S(w) = sum B_2j w^j / 2j and W = (ROOT + shift)^-2."""
    at_root = (ROOT + shift) ** -2
    quotient = [Fraction(0)]
    for j in range(terms, 0, -1):  # synthetic division
        quotient.insert(0, bernoulli(2 * j) / (2 * j) + at_root * quotient[0])
    return [*map(float, quotient[:-1])]


@cache
def hurwitz_tail(n: int, terms: int) -> Rational:
    """Return the Padé approximant to the sum of B_2j (n + 1)_(2j-1) w^(1-j) / (2j)! over j >= 1.

    `terms` is even. Its variable is w rather than 1 / w, so that it need not wait for a division.
    """
    series = [bernoulli(2 * j) * comb(n + 2 * j - 1, n) / (2 * j) for j in range(1, terms + 1)]
    top, bottom = _pade(series)
    return [0.0, *reversed(top)], bottom[::-1]


def _pade(series: list[Fraction]) -> Rational:
    """Return the rational function whose series begins so, by Viskovatov's continued fraction."""

    def convergent(top: list[Any], bottom: list[Any]) -> tuple[list[Any], list[Any]]:
        # top / bottom = first / (1 + w rest / top)
        first = top[0] / bottom[0]
        rest = _weighted_sum((first, bottom), (-1, top))[1 : len(top)]
        if not rest:
            return [first], [1]
        above, below = convergent(rest, top)
        return _weighted_sum((first, below)), _weighted_sum((1, below), (1, [0, *above]))

    top, bottom = convergent(series, [1])
    return [*map(float, top)], [*map(float, bottom)]


@cache
def tangent(depth: int) -> Rational:
    """Return P and Q with tan(pi h) = pi h P(h^2) / Q(h^2): Lambert's fraction (DLMF 4.25.1)."""
    top, bottom = [Fraction(1)], [Fraction(2 * depth - 1)]
    for level in range(depth - 1, 0, -1):
        top, bottom = (
            bottom,
            _weighted_sum((2 * level - 1, bottom), (-(Fraction(pi) ** 2), [0, *top])),
        )
    lead = prod(range(1, 2 * depth, 2))
    return [float(term / lead) for term in top], [float(term / lead) for term in bottom]


@cache
def cotangent_sums() -> list[tuple[float, ...]]:
    """Return for each low order n the sum of (x + k)^-(n+1) over all integers k, as a polynomial.

    Its variable is T^2, for T = pi cot(pi x); for even n, a factor T is left out. Order 0 is T
    (DLMF 4.22.3), and each next one follows by differentiation, as T' = -(pi^2 + T^2).
    """
    sums, polynomial = [], [0, 1]
    for n in range(HIGH_ORDER):
        scaled = [term / factorial(n) * pi ** (n + 1 - k) for k, term in enumerate(polynomial)]
        sums.append(tuple(scaled[(n + 1) % 2 :: 2]))
        slope = [k * term for k, term in enumerate(polynomial)][1:]
        polynomial = _weighted_sum((1, slope), (1, [0, 0, *slope]))
    return sums


def _weighted_sum(*terms: tuple[Any, list[Any]]) -> list[Any]:
    """Return the sum of polynomials, each times a factor."""
    scaled = ([factor * term for term in polynomial] for factor, polynomial in terms)
    return [sum(column) for column in zip_longest(*scaled, fillvalue=0)]
