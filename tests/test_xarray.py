"""Labels are never dropped. xarray's own results are the truth."""

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from scipy import special

import xops
from tests.backends import BACKENDS, import_netcdf4
from tests.contract.advice import follow_advice
from xops import ArraySpec, DTypeError, ShapeError
from xops._core.labeled import compat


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
def chunked(request):
    """A function that leaves an object as it is, then one that chunks it in time."""
    return lambda x: x.chunk(time=7) if request.param == "lazy" else x


def call_and_compute(function, *args, **kwargs):
    """Return a call's result, and assert that it is as lazy as its input and fits `infer`."""
    with BACKENDS["dask"].computing_nothing():
        result = function(*args, **kwargs)
        inferred = xops.infer(function, *args, **kwargs)
    assert bool(result.chunksizes) == any(getattr(arg, "chunksizes", None) for arg in args) or (
        not result.dims
    )
    if isinstance(result, xr.Dataset):
        assert inferred == {key: ArraySpec(var.shape, var.dtype) for key, var in result.items()}
    else:
        assert inferred == ArraySpec(result.shape, result.dtype)
    return result.compute()


def assert_same(result, expected):
    """Assert the same kind, names, coordinates and attributes, and values up to rounding."""
    xr.testing.assert_allclose(result, expected, rtol=1e-12)
    xr.testing.assert_identical(xr.zeros_like(result), xr.zeros_like(expected))


@pytest.mark.parametrize("q", [0.95, [0.1, 0.5]])
@pytest.mark.parametrize("axis", ["time", ("x", "time"), ["y"], None, ...])
def test_quantile_equals_xarrays(cube, chunked, q, axis):
    assert_same(call_and_compute(xops.nanquantile, chunked(cube), q, axis), cube.quantile(q, axis))


def test_percentile_has_its_own_coordinate(cube):
    expected = cube.quantile([0.25, 0.5], "x", skipna=False).rename(quantile="percentile")
    expected["percentile"] = [25.0, 50.0]
    assert_same(call_and_compute(xops.percentile, cube, [25, 50], -1), expected)


@pytest.mark.parametrize("keepdims", [False, True])
def test_median_equals_xarrays(cube, chunked, keepdims):
    cube = cube.assign_coords(height=2)
    result = call_and_compute(xops.nanmedian, chunked(cube), "time", keepdims=keepdims)
    assert_same(result, cube.median("time", keepdims=keepdims))


def test_scalar_coordinates_and_stacked_indexes_are_kept(cube):
    result = xops.nanquantile(cube.assign_coords(height=2).stack(cell=("y", "x")), 0.5, "time")
    assert result.height == 2
    assert result.sel(y=20, x=1) == cube.sel(y=20, x=1).median()


def test_a_labeled_q_brings_its_dimension(cube):
    q = xr.DataArray([0.1, 0.9], {"end": ["low", "high"]})
    result = call_and_compute(xops.nanquantile, cube, q, "time")
    assert_same(result.sel(end="high", drop=True).variable, cube.quantile(0.9, "time").variable)
    assert result["quantile"].sel(end="low") == 0.1


def test_dataset(cube, chunked):
    data = xr.Dataset({"a": cube, "b": cube.max("x").T, "land": ("x", list("abcd"))})
    data.attrs["title"] = "two"
    result = call_and_compute(xops.nanquantile, chunked(data), [0.2, 0.7], "time")
    xr.testing.assert_allclose(result, data.quantile([0.2, 0.7], "time"))
    assert (result.attrs, result.b.attrs) == (data.attrs, cube.attrs)


def test_variable_in_variable_out(cube):
    assert_same(call_and_compute(xops.nanmedian, cube.variable, "y"), cube.variable.median("y"))
    assert_same(call_and_compute(xops.digamma, cube.variable), special.digamma(cube.variable))


def test_a_mask_aligns_by_name_and_label(cube, chunked, rng):
    coords = {"y": [0, 10, 20, 30], "time": cube.time.data}
    mask = xr.DataArray(rng.random((4, 24)) < 0.7, coords)
    expected = cube.where(mask.sel(y=cube.y)).median("time")
    assert_same(
        call_and_compute(xops.nanmedian, chunked(cube), "time", where=chunked(mask)), expected
    )
    plain = mask.sel(y=cube.y).T.data[..., None]
    assert_same(call_and_compute(xops.nanmedian, chunked(cube), "time", where=plain), expected)


def test_weights_align_by_name(cube):
    cube, weights = cube.fillna(0), cube.area.T
    result = call_and_compute(
        xops.quantile, cube, 0.4, ("y", "x"), method="inverted_cdf", weights=weights
    )
    rows, flat = cube.data.reshape(len(cube), -1), cube.area.data.ravel()
    expected = np.quantile(rows, 0.4, 1, method="inverted_cdf", weights=flat)
    np.testing.assert_array_equal(result, expected)


def test_inside_reduce_groupby_and_rolling(cube, chunked):
    x = chunked(cube)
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
    for result, expected in pairs:
        xr.testing.assert_allclose(result.compute(), expected)


def test_a_formula_broadcasts_by_name(cube, chunked):
    n = xr.DataArray([[1, 2, 3], [0, 4, 1]], {"order": ["a", "b"], "y": [10, 20, 30]})
    expected = xr.apply_ufunc(special.polygamma, n, cube, join="inner", keep_attrs="drop_conflicts")
    assert_same(call_and_compute(xops.polygamma, n, chunked(cube)), expected)
    trigamma = cube.copy(data=special.polygamma(1, cube.data))
    assert_same(call_and_compute(xops.polygamma, 1, chunked(cube)), trigamma)
    assert_same(
        call_and_compute(xops.polygamma, 1, chunked(cube.to_dataset())), trigamma.to_dataset()
    )


