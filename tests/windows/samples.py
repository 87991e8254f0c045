"""Calls of the functions on moving windows for the contract suite."""

import numpy as np
from numpy import inf, nan

from tests.contract.samples import Bad, Good
from tests.windows.truth import rolling_lower
from xops import DomainError, DTypeError, ShapeError


def f32(values):
    return np.array(values, "float32")


def median(title, x, window, expected, **options):
    return Good("rolling_median", title, {"x": x, "window": window, **options}, expected)


def bad(op, title, error, match, in_values=False, **arguments):
    return Bad(op, title, {"x": SERIES, **arguments}, error, match, in_values)


SERIES = f32([4, 0, 8, 2, 6])
COUNTS = SERIES.astype("int32")
IMAGE = np.uint8([[1, 1, 2, 9], [1, 255, 2, 8], [1, 2, 0, 7]])
LONG = f32(np.random.default_rng(0).permutation(30).reshape(2, 15))
LONG[1, 3] = nan

GOOD = [
    median("where", SERIES, 2, f32([4, 4, 8, 5, 4]), where=SERIES > 0, min_count=1),
    median("an infinity is a value", f32([1, inf, 3, 5]), 3, f32([nan, nan, 3, 5])),
    median("an even window, centered", COUNTS, 2, np.array([nan, 2, 4, 5, 4]), center=True),
    median("NaN is skipped", f32([[1], [nan], [3]]), 2, f32([[1], [1], [3]]), axis=0, min_count=1),
    median("longer than the axis", SERIES, 10**12, f32([4, 2, 4, 3, 4]), min_count=1),
    median("never full", SERIES, 10**12, f32([-1] * 5), fill_value=-1),
    median("no elements", f32([[], []]), 3, f32([[], []]), mode="wrap"),
    Good(
        "rolling_quantile",
        "several q",
        {"x": SERIES, "q": [0.25, 1], "window": 3, "min_count": 1},
        f32([[4, 1, 2, 1, 4], [4, 4, 8, 8, 8]]),
    ),
    Good(
        "rolling_quantile",
        "a long window",
        {"x": LONG, "q": [0.25, 0.5], "window": 203, "method": "lower", "mode": "mirror"}
        | {"min_count": 1},
        rolling_lower(LONG, [0.25, 0.5], (1, 203), mode="mirror"),
    ),
    Good(
        "median_filter",
        "specks",
        {"x": IMAGE, "size": 3},
        rolling_lower(IMAGE, [0.5], (3, 3), center=True, mode="reflect")[0],
    ),
    Good(
        "median_filter",
        "a hole is filled",
        {"x": f32([[1, 2], [nan, 4]]), "size": (1, 3), "mode": None},
        f32([[2, 2], [4, 4]]),
    ),
]

LOWER = {"q": 0.5, "window": 2, "method": "lower", "x": COUNTS}
BAD = [
    bad("rolling_median", "window of 0", DomainError, "window is 0; it must be an int", window=0),
    bad("rolling_median", "a float window", DomainError, "window is 2.0", window=2.0),
    bad("rolling_median", "two sizes", ShapeError, "a size for each", window=(2, 3)),
    bad("rolling_median", "axis", ShapeError, "axis 1 is out of range", window=2, axis=1),
    bad("rolling_median", "min_count", DomainError, "holds only 2", window=2, min_count=3),
    bad("rolling_median", "where", ShapeError, "where has shape", window=2, where=IMAGE > 1),
    bad("rolling_quantile", "q", DomainError, r"q is 50\S*; it must be in", q=50, window=2),
    bad("rolling_quantile", "no NaN for the edge", DomainError, "give fill_value", **LOWER),
    bad(
        "rolling_quantile",
        "no NaN for a hole",
        DomainError,
        "give fill_value",
        in_values=True,
        **LOWER,
        mode="wrap",
        where=COUNTS > 0,
    ),
    bad("median_filter", "mode", DomainError, "mode is 'constant'", size=3, mode="constant"),
    bad("median_filter", "absurd", DomainError, "size covers 1,000,000,000,000", size=10**12),
    bad("median_filter", "complex", DTypeError, "complex64", x=SERIES.astype("F"), size=3),
]
