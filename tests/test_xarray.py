"""Labels are never dropped. xarray's own results are the truth."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special

import xops
from tests.backends import BACKENDS
from xops import ArraySpec, DTypeError, ShapeError


@pytest.fixture(autouse=True)
def plain_xarray():
    """xarray would otherwise spend many seconds compiling numbagg's kernels, if it is installed."""
    with xr.set_options(use_numbagg=False):
        yield


@pytest.fixture
def cube(rng):
    values = rng.uniform(1, 9, (24, 3, 4))
    values[rng.random(values.shape) < 0.1] = np.nan
    coords = {
        "time": pd.date_range("2001-01-20", periods=24),
        "y": ("y", [30, 20, 10], {"units": "m"}),
        "area": (("y", "x"), rng.random((3, 4))),
        "weekday": ("time", np.arange(24) % 7),
    }
    return xr.DataArray(values, coords, ("time", "y", "x"), "heat", {"units": "K"})


@pytest.fixture(params=["eager", "lazy"])
def held(request):
    """Gives an object as it is, or chunked in time."""
    return lambda x: x.chunk(time=7) if request.param == "lazy" else x


def checked(function, *args, **kwargs):
    """A call's result, once it has proved as lazy as its input and equal to `infer`."""
    with BACKENDS["dask"].computing_nothing():
        result = function(*args, **kwargs)
        inferred = xops.infer(function, *args, **kwargs)
    assert bool(result.chunksizes) == any(getattr(one, "chunksizes", None) for one in args) or (
        not result.dims
    )
    if isinstance(result, xr.Dataset):
        assert inferred == {key: ArraySpec(one.shape, one.dtype) for key, one in result.items()}
    else:
        assert inferred == ArraySpec(result.shape, result.dtype)
    return result.compute()


def assert_same(found, expected):
    """Identical in kind, names, coordinates and attributes, and in values up to rounding."""
    xr.testing.assert_allclose(found, expected, rtol=1e-12)
    xr.testing.assert_identical(xr.zeros_like(found), xr.zeros_like(expected))


@pytest.mark.parametrize("q", [0.95, [0.1, 0.5]])
@pytest.mark.parametrize("axis", ["time", ("x", "time"), ["y"], None, ...])
def test_quantile_equals_xarrays(cube, held, q, axis):
    assert_same(checked(xops.nanquantile, held(cube), q, axis), cube.quantile(q, axis))


def test_percentile_has_its_own_coordinate(cube):
    expected = cube.quantile([0.25, 0.5], "x", skipna=False).rename(quantile="percentile")
    expected["percentile"] = [25.0, 50.0]
    assert_same(checked(xops.percentile, cube, [25, 50], -1), expected)


@pytest.mark.parametrize("keepdims", [False, True])
def test_median_equals_xarrays(cube, held, keepdims):
    cube = cube.assign_coords(height=2)
    found = checked(xops.nanmedian, held(cube), "time", keepdims=keepdims)
    assert_same(found, cube.median("time", keepdims=keepdims))


def test_scalar_coordinates_and_stacked_indexes_are_kept(cube):
    found = xops.nanquantile(cube.assign_coords(height=2).stack(cell=("y", "x")), 0.5, "time")
    assert found.height == 2
    assert found.sel(y=20, x=1) == cube.sel(y=20, x=1).median()


def test_a_labeled_q_brings_its_dimension(cube):
    q = xr.DataArray([0.1, 0.9], {"end": ["low", "high"]})
    found = checked(xops.nanquantile, cube, q, "time")
    assert_same(found.sel(end="high", drop=True).variable, cube.quantile(0.9, "time").variable)
    assert found["quantile"].sel(end="low") == 0.1


def test_dataset(cube, held):
    data = xr.Dataset({"a": cube, "b": cube.max("x").T, "land": ("x", list("abcd"))})
    data.attrs["title"] = "two"
    found = checked(xops.nanquantile, held(data), [0.2, 0.7], "time")
    xr.testing.assert_allclose(found, data.quantile([0.2, 0.7], "time"))
    assert (found.attrs, found.b.attrs) == (data.attrs, cube.attrs)


