"""Fit the gamma family's rational approximations with mpmath, and print their module.

python -m tests.special.fit > xops/_ops/special/fits.py
"""

import textwrap

import mpmath as mp
import numpy as np

from tests.special.truth import inverse_digamma

HEADER = '''"""Rational approximations, as a numerator and a denominator for each number of bits.

`python -m tests.special.fit` writes this file. Each is a least-squares fit of the relative error
at Chebyshev points, to mpmath's values. Polynomials list the constant term first.
"""

# fmt: off'''


def _gammaln(u):
    return mp.loggamma(1 + u) / (u * (u - 1))


def _stirling_ratio(v):
    y = 1 / v
    return mp.exp(mp.loggamma(y) - (y - 0.5) * mp.log(y) + y) / mp.sqrt(2 * mp.pi)


def _inverse_above(w):
    return inverse_digamma(-mp.log(w)) - 1 / w


def _inverse_below(t):
    return inverse_digamma(1 - 1 / t) / t


# Each has its definition, its function, its variable for a point of [0, 1], and its degrees.
FITS = {
    "GAMMALN": (
        "gammaln(1 + u) / (u (u - 1)), for u in [0, 7]",
        _gammaln,
        lambda point: 8**point - 1,
        {32: (4, 4), 64: (9, 9)},
    ),
    "STIRLING_RATIO": (
        "Gamma(y) / (sqrt(2 pi) y^(y - 1/2) e^-y), for 1 / y in [0, 1]",
        _stirling_ratio,
        lambda point: point,
        {32: (3, 2), 64: (8, 7)},
    ),
    "INVERSE_DIGAMMA_ABOVE": (
        "inverse_digamma(y) - e^y, for e^-y in [0, e]",
        _inverse_above,
        lambda point: (1 + mp.e) ** point - 1,
        {32: (4, 4), 64: (10, 10)},
    ),
    "INVERSE_DIGAMMA_BELOW": (
        "inverse_digamma(y) (1 - y), for 1 / (1 - y) in [0, 1/2]",
        _inverse_below,
        lambda point: point / 2,
        {32: (5, 4), 64: (11, 10)},
    ),
}


@mp.workdps(60)
def fit(name, bits):
    """Return a numerator, a denominator, and their largest error at the points, in eps."""
    _, function, variable, degrees = FITS[name]
    above, below = degrees[bits]
    count = 2 * (above + below + 1)
    points = [variable(mp.sinpi(mp.mpf(2 * k + 1) / (4 * count)) ** 2) for k in range(count)]
    samples = [(x, function(x)) for x in points]

    def value(coefficients, x):
        return mp.fsum(term * x**k for k, term in enumerate(coefficients))

    bottom = [1]
    for _ in range(3):  # Sanathanan and Koerner's iteration: weigh by the last denominator
        rows, targets = [], []
        for x, y in samples:
            weight = 1 / value(bottom, x)
            powers = [weight * x**k for k in range(max(above, below) + 1)]
            rows.append([p / y for p in powers[: above + 1]] + [-p for p in powers[1 : below + 1]])
            targets.append(weight)
        solution = list(mp.lu_solve(rows, targets))
        top, bottom = solution[: above + 1], [1, *solution[above + 1 :]]
    error = max(abs(value(top, x) / value(bottom, x) / y - 1) for x, y in samples)
    info = np.finfo(f"float{bits}")
    top, bottom = ([float(str(info.dtype.type(c))) for c in part] for part in (top, bottom))
    return top, bottom, float(error) / float(info.eps)


def print_module():
    print(HEADER)
    for name, (definition, *_, degrees) in FITS.items():
        print(f"\n{name} = {{")
        for bits in degrees:
            *polynomials, error = fit(name, bits)
            print(f"    {bits}: (  # within {error:.1g} eps before rounding")
            for polynomial in polynomials:
                indents = {"initial_indent": " " * 8, "subsequent_indent": " " * 9}
                print(textwrap.fill(f"{polynomial},", 100, break_on_hyphens=False, **indents))
            print("    ),")
        print(f'}}\n"""{definition}."""')


if __name__ == "__main__":
    print_module()
