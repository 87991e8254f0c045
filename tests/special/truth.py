"""Polygamma by mpmath, and the error of a result as a share of the promised bound."""

from functools import cache

import mpmath
import numpy as np


def exact(value):
    """A NumPy float of any width as an mpmath number."""
    if not np.isfinite(value):
        return mpmath.mpf(float(value))
    top, bottom = value.as_integer_ratio()
    return mpmath.ldexp(top, 1 - bottom.bit_length())


def _positive(n, x):
    if n > 60 and x < 5 * n:  # mpmath would add up to 4n terms; these few fall off fast enough
        terms = (1 / (x + k) ** (n + 1) for k in range(10 + int(120 * x / n)))
        return (-1) ** (n + 1) * mpmath.factorial(n) * mpmath.fsum(terms)
    return mpmath.psi(n, x)


@cache
@mpmath.workprec(160)
def truth(n, x):
    """The value at an mpmath number that is no pole, and what the error is measured against."""
    if x > 0:
        value = _positive(n, x)
        return value, abs(value)
    # mpmath's work grows with -x, so reflect: psi(x) - (-1)^n psi(1 - x) has period 1.
    rest, sign = x - mpmath.nint(x), (-1) ** n
    periodic = _positive(n, abs(rest)) - sign * _positive(n, 1 - abs(rest))
    mirrored = _positive(n, 1 - x)
    value = (periodic if rest > 0 else -sign * periodic) + sign * mirrored
    return value, max(abs(value), abs(mirrored), int(n == 0))


@mpmath.workprec(160)
def error(n, x, result):
    """In units of eps; 0 for overflow and underflow where the dtype cannot hold the value."""
    info = np.finfo(result.dtype)
    value, scale = truth(int(n), exact(x))
    eps, got = max(float(info.eps), 2.0**-52), exact(result)
    if np.isinf(result) and value * mpmath.sign(got) > exact(info.max) * (1 - eps * bound(n, x)):
        return 0.0
    if max(abs(value), abs(got)) <= exact(info.tiny) * (1 + eps * bound(n, x)):
        return 0.0
    return float(abs(got - value) / scale / eps) if np.isfinite(result) else np.inf


def bound(n, x):
    return (8 + 2 * int(n)) * (1 if x > 0 else 2)


def worst(n, x, result):
    """The largest share of its bound that any error takes, and the order and argument there."""
    assert result.shape == np.broadcast_shapes(np.shape(n), x.shape)
    cases = np.broadcast(n, x, result)
    return max((error(*case) / bound(*case[:2]), *case[:2]) for case in cases)


def hard_points(rng, n, dtype, count):
    """About `count` arguments of each kind that could go wrong at order `n`."""
    info = np.finfo(dtype)
    low, high = info.minexp, info.maxexp

    def powers(first, last):
        return np.exp2(rng.uniform(first, last, count).astype(np.longdouble))

    def either_side(sizes):
        return sizes * rng.choice([-1, 1], count)

    whole = np.floor(powers(0, 8))
    # Where n! / x^(n+1) is about to overflow, and (n-1)! / x^n to underflow.
    log_factorial = float(mpmath.log(mpmath.factorial(n), 2))
    edges = [(log_factorial - high) / (n + 1), (log_factorial - low - np.log2(n + 1)) / max(n, 1)]
    points = [
        powers(low, high),
        powers(-4, 4),
        powers(0, 4 + np.log2(n + 1)),
        *(powers(*np.clip([at - 8 / (n + 1), at + 8 / (n + 1)], low, high - 1)) for at in edges),
        np.longdouble("1.461632144968362341263") + either_side(powers(-info.nmant - 1, -2)),
        -powers(low, 0),
        -powers(-3, info.nmant),
        -powers(-3, 4),
        either_side(powers(-info.nmant, -2)) - whole,
        either_side(powers(-info.nmant - 4, -2)) + 0.5 - whole,
        0.5 - np.ceil(powers(-1, 2 + np.log2(n + 1))),
    ]
    x = np.concatenate(points)
    x = x[abs(x) <= info.max].astype(dtype)
    return x[(x > 0) | (x != np.floor(x))]
