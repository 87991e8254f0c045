"""Percentiles by labels, against xarray's `groupby`."""

import numpy as np
import pytest

import xops
from tests.percentile.test_groups import by_loop

xr = pytest.importorskip("xarray")
groupers = pytest.importorskip("xarray.groupers")
pytest.importorskip("cftime")


@pytest.fixture(autouse=True)
def plain_xarray():
    """Its accelerators take seconds to load."""
    with xr.set_options(use_flox=False, use_numbagg=False):
        yield


def record(calendar, days=500):
    """Days from July on, less one, with some NaN."""
    rng = np.random.default_rng(0)
    time = xr.date_range("2003-07-01", periods=days, calendar=calendar).delete(40)
    values = np.where(rng.random((2, days - 1, 3)) < 0.05, np.nan, rng.random((2, days - 1, 3)))
    zone = (("y", "x"), [["b", "a", "b"], ["c", "a", "b"]], {"about": "zones"})
    coords = {"time": time, "y": [10, 20], "zone": zone}
    return xr.DataArray(values, coords, ("y", "time", "x"), "tas", {"units": "K"})


@pytest.fixture(params=[False, True], ids=["eager", "chunked"])
def chunked(request):
    return lambda x: x.chunk(time=150) if request.param else x


def assert_same(result, expected):
    xr.testing.assert_allclose(result.compute(), expected.transpose(*result.dims))


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("by", ["time.month", "time.season", "MS", "bins"])
def test_against_groupby(by, calendar, chunked):
    x = record(calendar).drop_isel(time=range(100, 170))  # which leaves a month empty
    x = x.assign_coords(level=("time", np.linspace(0, 9, x.time.size)))
    named = {
        "MS": {"time": groupers.TimeResampler("MS")},
        "bins": {"level": groupers.BinGrouper([1, 2, 5])},
    }
    by = named.get(by, by)
    result = xops.nanmedian(chunked(x), "time", by=by)
    kept = x.isel(time=0, drop=True).coords  # which older versions of xarray lose
    assert_same(result, x.groupby(by).median("time").assign_coords(kept))
    assert (result.dims[::2], result.name, result.attrs) == (("y", "x"), "tas", {"units": "K"})
    assert xops.infer("nanmedian", x, "time", by=by).shape == result.shape


def test_seasons_that_overlap(chunked):
    x = record("standard")
    result = xops.nanmedian(chunked(x), 1, by={"time": groupers.SeasonGrouper(["DJFM", "MAMJ"])})
    for season, months in {"DJFM": [12, 1, 2, 3], "MAMJ": [3, 4, 5, 6]}.items():
        expected = x.sel(time=x.time.dt.month.isin(months)).median("time")
        assert_same(result.sel(season=season, drop=True), expected)


def test_thresholds_in_a_360_day_record(chunked):
    x = record("360_day", 760)
    result = xops.nanquantile(chunked(x), [0.1, 0.9], "time", by="time.dayofyear", window=5)
    assert result.dims == ("quantile", "y", "dayofyear", "x")
    assert result.dayofyear.values.tolist() == list(range(1, 361))
    windows = x.isel(y=0, x=0).rolling(time=5, center=True).construct("window")
    expected = windows.groupby("time.dayofyear").reduce(np.nanquantile, ..., q=0.9)
    np.testing.assert_allclose(result.sel(quantile=0.9)[0, :, 0], expected)


def test_those_thresholds_on_every_backend(backend):
    x = record("360_day", 400)[0, :, 0].astype("float32")
    day = x.time.dt.dayofyear.values.astype("int32") - 1
    result = xops.nanquantile(backend.put(x), [0.9], by=day, window=5)
    expected = by_loop(x.values, [0.9], 0, day, 360, window=5)
    np.testing.assert_allclose(backend.get(result), expected, rtol=1e-6)


