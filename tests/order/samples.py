import numpy as np

import xops
from tests.contract.samples import Bad, Good

nan, inf, f32 = np.nan, np.inf, np.float32
ROWS = f32([[0, 10, 20], [0, 100, 200]])
GAPS = f32([[4, nan, 1, 4, 2, 9], [nan, nan, nan, nan, nan, nan], [0.0, -0.0, inf, nan, -inf, 0.0]])
WHERE = np.array([True, True, True, False, True, True])
COUNTS = np.int16([[5, 1, 1, 7], [0, 9, 4, 9]])
WIDE = np.int64([2**53 + 1, 2**53])


def best(title, arguments, values, indices):
    return Good("top_k", title, arguments, [values, np.int64(indices)])


GOOD = [
    best("skips NaN", {"x": f32([2, nan, 7, inf]), "k": 2}, f32([inf, 7]), [3, 2]),
    best(
        "NaN last and ties in order",
        {"x": GAPS, "k": 6, "mode": "smallest"},
        f32([[1, 2, 4, 4, 9, nan], [nan] * 6, [-inf, 0, 0, 0, inf, nan]]),
        [[2, 4, 0, 3, 5, 1], [0, 1, 2, 3, 4, 5], [4, 0, 1, 5, 2, 3]],
    ),
    best(
        "columns", {"x": COUNTS.T, "k": 2, "axis": 0}, np.int16([[7, 9], [5, 9]]), [[3, 1], [0, 3]]
    ),
    best("none", {"x": ROWS, "k": 0}, ROWS[:, :0], np.empty((2, 0))),
    Good("rankdata", "ties", {"x": ROWS, "axis": 0}, np.array([[1.5, 1, 1], [1.5, 2, 2]])),
    Good("rankdata", "skips NaN", {"x": f32([3, nan, inf, -inf])}, np.array([2, nan, 3, 1])),
    Good("rankdata", "int64 is exact", {"x": WIDE}, np.array([2.0, 1.0])),
    Good(
        "rankdata",
        "where",
        {"x": GAPS, "axis": 1, "where": WHERE},
        np.array([[3, nan, 1, nan, 2, 4], [nan] * 6, [3, 3, 5, nan, 1, 3]]),
    ),
    Good(
        "rankdata",
        "dense over all axes",
        {"x": COUNTS, "method": "dense"},
        np.float64([[4, 2, 2, 5], [1, 6, 3, 6]]),
    ),
    Good("rankdata", "empty", {"x": ROWS[:, :0], "axis": 1}, np.empty((2, 0))),
    Good("ecdf", "rows", {"x": ROWS, "values": f32([[20], [-1]])}, np.array([[1.0], [0]])),
    Good(
        "ecdf",
        "shared values",
        {"x": GAPS, "values": f32([[4, -0.0, nan, inf, -inf]]), "where": WHERE},
        np.array([[0.75, 0, nan, 1, 0], [nan] * 5, [0.8, 0.8, nan, 1, 0.2]]),
    ),
    Good("ecdf", "a float among integers", {"x": COUNTS, "values": 4.5}, np.array([0.5, 0.5])),
    Good(
        "ecdf",
        "one lane for all",
        {"x": COUNTS[:1].T, "values": COUNTS, "axis": 0},
        np.array([[0.75, 0.5, 0.5, 1], [0, 1, 0.5, 1]]),
    ),
    Good("ecdf", "empty lanes", {"x": ROWS[:, :0], "values": ROWS}, np.full((2, 3), nan)),
    Good("quantile_along_axis", "rows", {"x": ROWS, "q": f32([[0.25], [0.75]])}, f32([[5], [150]])),
    Good(
        "quantile_along_axis",
        "missing",
        {"x": GAPS, "q": f32([[0.5, nan, 1]]), "where": WHERE},
        f32([[3, nan, 9], [nan] * 3, [0, nan, inf]]),
    ),
    Good(
        "quantile_along_axis",
        "a scalar picks integers",
        {"x": COUNTS.T, "q": 1 / 3, "axis": 0, "method": "lower"},
        np.int16([1, 4]),
    ),
]

BAD = [
    Bad("top_k", "k too large", {"x": ROWS, "k": 4}, xops.DomainError, "k is 4; .* length, 3"),
    Bad("top_k", "k negative", {"x": ROWS, "k": -1}, xops.DomainError, "k is -1"),
    Bad("top_k", "mode", {"x": ROWS, "k": 1, "mode": "max"}, xops.DomainError, "largest, smallest"),
    Bad("top_k", "no axis", {"x": ROWS, "k": 1, "axis": None}, xops.ShapeError, "must be one axis"),
    Bad("rankdata", "method", {"x": ROWS, "method": "first"}, xops.DomainError, "one of average"),
    Bad("rankdata", "where", {"x": ROWS, "where": WHERE}, xops.ShapeError, "where has shape"),
    Bad("rankdata", "complex", {"x": ROWS.astype("complex64")}, xops.DTypeError, "complex64"),
    Bad("ecdf", "rank", {"x": ROWS, "values": ROWS[0]}, xops.ShapeError, "have x's rank"),
    Bad("ecdf", "lanes", {"x": ROWS, "values": GAPS}, xops.ShapeError, "on all axes but 1"),
    Bad("quantile_along_axis", "axis", {"x": ROWS, "q": 0, "axis": 2}, xops.ShapeError, "axis 2"),
    Bad(
        "quantile_along_axis",
        "q out of range",
        {"x": ROWS, "q": f32([[0.5], [50]])},
        xops.DomainError,
        r"q holds 50.0; it must be in \[0, 1\]",
        in_values=True,
    ),
    Bad(
        "quantile_along_axis",
        "NaN among integers",
        {"x": COUNTS, "q": f32([[nan]]), "method": "lower"},
        xops.DomainError,
        "int16 has no NaN",
        in_values=True,
    ),
]
