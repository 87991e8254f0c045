"""How loops read and write arrays, against NumPy's own copies and casts."""

import numpy as np
import pytest

from xops import _fusion as fusion
from xops._backends.device import HOST

SAME = fusion.Formula(lambda xp, x, *others: x)


def any_view(rng, dtype):
    """Of up to four axes: cut, reversed, transposed, broadcast, swapped or misaligned."""
    shape = rng.choice([1, 2, 3, 7, 40], rng.integers(1, 5))
    shape[rng.integers(len(shape))] = rng.choice([5, 600, 1100]) if len(shape) < 3 else 9
    dtype = np.dtype(dtype).newbyteorder(rng.choice(["=", "=", "S"]))
    x = np.ndarray(shape, dtype, np.empty(shape.prod() * dtype.itemsize + 1, "u1"), rng.integers(2))
    x[...] = rng.integers(0, 100, shape)
    x = x[tuple(slice(rng.integers(2), None, rng.choice([1, 1, 2, -1])) for _ in shape)]
    x = x.transpose(rng.permutation(x.ndim)) if rng.random() < 0.5 else x
    return np.broadcast_to(x, [3 if size == 1 and rng.random() < 0.5 else size for size in x.shape])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_any_layout_is_read_beside_any_other(rng, dtype):
    for _ in range(300):
        x = any_view(rng, dtype)
        leading = np.empty((2, *x.shape), dtype, order=rng.choice(["C", "F"]))[rng.integers(2) :]
        found = fusion.specialize(HOST, SAME, x, leading, dtype=dtype)(x, leading)
        np.testing.assert_array_equal(found, np.broadcast_to(x, leading.shape))


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    if request.param == "bfloat16":
        pytest.importorskip("ml_dtypes")
    return np.dtype(request.param)


def assert_same_bits(found, expected):
    with np.errstate(invalid="ignore"):
        known, bits = ~np.isnan(expected), f"u{expected.itemsize}"
        np.testing.assert_array_equal(~np.isnan(found), known)
    np.testing.assert_array_equal(found[known].view(bits), expected[known].view(bits))


def test_every_half_widens_exactly(half):
    x = np.arange(2**16, dtype="u2").view(half)
    assert_same_bits(fusion.specialize(HOST, SAME, x, dtype="float32")(x), x.astype("float32"))


def test_halves_round_to_the_nearest_even(half):
    ties = np.arange(2**20, dtype="u4") << 12
    x = np.concatenate([ties - 1, ties, ties + 1]).view("float32")
    with np.errstate(all="ignore"):
        expected = x.astype(half)
    assert_same_bits(fusion.specialize(HOST, SAME, x, dtype=half.name)(x), expected)


def test_what_follows_from_numbers_alone_reaches_every_element():
    def formula(xp, x, a, b):
        return xp.where(xp.log1p(a) > b, xp.atan2(x, a * b), xp.sin(a)) + (xp.cbrt(b) > 1)

    x, a = np.linspace(-1, 1, 1300, dtype="float32"), np.array(3, ">f4")
    for b in np.float32([[0.5], [2]]):
        found = fusion.specialize(HOST, fusion.Formula(formula), x, a, b, dtype="float32")(x, a, b)
        np.testing.assert_array_equal(found, formula(np, x, a, b), strict=True)
