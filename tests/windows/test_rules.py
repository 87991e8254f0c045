"""What the functions give, beside pandas, SciPy and exact fractions."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

import xops
from tests.percentile.truth import METHODS, exact_quantile
from tests.windows.truth import MODES, rolling_lower


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint"])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("window", "min_count"), [(1, None), (4, None), (7, 3), (600, 1)])
def test_like_pandas(window, min_count, center, method, rng):
    x = rng.standard_normal((450, 2))
    x[rng.random(x.shape) < 0.1] = np.nan
    expected = pd.DataFrame(x).rolling(window, min_count, center).quantile(0.25, method)
    options = {"method": method, "center": center, "min_count": min_count}
    result = xops.rolling_quantile(x, 0.25, window, 0, **options)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-15)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((9, 12), 3), ((9, 12), (4, 1)), ((5, 6, 7), (2, 3, 4)), ((3, 4), (8, 11)), ((1, 5), 3)],
)
def test_like_scipy(shape, size, mode, backend, rng):
    x = rng.integers(-99, 99, shape, "int16")
    if backend.name == "jax" and size != (8, 11):
        pytest.skip("JAX compiles each step for each shape")
    result = backend.get(xops.median_filter(backend.put(x), size, mode=mode))
    np.testing.assert_array_equal(result, ndimage.median_filter(x, size, mode=mode), strict=True)


@pytest.mark.parametrize("axes", [(0, 1), (2, 0)])
def test_sizes_follow_the_order_of_the_axes(axes, rng):
    x = rng.integers(0, 255, (6, 7, 3), "uint8")
    size = np.ones(3, int)
    size[[*axes]] = 2, 5
    result = xops.median_filter(x, (2, 5), axes=axes)
    np.testing.assert_array_equal(result, ndimage.median_filter(x, size))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("window", "min_count"), [(5, 1), (5, 5), (6, 6)])
@pytest.mark.parametrize("eighths", [(0, 4, 8), (1, 3, 7)])
def test_exact_fractions(eighths, window, min_count, method, rng):
    x = rng.integers(-1000, 1000, 20).tolist()
    qs = [Fraction(eighth, 8) for eighth in eighths]
    result = xops.rolling_quantile(
        x, np.float64(qs), window, method=method, min_count=min_count, fill_value=0
    )
    spans = [x[max(stop - window, 0) : stop] for stop in range(1, len(x) + 1)]
    expected = [[exact_quantile(s, q, method) * (len(s) >= min_count) for s in spans] for q in qs]
    np.testing.assert_allclose(result, np.float64(expected), rtol=0, atol=1e-11)


def test_int64_stays_exact():
    x = 2**62 + np.array([3, 1, 2, 5, 4])
    assert xops.median_filter(x, 3).tolist() == (2**62 + np.array([3, 2, 2, 4, 4])).tolist()


def test_dates():
    days = np.array(["2024-01-01", "NaT", "2024-01-05", "2024-01-11"], "M8[D]")
    expected = np.array(["NaT", "NaT", "2024-01-03", "2024-01-08"], "M8[D]")
    np.testing.assert_array_equal(xops.rolling_median(days, 3, min_count=2), expected, strict=True)


def test_a_mask_leaves_values_out_and_marks_short_windows():
    x = np.ma.array([5, 1, 7, 3, 9], mask=[0, 0, 1, 0, 0])
    assert xops.rolling_quantile(x, 1, 2, method="lower").tolist() == [None, 5, None, None, 9]
    assert xops.median_filter(x, 3).tolist() == [5, 5, 3, 9, 9]


def test_a_single_number_with_a_masked_where():
    x, where = np.ma.MaskedArray(3.0, False), np.ma.MaskedArray(True, True)
    assert xops.rolling_quantile(x, [0.5], (), (), where=where).tolist() == [None]
    assert xops.quantile(x, [0.5], where=where).tolist() == [None]


def test_a_single_number(backend):
    assert backend.get(xops.median_filter(backend.put(3, "float32"), 5)) == 3


@pytest.mark.parametrize("size", [3, 250])
def test_a_device_holds_one_tile_at_a_time(size, monkeypatch, rng):
    strict = pytest.importorskip("array_api_strict")
    monkeypatch.setattr("xops._primitives.sliding.portable._TILE_VALUES", 2000)
    x = rng.random((3, 700))
    result = xops.rolling_quantile(strict.asarray(x), [0.25], size, method="lower", mode="wrap")
    expected = rolling_lower(x, [0.25], (1, size), mode="wrap")
    np.testing.assert_array_equal(np.from_dlpack(result), expected)


def test_xarray_names_and_labels(rng):
    x = xr.DataArray(rng.random((9, 4)), {"time": np.arange(9) * 10}, ("time", "site"), "rain")
    with xr.set_options(use_numbagg=False):  # which takes many seconds to compile
        expected = x.rolling(time=4, center=True).construct("w").quantile([0.25], "w")
    result = xops.rolling_quantile(x.chunk(time=2), [0.25], 4, "time", center=True, min_count=2)
    xr.testing.assert_allclose(result, expected)
    assert result.name == "rain"
    assert result.chunksizes["time"] == (2, 2, 2, 2, 1)


def test_each_variable_of_a_dataset_gets_the_sizes_of_its_own_dimensions(rng):
    image, profile = rng.random((6, 7)), rng.random(6)
    x = xr.Dataset({"image": (("x", "y"), image), "profile": ("x", profile), "gain": 2.0})
    result = xops.median_filter(x, (5, 3), axes=("y", "x"))
    np.testing.assert_array_equal(result.image, ndimage.median_filter(image, (3, 5)))
    np.testing.assert_array_equal(result.profile, ndimage.median_filter(profile, 3))
    assert result.gain == 2


def times_picked(x, window):
    """How much of all the medians each value of a series with no ties makes up."""
    shares = np.zeros(len(x))
    for start in range(len(x) - window + 1):
        order = start + np.argsort(x[start : start + window])
        np.add.at(shares, order[[(window - 1) // 2, window // 2]], 0.5)
    return shares


@pytest.mark.parametrize("window", [3, 4, 200])
def test_gradients_in_torch(window, torch, rng):
    x = torch.tensor(rng.permutation(230).astype(float), requires_grad=True)
    xops.rolling_median(x, window).nansum().backward()
    np.testing.assert_array_equal(x.grad, times_picked(x.detach().numpy(), window))


@pytest.mark.parametrize("window", [4, 200])
def test_gradients_in_jax_under_jit(window, jax, rng):
    x = rng.permutation(230).astype("float32")
    slope = jax.jit(jax.grad(lambda x: xops.rolling_median(x, window, fill_value=0).sum()))
    np.testing.assert_array_equal(slope(x), times_picked(x, window))


def test_vmap(torch, jax, rng):
    x = rng.random((2, 5, 6), "float32")
    expected = ndimage.median_filter(x, (1, 3, 3))
    in_torch = torch.vmap(lambda image: xops.median_filter(image, 3))(torch.from_numpy(x))
    np.testing.assert_array_equal(in_torch, expected)
    np.testing.assert_array_equal(
        jax.jit(jax.vmap(lambda a: xops.median_filter(a, 3)))(x), expected
    )
