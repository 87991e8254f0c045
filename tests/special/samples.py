import mpmath
import numpy as np

from tests.contract.samples import Bad, Good
from tests.special.truth import exact, truth
from xops import DomainError, DTypeError, ShapeError

X = np.array([[0.25, 1.0, 2.5], [7.0, 30.5, -2.25]], "float32")


def good(title, n, x, dtype=None):
    @np.vectorize
    def value(n, x):
        return float(truth(int(n), exact(np.float64(x)))[0])

    expected = np.asarray(value(n, x), dtype or x.dtype)
    return Good("polygamma", title, {"n": n, "x": x}, expected, ulps=8 + 2 * np.max(n))


def bad(title, n, x, error, match, in_values=False):
    return Bad("polygamma", title, {"n": n, "x": x}, error, match, in_values)


GOOD = [
    good("trigamma", 1, X),
    good("order 4 as a float", 4.0, X),
    good("orders that broadcast", np.array([[[0]], [[3]]], "int32"), X),
    good("float orders", np.array([0, 2, 40], "float32"), np.array([3, 4, 15], "float32")),
    good("orders in a list", [1, 2, 3], X),
    good("one x", np.array([1, 2], "uint8"), np.array(2.5, "float32")),
    good("0-d", 1, np.array(2.5, "float32")),
    good("float64", 2, X.astype("float64")),
    good("integers", 1, np.array([1, 2, 100], "int32"), "float64"),
    Good("polygamma", "empty", {"n": 1, "x": X[:0]}, X[:0]),
    Good("polygamma", "no orders", {"n": np.zeros((0, 1), "int32"), "x": X[0]}, X[:0]),
    Good("digamma", "float32", {"x": X}, good("", 0, X).expected, ulps=8),
    Good("digamma", "float16", {"x": np.ones(1, "float16")}, np.float16([-mpmath.euler]), ulps=1),
]

BAD = [
    bad("negative order", -1, X, DomainError, "n holds -1; an order must be a whole number", True),
    bad("fractional order", 1.5, X, DomainError, "n holds 1.5", True),
    bad("infinite order", np.inf, X, DomainError, "n holds inf", True),
    bad("one negative", np.array([0, -2, 1], "int32"), X, DomainError, "n holds -2", True),
    bad("one NaN", np.array([np.nan, 1, 1], "float32"), X, DomainError, "n holds nan", True),
    bad("complex x", 1, X.astype("complex64"), DTypeError, "x has dtype complex64"),
    bad("complex n", 1j, X, DTypeError, "n has dtype complex"),
    bad("shapes", np.array([1, 2], "int32"), X, ShapeError, "do not broadcast"),
    Bad("digamma", "complex", {"x": X.astype("complex64")}, DTypeError, "x has dtype complex64"),
]