def test_variable_in_variable_out(cube):
    assert_same(checked(xops.nanmedian, cube.variable, "y"), cube.variable.median("y"))
    assert_same(checked(xops.digamma, cube.variable), special.digamma(cube.variable))


def test_a_mask_aligns_by_name_and_label(cube, held, rng):
    coords = {"y": [0, 10, 20, 30], "time": cube.time.data}
    mask = xr.DataArray(rng.random((4, 24)) < 0.7, coords)
    expected = cube.where(mask.sel(y=cube.y)).median("time")
    assert_same(checked(xops.nanmedian, held(cube), "time", where=held(mask)), expected)
    plain = mask.sel(y=cube.y).T.data[..., None]
    assert_same(checked(xops.nanmedian, held(cube), "time", where=plain), expected)


def test_weights_align_by_name(cube):
    cube, weights = cube.fillna(0), cube.area.T
    found = checked(xops.quantile, cube, 0.4, ("y", "x"), method="inverted_cdf", weights=weights)
    rows, flat = cube.data.reshape(len(cube), -1), cube.area.data.ravel()
    expected = np.quantile(rows, 0.4, 1, method="inverted_cdf", weights=flat)
    np.testing.assert_array_equal(found, expected)


def test_inside_reduce_groupby_and_rolling(cube, held):
    x = held(cube)
    months, window = x.groupby("time.month"), {"time": 5, "min_periods": 1}
    by_month = cube.groupby("time.month").quantile(0.9)
    with BACKENDS["dask"].computing_nothing():
        pairs = [
            (x.reduce(xops.nanmedian, "time"), cube.median("time")),
            (months.reduce(xops.nanquantile, q=0.9), by_month.drop_vars("quantile")),
            (months.map(xops.nanquantile, q=0.9, axis="time"), by_month),
            (x.resample(time="7D").reduce(xops.nanmedian), cube.resample(time="7D").median()),
            (x.rolling(**window).reduce(xops.nanmedian), cube.rolling(**window).median()),
        ]
    for found, expected in pairs:
        xr.testing.assert_allclose(found.compute(), expected)


def test_a_formula_broadcasts_by_name(cube, held):
    n = xr.DataArray([[1, 2, 3], [0, 4, 1]], {"order": ["a", "b"], "y": [10, 20, 30]})
    expected = xr.apply_ufunc(special.polygamma, n, cube, join="inner", keep_attrs="drop_conflicts")
    assert_same(checked(xops.polygamma, n, held(cube)), expected)
    trigamma = cube.copy(data=special.polygamma(1, cube.data))
    assert_same(checked(xops.polygamma, 1, held(cube)), trigamma)
    assert_same(checked(xops.polygamma, 1, held(cube.to_dataset())), trigamma.to_dataset())


def test_a_users_formula(cube):
    difference = xops.elementwise(lambda xp, a, b: a - b)
    first = cube.isel(time=0, drop=True).T
    assert_same(checked(difference, cube, first), cube - first)


def test_guards_hand_back_what_came(cube, held, capsys):
    x = held(cube.to_dataset().assign(land=("x", list("abcd"))))
    for one in x, x.heat:
        result = xops.print_variable(xops.check_numerics(one, allow_nan=True), "in")
        assert x.chunksizes or result is one
        xr.testing.assert_identical(result.compute(), one.compute())
    out = capsys.readouterr().out
    assert all(text in out for text in ("in [heat]: float64", "in [land]: <U1", "in: float64"))
    with pytest.raises(xops.NumericsError, match=r"^check_numerics: in \[heat\]: \d+ NaN"):
        xops.check_numerics(x, "in").compute()


def test_a_categorical_variable_passes_by(cube, held):
    x = held(cube.to_dataset()).assign(zone=("y", pd.Categorical(list("aab"))))
    assert xops.check_numerics(x, allow_nan=True).zone.identical(x.zone)
    assert xops.infer("median", x, "time")["zone"] == ArraySpec((3,), object)


def test_unknown_chunk_sizes(cube):
    lazy = cube.chunk().data.ravel()
    found = xops.digamma(xr.DataArray(lazy[lazy > 5], dims="cell"))
    np.testing.assert_allclose(found.data.compute(), special.digamma(cube.data[cube.data > 5]))


