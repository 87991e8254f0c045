"""Each kind of value, and of missing value."""

import tracemalloc
from fractions import Fraction
from math import floor

import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.percentile.truth import METHODS, PICKING
from xops._backends import tuning
from xops._ops.quantile.ranks import Quantiles

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(params=["numpy", "dask"])
def host(request):
    """The backends that hold dates and masks."""
    return BACKENDS[request.param].require()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "g", "M8[D]", "m8[ns]"])
def test_result_dtype(dtype, method):
    x = np.ones(3, dtype)
    keeps = method in PICKING or x.dtype.kind in "fmM"
    result = xops.percentile(x, 50, method=method)
    assert result.dtype == (x.dtype if keeps else np.float64)
    assert result == x[0]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_their_limits(backend, dtype):
    info = np.iinfo(dtype)
    x = backend.put([info.max, 1, info.min, info.max - 1, 2], dtype)
    where = np.array([True, False, True, True, False])
    picked = backend.get(xops.percentile(x, [0, 50, 100], where=where, method="nearest"))
    assert picked.dtype == dtype
    assert picked.tolist() == [info.min, info.max - 1, info.max]
    between = backend.get(xops.percentile(x, 25, where=where))
    assert (
        abs(float(between) - (info.min + info.max - 1) / 2)
        <= info.max * np.finfo(between.dtype).eps
    )


def test_longdouble_keeps_its_precision_and_range(host):
    eps, top = np.finfo(np.longdouble).eps, np.finfo(np.longdouble).max
    x = host.put([[1, 1 + 4 * eps], [-top, top], [top, top]])
    expected = np.array([1 + 2 * eps, 0, top])
    np.testing.assert_array_equal(host.get(xops.median(x, 1)), expected, strict=True)


def test_bfloat16_in_numpy():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = np.array([[4, np.nan, 1], [-3e38, 3e38, np.nan], [np.nan] * 3], bfloat16)
    found = xops.nanmedian(x, 1, fill_value=-1)
    assert (found.dtype, found.tolist()) == (bfloat16, [2.5, 0, -1])


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]", "M8[D]"])
def test_times_interpolate_to_the_nearest_tick(host, dtype, rng):
    ticks = np.sort(rng.integers(1 - 2**63, 2**63, (2, 50)) >> rng.integers(0, 63, 50), axis=0)
    ticks[:, 0] = 1 - 2**63, 2**63 - 1
    q = [0, 0.1, 0.5, 0.999, 1]
    found = host.get(xops.quantile(host.put(ticks.astype(dtype)), q, 0))
    assert found.dtype == dtype
    expected = [
        [
            floor(low + Fraction(share) * (high - low) + Fraction(1, 2))
            for low, high in ticks.T.tolist()
        ]
        for share in q
    ]
    assert found.astype("int64").tolist() == expected


def test_nat_is_nan(host):
    x = host.put([["2020-01-01", "NaT", "2020-01-05"], ["NaT"] * 3], "M8[D]")

    def days(function, **options):
        return host.get(function(x, 1, **options)).astype(str).tolist()

    assert days(xops.median) == ["NaT", "NaT"]
    assert days(xops.nanmedian) == ["2020-01-03", "NaT"]
    assert days(xops.nanmedian, fill_value="1999-12-31") == ["2020-01-03", "1999-12-31"]
    assert days(xops.median, where=[True, False, True]) == ["2020-01-03", "NaT"]


def masked(host, values, mask):
    array = np.ma.array(values, mask=mask)
    return pytest.importorskip("dask.array").from_array(array, 2) if host.lazy else array


@pytest.mark.parametrize("method", ["linear", "lower"])
def test_masked_values_are_left_out_and_empty_lanes_masked(host, method):
    stored = np.array([[4, 6, -999, -999, -999], [-999] * 5])
    found = host.get(xops.quantile(masked(host, stored, stored < 0), [0.5], 1, method=method))
    assert found.tolist() == [[5 if method == "linear" else 4, None]]


