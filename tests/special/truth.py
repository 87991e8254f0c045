"""The gamma family by mpmath, and the error of a result as a share of the promised bound."""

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


def inverse_digamma(y):
    """By Newton's method from Minka's guess, at the present precision."""
    x = mpmath.exp(y) + 0.5 if y > -2.22 else -1 / (y + mpmath.euler)
    for _ in range(8):
        x -= (mpmath.psi(0, x) - y) / mpmath.psi(1, x)
    return x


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


def any_magnitude(rng, dtype, count):
    """Positive numbers with every exponent of a dtype, and as many from 1/16 to 32."""
    info = np.finfo(dtype)
    exponents = rng.uniform([[info.minexp], [-4]], [[info.maxexp - 0.01], [5]], (2, count))
    return np.exp2(exponents.ravel().astype(np.longdouble)).astype(dtype)


def _beside(rng, centers, dtype, count):
    """Numbers at every distance from some centers, down to the last bit."""
    distance = 2.0 ** rng.uniform(-np.finfo(dtype).nmant - 1, -1, count)
    return rng.choice(centers, count).astype(dtype) + rng.choice([-1, 1], count) * distance


def gammaln_points(rng, dtype, count):
    size = any_magnitude(rng, dtype, count)
    edges = _beside(rng, [1, 2, 8, 0.5, -1, -2, -7, -2.457, -2.748, -30], dtype, 2 * count)
    x = np.concatenate([size, -size, edges]).astype(dtype)
    return [x[(x > 0) | (x != np.floor(x))]]


def betaln_points(rng, dtype, count):
    a, b = any_magnitude(rng, dtype, count), any_magnitude(rng, dtype, count)
    # Along the curve where the result is zero, B is close to Gamma(small) large^-small.
    large = np.maximum(b, 4)
    small = 1 / np.log(large)
    for _ in range(3):
        small = (small - np.log(small) / np.log(large)) / 2
    similar = (a * rng.uniform(0.5, 1, a.size)).astype(dtype)
    pairs = [(a, b), (a, b[::-1]), (a, similar), (small, large)]
    return [*np.concatenate(pairs, axis=1)]


def inverse_digamma_points(rng, dtype, count):
    size, overflow = any_magnitude(rng, dtype, count), np.log(np.finfo(dtype).max)
    parts = [-size, size[size < overflow], _beside(rng, [-1], dtype, count // 2 + 1)]
    parts += rng.uniform(-4, 2, count), overflow * (1 - rng.random(count) ** 4 + 1e-3)
    return [np.concatenate(parts).astype(dtype)]


def _gammaln(x):
    value = mpmath.loggamma(x).real
    if x > 0:
        return value, 8 * abs(value)
    return value, 16 * max(abs(value), abs(mpmath.loggamma(1 - x)), 1)


def _betaln(a, b):
    small, large = sorted([a, b])
    if large > 2**100 * max(small, 1) ** 2:  # the next term is small^2 / large (DLMF 5.11.13)
        value = mpmath.loggamma(small) - small * mpmath.log(large)
    else:
        with mpmath.extraprec(max(0, int(mpmath.log(large / max(small, 1), 2)))):
            value = mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
    return value, 32 * max(abs(value), 1)


def _inverse_digamma(y):
    # Further out, all but the leading term are far below the precision.
    value = -1 / y if y < -(2**100) else mpmath.exp(y) if y > 100 else inverse_digamma(y)
    return value, (8 + 2 * max(y, 0)) * value


POINTS = {
    "gammaln": gammaln_points,
    "betaln": betaln_points,
    "inverse_digamma": inverse_digamma_points,
}
_DEFINITIONS = {"gammaln": _gammaln, "betaln": _betaln, "inverse_digamma": _inverse_digamma}


@cache
@mpmath.workprec(160)
def value_and_bound(name, *arguments):
    """The value of a function in `POINTS`, and the error that it may have, as a multiple of eps."""
    return _DEFINITIONS[name](*arguments)


@mpmath.workprec(160)
def share_of_bound(name, result, *arguments):
    """A result's error over its bound; 0 if it rightly overflows or underflows."""
    info, got = np.finfo(result.dtype), exact(result)
    value, allowed = value_and_bound(name, *map(exact, arguments))
    allowed *= max(float(info.eps), 2.0**-52)
    if np.isinf(result) and value * mpmath.sign(got) + allowed > exact(info.max):
        return 0.0
    if got == value or max(abs(value), abs(got)) <= exact(info.tiny):
        return 0.0
    return float(abs(got - value) / allowed) if np.isfinite(result) and allowed else np.inf