def test_a_users_formula(cube):
    difference = xops.elementwise(lambda xp, a, b: a - b)
    first = cube.isel(time=0, drop=True).T
    assert_same(call_and_compute(difference, cube, first), cube - first)


def test_guards_hand_back_what_came(cube, chunked, capsys):
    x = chunked(cube.to_dataset().assign(land=("x", list("abcd"))))
    for given in x, x.heat:
        result = xops.print_variable(xops.check_numerics(given, allow_nan=True), "in")
        assert x.chunksizes or result is given
        xr.testing.assert_identical(result.compute(), given.compute())
    out = capsys.readouterr().out
    assert all(text in out for text in ("in [heat]: float64", "in [land]: <U1", "in: float64"))
    with pytest.raises(xops.NumericsError, match=r"^check_numerics: in \[heat\]: \d+ NaN"):
        xops.check_numerics(x, "in").compute()


def test_a_categorical_variable_passes_by(cube, chunked):
    x = chunked(cube.to_dataset()).assign(zone=("y", pd.Categorical(list("aab"))))
    assert xops.check_numerics(x, allow_nan=True).zone.identical(x.zone)
    assert xops.infer("median", x, "time")["zone"] == ArraySpec((3,), object)


def test_unknown_chunk_sizes(cube):
    lazy = cube.chunk().data.ravel()
    result = xops.digamma(xr.DataArray(lazy[lazy > 5], dims="cell"))
    np.testing.assert_allclose(result.data.compute(), special.digamma(cube.data[cube.data > 5]))


def test_the_coordinates_of_q_replace_none_of_x(cube):
    q = xr.DataArray([0.1, 0.9], {"level": ["low", "high"], "y": 0, "x": 0}, "level")
    result = xops.nanquantile(cube, q, "time")
    assert result.y.identical(cube.y)
    assert set(result.coords) == {"y", "area", "level", "quantile"}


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


@pytest.mark.parametrize("chunks", [None, {"time": 5}])
def test_a_dataset_from_a_file_drops_text_and_objects_along_a_reduced_dimension(tmp_path, chunks):
    import_netcdf4()
    edges = xr.date_range("2001-01-01", periods=13, freq="MS", calendar="noleap", use_cftime=True)
    written = xr.Dataset(
        {
            "heat": (("time", "y"), np.arange(24.0).reshape(12, 2)),
            "time_bounds": (("time", "edge"), np.stack([edges[:-1], edges[1:]], axis=1)),
            "source": ("time", list("abcdefghijkl")),
            "station": ("y", ["north", "south"]),
            "crs": 0,
        },
        {"time": edges[:-1]},
    )
    written.to_netcdf(tmp_path / "x.nc")
    with xr.open_dataset(tmp_path / "x.nc", chunks=chunks) as data:
        assert xops.infer("median", data, "time").keys() == {"heat", "station", "crs"}
        result = xops.median(xops.check_numerics(data), "time").compute()
    xr.testing.assert_equal(result, written.drop_vars(["time_bounds", "source"]).median("time"))


def test_variables_with_dtypes_of_pandas():
    times = pd.date_range("2020-01-01", periods=3, tz="Europe/Paris")
    columns = {"count": pd.array([1, None, 4]), "zone": pd.Categorical([*"aab"]), "seen": times}
    data = xr.Dataset({name: ("time", column) for name, column in columns.items()})
    xr.testing.assert_identical(xops.nanmedian(data, "time"), xr.Dataset({"count": 2.5}))
    assert xops.check_numerics(data, allow_nan=True) is data
    assert follow_advice(xops.median, {"x": data.seen})[0] == np.datetime64("2020-01-01T23")
    x, where = xr.DataArray(np.eye(3), dims=("y", "time")), ("time", pd.array([True, True, False]))
    assert xops.median(x, "time", where=xr.Variable(*where)).data.tolist() == [0.5, 0.5, 0]


def test_the_advice_for_a_weighted_array_works(cube):
    x = cube.weighted(xr.DataArray([0, 1, 0], {"y": cube.y}))
    with pytest.raises(DTypeError, match="For weighted quantiles call") as caught:
        xops.median(x, "y")
    call = str(caught.value).partition(" call ")[2]
    result = eval(call, {"xops": xops, "x": x, "q": 0.5, "axis": "y"})
    np.testing.assert_array_equal(result, cube.sel(y=20))


def test_a_quantity_in_a_dataset_passes_by_or_stays_lazy(cube):
    units = pint.UnitRegistry()
    heat = cube.copy(data=units.Quantity(cube.chunk(time=7).data, "K"))
    data = xr.Dataset({"heat": heat, "width": ("x", units.Quantity(np.arange(4.0), "m"))})
    with BACKENDS["dask"].computing_nothing():
        result = xops.nanmedian(xops.check_numerics(data, allow_nan=True), "time")
        with pytest.raises(xops.DTypeError, match="has the unit"):
            xops.infer("digamma", heat)
        guarded = xops.check_numerics(heat)
    assert (result.heat.data.units, result.width.data.units) == (units.K, units.m)
    np.testing.assert_allclose(result.heat.data.magnitude.compute(), cube.median("time"))
    with pytest.raises(xops.NumericsError):
        guarded.compute()


def test_the_public_interfaces_of_xarray_give_the_same(cube, monkeypatch):
    expected = xops.nanquantile(cube, [0.1, 0.9], "time")
    monkeypatch.setattr(compat, "_HAS_FASTPATH", False)
    xr.testing.assert_identical(xops.nanquantile(cube, [0.1, 0.9], "time"), expected)
    monkeypatch.delattr(xr.Variable, "_in_memory")
    assert xops.infer("median", cube, "time") == ArraySpec((3, 4), "float64")