def test_a_mask_joins_where_and_nan(host):
    x = masked(host, [[1, np.nan, 3, 9], [1, 2, np.nan, 9]], [[0, 1, 0, 0], [0] * 4])
    where = [True, True, True, False]
    assert host.get(xops.nanmedian(x, 1, where=where)).tolist() == [2, 1.5]
    np.testing.assert_array_equal(host.get(xops.median(x, 1, where=where)).filled(-1), [2, np.nan])


def test_masks_of_where_and_weights_leave_values_out(host):
    x = host.put([1.0, 2.0, 3.0])
    assert host.get(xops.median(x, where=masked(host, [True] * 3, [0, 0, 1]))) == 1.5
    weights = masked(host, [1, 1, -999], [0, 0, 1])
    assert host.get(xops.quantile(x, 1, weights=weights, method="inverted_cdf")) == 2


@pytest.mark.parametrize(("dtype", "fill_value"), [("float16", None), ("M8[D]", None), ("int8", 7)])
def test_a_masked_result_is_filled_as_a_plain_one_is(host, dtype, fill_value):
    x, where = np.ones((2, 4), dtype), np.array([True, False, True, False])
    options = {"axis": 0, "method": "lower", "fill_value": fill_value}
    with np.errstate(over="ignore"):  # NumPy's default fill value does not fit float16
        hidden = masked(host, x, np.tile(~where, (2, 1)))
    found = host.get(xops.quantile(hidden, 1, **options))
    np.testing.assert_array_equal(found.filled(), xops.quantile(x, 1, where=where, **options))


def test_masked_results_follow_numpy():
    assert xops.median(np.ma.masked_all(3)) is np.ma.masked
    assert type(xops.median(np.ma.array([1.0, 2.0]))) is np.float64
    assert xops.quantile(np.ma.zeros((2, 0), int), 1, 1, method="lower").tolist() == [None, None]
    found = xops.median(np.ma.masked_all((2, 2)), 0)
    found[0] = 1
    assert found.tolist() == [1, None]


def test_q_may_be_any_eager_array(backend):
    x, q = backend.put([0, 4], "float32"), backend.put([0.25, 0.5], "float32")
    if backend.lazy:
        with pytest.raises(xops.DTypeError, match="known at the call"):
            xops.quantile(x, q)
    else:
        assert backend.get(xops.quantile(x, q)).tolist() == [1, 2]


def test_q_is_read_at_every_call():
    q = np.array([0.0])
    assert xops.quantile([1, 2], q) == 1
    q[0] = 1
    assert xops.quantile([1, 2], q) == 2


def test_only_infer_takes_a_spec_for_q():
    x, q = xops.ArraySpec((None, 3), "int8"), xops.ArraySpec((5,), "float32")
    assert xops.infer("quantile", x, q, 1) == xops.ArraySpec((5, None), "float64")
    with pytest.raises(xops.DTypeError, match="q is an ArraySpec"):
        xops.quantile([1], q)


@pytest.mark.parametrize("dtype", ["M8[D]", "m8[ns]"])
@pytest.mark.parametrize("length", [10, 2000, 20_000])
def test_times_that_are_left_out_are_no_neighbors(host, dtype, length):
    x = np.full(length, "NaT", dtype)
    x[[3, 7]] = np.array([30, 10]).view(dtype)
    assert host.get(xops.nanmedian(host.put(x))) == np.array(20).view(dtype)


@pytest.mark.parametrize("shape", [(2, 4), (20_000, 4), (2, 40_000), (1, 2**22)])
def test_any_byte_but_zero_is_true(shape):
    x = np.resize(np.uint8([255, 0, 1, 128]), shape).view(bool)
    assert (xops.quantile(x, [0, 0.5, 1], 1).T == [0, 1, 1]).all()


@tuning.force(dask_select="radix")
def test_any_byte_but_zero_is_true_on_dask():
    dask = BACKENDS["dask"].require()
    x = dask.put(np.resize(np.uint8([0, 2, 255]), 300).view(bool))
    assert dask.get(xops.quantile(x, [0, 0.2, 0.5, 1])).tolist() == [0, 0, 1, 1]


def test_the_ranks_of_many_q_are_not_kept(rng):
    tracemalloc.start()
    for _ in range(20):
        Quantiles(tuple(rng.random(10_000).tolist()), "linear")(np.array([100]))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2e6
