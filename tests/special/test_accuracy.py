"""The error bound, against mpmath, on each kind of path."""

from functools import cache

import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.special.truth import hard_points, worst

ORDERS = [0, 1, 2, 3, 8, 12, 15, 30, 31, 32, 33, 100, 171, 1000, 10**6]


@cache
def points(n, dtype):
    return hard_points(np.random.default_rng(n), n, dtype, 6)


def all_orders(dtype):
    x = [points(n, dtype) for n in ORDERS]
    return np.repeat(np.int32(ORDERS), [*map(len, x)]), np.concatenate(x)


def assert_within_bound(n, x, result):
    assert result.dtype == x.dtype
    share, order, at = worst(n, x, result)
    assert share <= 1, f"polygamma({order}, {at!r}) is off by {share:.3g} times its bound"


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("numpy", "float16"),
        ("numpy", "float32"),
        ("numpy", "float64"),
        ("numpy", "longdouble"),
        ("strict", "float64"),
        ("strict-32", "float32"),
    ],
)
def test_one_order(name, dtype, n):
    backend, x = BACKENDS[name].require(), points(n, dtype)
    assert_within_bound(n, x, backend.get(xops.polygamma(n, backend.put(x))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_array_of_orders(backend, dtype):
    n, x = all_orders(dtype)
    assert_within_bound(n, x, backend.get(xops.polygamma(backend.put(n), backend.put(x))))


@pytest.mark.parametrize(("highest", "dtype"), [(3, "float64"), (8, "float32"), (31, "float64")])
def test_an_array_of_low_orders_has_the_bits_that_it_has_among_high_ones(highest, dtype):
    n, x = all_orders(dtype)
    is_low = n <= highest
    result = xops.polygamma(n[is_low], x[is_low])
    np.testing.assert_array_equal(result, xops.polygamma(n, x)[is_low], strict=True)


def test_an_array_of_orders_in_longdouble():
    n, x = all_orders("longdouble")
    assert_within_bound(n, x, xops.polygamma(n.astype("longdouble"), x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cuda_kernels(gpu, dtype):
    for n in 0, 1, 8, 100:
        x = points(n, dtype)
        assert_within_bound(n, x, gpu.get(xops.polygamma(n, gpu.put(x))))
    n, x = all_orders(dtype)
    assert_within_bound(n, x, gpu.get(xops.polygamma(gpu.put(n), gpu.put(x))))


@pytest.mark.parametrize("n", [0, 8, 100])
def test_under_jit_which_reorders_sums_and_flushes_subnormals(n, jax):
    x = points(n, "float32")
    assert_within_bound(n, x, np.asarray(jax.jit(lambda x: xops.polygamma(n, x))(x)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "longdouble"])
def test_the_floats_next_to_the_root_of_digamma(dtype):
    root = np.longdouble("1.461632144968362341262659").astype(dtype)
    x = root + np.arange(-3, 4, dtype=dtype) * np.finfo(dtype).eps
    assert_within_bound(0, x, xops.digamma(x))


@pytest.mark.parametrize(
    ("n", "x", "expected"),
    [
        (180, 70, -2.3714257205601154e-05),
        (100, 5000, -1.1949206626300593e-214),
        (1, -30.25, 19.706691341963047),
        (2, -1000000.5, -9.9999800000275e-13),
        (0, -800 + 2**-30, -1073741817.3147634),
    ],
)
def test_values_that_other_libraries_miss(backend, n, x, expected):
    result = backend.get(xops.polygamma(n, backend.put([x], "float64")))
    np.testing.assert_allclose(result, [expected], rtol=(8 + 2 * n) * 2.0**-52)


def test_the_manuals_picture_can_be_drawn(tmp_path):
    from tests.special.draw_errors import draw

    draw(tmp_path / "errors.png", orders=[0, 200], cells=2, samples=1)
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