def test_zones_by_name_and_as_labels_in_another_order(chunked):
    x = record("standard", 60)
    expected = x.stack(cell=("y", "x")).groupby("zone").median("cell")
    for by in "zone", ["zone"], x.zone.T.isel(y=[1, 0]):
        result = xops.nanmedian(chunked(x).assign_coords(zone=x.zone), ("x", "y"), by=by)
        assert (result.dims, result.zone.attrs) == (("zone", "time"), {"about": "zones"})
        assert_same(result, expected)


def test_a_missing_label_is_in_no_group_but_in_its_neighbors_windows():
    x = xr.DataArray([1, 2, 4, 8], dims="t")
    labels = xr.DataArray([np.nan, 7, np.nan, 9], dims="t")
    assert xops.quantile(x, 0, by=labels, method="lower").values.tolist() == [2, 8]
    pooled = xops.quantile(x, 0, by=labels, method="lower", window=3)
    assert (pooled.group.values.tolist(), pooled.values.tolist()) == ([7, 9], [1, 4])


def test_lazy_labels():
    x = xr.DataArray([1, 2, 4, 8], {"zone": ("t", [2, 0, 2, 2])}, "t").chunk(2)
    with pytest.raises(xops.DomainError, match=r"by is lazy.*num_groups.*UniqueGrouper"):
        xops.median(x, by="zone")
    np.testing.assert_array_equal(xops.median(x, by="zone", num_groups=3), [2, np.nan, 4])
    assert xops.median(x, by={"zone": groupers.UniqueGrouper(labels=[2])}).values.tolist() == [4]


def test_plain_ids_form_a_dimension_without_labels():
    result = xops.median(record("standard", 60), ("time", "x"), by=[[[0, 1, 1]]], keepdims=True)
    assert result.sizes == {"y": 2, "group": 2, "x": 1}


def test_a_dataset(chunked):
    x = record("noleap", 90)
    bounds = xr.DataArray(np.stack([x.time, x.time], 1), dims=("time", "bounds"))
    dataset = xr.Dataset({"tas": x, "time_bounds": bounds, "area": x.y * 2}).reset_coords("zone")
    monthly = xops.nanmedian(chunked(dataset), "time", by="time.month")
    assert set(monthly) == {"tas", "area", "zone"}
    assert_same(monthly.tas, x.drop_vars("zone").groupby("time.month").median())
    zonal = xops.nanmedian(dataset, ("y", "x"), by="zone")
    assert zonal.area.to_series().to_dict() == {"a": 30, "b": 20, "c": 40}


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"by": "day"}, xops.ShapeError, "by is 'day'"),
        ({"by": "time.moon"}, xops.ShapeError, "by is 'time.moon'"),
        ({"by": {"time": "MS"}}, xops.DTypeError, "Grouper"),
        ({"by": ["zone", "y"]}, xops.DTypeError, "must name one variable"),
        ({"by": "y"}, xops.ShapeError, "kept dimension"),
        ({"by": {"y": groupers.TimeResampler("MS")}}, xops.DomainError, "forms no groups"),
        ({"by": "time.month", "num_groups": 10**12}, xops.DomainError, "num_groups is 1000"),
    ],
)
def test_errors(options, error, match):
    with pytest.raises(error, match=match):
        xops.median(record("standard", 60), "time", **options)


@pytest.mark.parametrize("dtype", [">i2", ">f4", "float16"])
@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_labels_as_files_hold_them(shape, dtype):
    x = xr.DataArray(np.reshape([1.0, 2, 3, 8], shape))
    result = xops.median(x, by=x.copy(data=np.array([7, 5, 7, 5], dtype).reshape(shape)))
    assert result.to_series().to_dict() == {5: 5, 7: 2}


def test_labels_beside_a_plain_array_or_a_variable():
    labels = xr.DataArray([7, 5, 7], dims="time")
    with pytest.raises(xops.DTypeError, match=r"pass by\.data"):
        xops.median(np.ones(3), by=labels)
    assert xops.median(xr.Variable("time", [1, 9, 3]), by=labels).values.tolist() == [9, 2]


def test_a_list_of_one_name():
    x = xr.DataArray([1, 9, 3], {"a": ("time", [7, 5, 7])}, "time")
    assert xops.median(x, by=["a"]).values.tolist() == [9, 2]
