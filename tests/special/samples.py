import mpmath
import numpy as np

from tests.contract.samples import Bad, Good
from tests.special.truth import exact, truth, value_and_bound
from xops import DomainError, DTypeError, ShapeError

X = np.array([[0.25, 1.0, 2.5], [7.0, 30.5, -2.25]], "float32")


def good(title, n, x, dtype=None):
    @np.vectorize
    def value(n, x):
        return float(truth(int(n), exact(np.float64(x)))[0])

    expected = np.asarray(value(n, x), dtype or x.dtype)
    return Good("polygamma", title, {"n": n, "x": x}, expected, ulps=8 + 2 * np.max(n))


def by_mpmath(op, title, dtype="float32", **arguments):
    @np.vectorize
    def value(*numbers):
        return float(value_and_bound(op, *(exact(np.float64(x)) for x in numbers))[0])

    return Good(op, title, arguments, value(*arguments.values()).astype(dtype), ulps=32)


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
    by_mpmath("gammaln", "float32", x=X),
    by_mpmath("gammaln", "integers", "float64", x=np.array([1, 5, 100], "int32")),
    by_mpmath("betaln", "arrays that broadcast", a=abs(X[1]), b=np.float32([[4], [1e12]])),
    by_mpmath("betaln", "a number", a=abs(X[1]), b=3),
    by_mpmath("inverse_digamma", "float32", y=X),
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
    Bad("gammaln", "bool", {"x": X > 0}, DTypeError, "x has dtype bool"),
    Bad("betaln", "complex", {"a": X, "b": 1j}, DTypeError, "b has dtype complex"),
    Bad("betaln", "shapes", {"a": X, "b": X.T}, ShapeError, "do not broadcast"),
    Bad("inverse_digamma", "complex", {"y": X.astype("complex64")}, DTypeError, "y has dtype"),
]