def test_the_coordinates_of_q_replace_none_of_x(cube):
    q = xr.DataArray([0.1, 0.9], {"level": ["low", "high"], "y": 0, "x": 0}, "level")
    found = xops.nanquantile(cube, q, "time")
    assert found.y.identical(cube.y)
    assert set(found.coords) == {"y", "area", "level", "quantile"}


def test_infer_leaves_a_file_unread(cube, tmp_path):
    cube.to_zarr(tmp_path, consolidated=False)
    stored = xr.open_zarr(tmp_path, chunks=None, consolidated=False).heat
    for chunk in (tmp_path / "heat/c").rglob("0"):
        if chunk.is_file():
            chunk.write_bytes(b"unreadable")
    assert xops.infer("median", stored, "time") == ArraySpec((3, 4), "float64")


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda x: xops.median(x, "day"), ShapeError, r"^median: axis 'day' is not a dimension"),
        (lambda x: xops.median(x, ("time", 0)), ShapeError, "twice"),
        (lambda x: xops.median(x, 3), ShapeError, "axis 3 is out of range"),
        (lambda x: xops.median(x.to_dataset(), 0), ShapeError, "axis 0 is not a dimension"),
        (lambda x: xops.median(x.to_dataset() * 1j), DTypeError, "variable 'heat': x has dtype"),
        (lambda x: xops.median(x, where=x[:5] > 0), ShapeError, "lacks 19 of x's labels along"),
        (lambda x: xops.median(x, where=x[..., :1] > 0), ShapeError, "x and where do not align"),
        (lambda x: xops.median(x, where=x[[0, 0, 1]] > 0), ShapeError, "duplicate values"),
        (lambda x: xops.median(x[0], where=x > 0), ShapeError, "where has dimensions"),
        (lambda x: xops.median(x, where=x.to_dataset() > 0), DTypeError, "where is a Dataset"),
        (lambda x: xops.median(x.data, where=x > 0), DTypeError, r"pass where\.data"),
        (lambda x: xops.median(x.groupby("weekday")), DTypeError, "its reduce or map"),
        (lambda x: xops.quantile(x, xr.DataArray([0.5]).chunk()), DTypeError, "q is a dask array"),
        (lambda x: xops.quantile(x, xr.Dataset({"a": 0.5})), DTypeError, "q is a Dataset"),
        (lambda x: xops.quantile(x, [[0.5]]), ShapeError, "q has 2 dimensions"),
        (lambda x: xops.quantile(x.rename(x="quantile"), 0.5, "y"), ShapeError, "rename it"),
        (lambda x: xops.polygamma(np.ones((2, 1, 1, 1)), x), ShapeError, "labels cover only"),
        (lambda x: xops.polygamma(xr.Dataset({"n": 1}), x.to_dataset()), ShapeError, "x lacks it"),
        (lambda x: xops.dynamic_partition(x, [0] * 24, 1), DTypeError, r"\.data"),
        (lambda x: xops.dynamic_stitch([np.arange(24)], [x]), DTypeError, r"\.data"),
    ],
)
def test_bad_calls(cube, call, error, match):
    with pytest.raises(error, match=match):
        call(cube)


@pytest.mark.parametrize("call", [xops.digamma, lambda x: xops.quantile(x, [0.1, 0.9], "time")])
def test_a_result_shares_no_labels_with_its_source(cube, call):
    before, result = cube.copy(deep=True), call(cube)
    result.attrs["units"] = result["y"].attrs["units"] = "changed"
    result.coords["y"] = [1, 2, 3]
    del result.coords["area"]
    xr.testing.assert_identical(cube, before)
    xr.testing.assert_identical(call(cube).sel(y=20), call(cube.sel(y=20)))


def test_the_labels_of_two_arguments_are_merged(cube):
    add = xops.elementwise(lambda xp, a, b: a + b)
    others = [
        cube * 2,
        cube.assign_coords(height=2.0),
        cube.assign_coords(area=cube.area + 1),
        cube.drop_vars("area").assign_attrs(units="C", source="model"),
        cube.drop_vars(list(cube.coords)),
    ]
    for other in others:
        for pair in (cube, other), (other, cube):
            expected = xr.apply_ufunc(np.add, *pair, keep_attrs="drop_conflicts")
            xr.testing.assert_identical(add(*pair), expected)
