"""Nothing is stripped silently: every op over the units and masks of the real libraries."""

import pickle
from functools import cache

import astropy.units as u
import dask
import dask.array as da
import numpy as np
import pint
import pytest
import unyt
import xarray as xr
from astropy.nddata import CCDData, NDData
from astropy.table import Column, MaskedColumn
from astropy.utils.masked import Masked
from marray import numpy as marray
from unyt.dask_array import unyt_dask_array, unyt_from_dask

import xops
from tests.backends import BACKENDS
from tests.contract.advice import follow_advice
from tests.contract.samples import assert_right, collect, listed, one_of_each_form

GOOD = collect("GOOD")
DASK = BACKENDS["dask"]
nan = np.nan


@cache
def registry():
    return pint.UnitRegistry()


def astropy_km(array):
    return u.Quantity(array, "km", dtype=None)


def pint_km(array):
    return registry().Quantity(array, "km")


def blocks(array):
    return da.from_array(array, chunks=2, asarray=False, name=False)


UNITS = {
    "astropy": astropy_km,
    "astropy-column": lambda array: Column(array, unit="km"),
    "ccddata": lambda array: CCDData(array, unit="km"),
    "nddata-over-dask": lambda array: NDData(blocks(array), unit="km"),
    "pint": pint_km,
    "pint-over-dask": lambda array: pint_km(blocks(array)),
    "unyt": lambda array: unyt.unyt_array(array, "km"),
    "unyt-over-dask": lambda array: unyt_from_dask(blocks(array), "km"),
    "dask-over-astropy": lambda array: blocks(astropy_km(array)),
    "xarray-over-astropy": lambda array: xr.DataArray(astropy_km(array)),
    "xarray-over-pint-over-dask": lambda array: xr.DataArray(pint_km(blocks(array))),
    "dataset-over-pint": lambda array: xr.DataArray(pint_km(array)).to_dataset(name="a"),
}
MASKS = {
    "astropy": Masked,
    "astropy-column": lambda array, mask: MaskedColumn(array, mask=mask),
    "nddata": lambda array, mask: NDData(array, mask=mask),
    "nddata-over-dask": lambda array, mask: NDData(blocks(array), mask=mask),
    "marray": lambda array, mask: marray.asarray(array, mask=mask),
    "dask": lambda array, mask: blocks(np.ma.MaskedArray(array, mask)),
    "dask-over-astropy": lambda array, mask: blocks(Masked(array, mask)),
}
UNITS_AND_MASKS = {
    "astropy": lambda array, mask: Masked(astropy_km(array), mask),
    "astropy-column": lambda array, mask: MaskedColumn(array, mask=mask, unit="km"),
    "ccddata": lambda array, mask: CCDData(array, unit="km", mask=mask),
    "pint": lambda array, mask: pint_km(np.ma.MaskedArray(array, mask)),
    "numpy-over-astropy": lambda array, mask: np.ma.MaskedArray(astropy_km(array), mask),
    "numpy-over-unyt": lambda array, mask: np.ma.MaskedArray(unyt.unyt_array(array, "km"), mask),
}


def take_apart(result):
    """Return a result as a NumPy array, masked if it has a mask, and the name of its unit."""
    if isinstance(result, xr.Dataset):
        result = result["a"]
    if isinstance(result, xr.DataArray):
        return take_apart(result.data)
    if isinstance(result, pint.Quantity):
        return take_apart(result.magnitude)[0], f"{result.units:~}"
    if isinstance(result, da.Array):
        return take_apart(result.compute(scheduler="sync"))
    if isinstance(result, NDData):
        values = take_apart(result.data)[0]
        masked = values if result.mask is None else np.ma.MaskedArray(values, result.mask)
        return masked, result.unit and str(result.unit)
    holder = result.data if type(result) is np.ma.MaskedArray else result
    unit = getattr(holder, "unit", None) or getattr(holder, "units", None)
    values = np.asarray(result.data if type(result).__name__ == "MArray" else result)
    masked = np.ma.MaskedArray(values, result.mask) if hasattr(result, "mask") else values
    return masked, unit and str(unit)


def each_input(samples):
    return [
        pytest.param(sample, name, id=f"{sample}-{name}")
        for sample in samples
        for name in sample.array_inputs()
        if sample.arrays(name)[0].dtype.kind in "iuf"
    ]


def keeps_unit(sample, name):
    op = xops.get_op(sample.op)
    return op.inputs[name].keeps_unit or op.passes_through == name


def check_unit(sample, name, wrap):
    arguments = sample.with_arrays(wrap, only=name)
    with DASK.computing_nothing():
        result, refusals = follow_advice(sample.function, arguments, unit="km", name="a")
    parts = [take_apart(part) for part in listed(result)]
    if keeps_unit(sample, name) or xops.get_op(sample.op).inputs[name].ignores_unit:
        units = ["km" if keeps_unit(sample, name) else None] * len(parts)
        assert [unit for _, unit in parts] == (["km", None] if isinstance(result, tuple) else units)
        assert_right([values for values, _ in parts], sample)
        return
    assert any("has the unit 'k" in text for text in refusals)
    with pytest.raises(xops.DTypeError):
        xops.infer(sample.op, **arguments)
    for (values, unit), expected in zip(parts, listed(sample.expected), strict=True):
        assert unit is None
        np.testing.assert_allclose(values, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", UNITS)
@pytest.mark.parametrize(("sample", "name"), each_input(one_of_each_form(GOOD)))
def test_a_unit_is_kept_or_refused_with_advice_that_works(sample, name, kind):
    op = xops.get_op(sample.op)
    if "xarray" in kind or "dataset" in kind:
        if op.dims is not None and op.dims.follows not in (None, name):
            pytest.skip("this input can have labels only beside others")
        if "dataset" in kind and isinstance(op.bind(**sample.arguments).get("axis"), int | tuple):
            pytest.skip("a Dataset's axes have no positions")
        if op.dims is not None and not op.dims.follows and len(sample.array_inputs()) > 1:
            pytest.skip("the other inputs would need labels too")
    if op.inputs[name].dtypes.kinds == ("signed", "unsigned"):
        with pytest.raises(xops.DTypeError, match=r"has the unit|labels would be lost"):
            sample.function(**sample.with_arrays(UNITS[kind], only=name))
        return
    check_unit(sample, name, UNITS[kind])


@pytest.mark.parametrize(
    ("sample", "name"), [case for case in each_input(GOOD) if keeps_unit(*case.values)]
)
def test_a_unit_changes_no_value_or_dtype(sample, name):
    check_unit(sample, name, astropy_km)


def test_which_inputs_keep_a_unit():
    keepers = {
        (name, input_name)
        for name in xops.list_ops()
        for input_name, declared in xops.get_op(name).inputs.items()
        if declared.keeps_unit
    }
    percentiles = [name for name in xops.list_ops() if name.endswith(("tile", "median"))]
    assert keepers >= {("dynamic_partition", "data"), *((name, "x") for name in percentiles)}
    assert not {name for name, _ in keepers} & {"dynamic_stitch", "polygamma", "rankdata", "ecdf"}


def first_masked(wrap, hidden=None):
    """Return a function that masks the first value of an array, and may put `hidden` under it."""

    def mask_first(array):
        mask = (np.arange(array.size) == 0).reshape(array.shape)
        return wrap(array if hidden is None else np.where(mask, hidden, array), mask)

    return mask_first


@pytest.mark.parametrize("kind", [*MASKS, *(f"{kind}-with-unit" for kind in UNITS_AND_MASKS)])
@pytest.mark.parametrize(("sample", "name"), each_input(one_of_each_form(GOOD)))
def test_a_mask_counts_or_is_refused_with_advice_that_works(sample, name, kind):
    op, has_unit = xops.get_op(sample.op), kind.endswith("-with-unit")
    wrap = UNITS_AND_MASKS[kind.removesuffix("-with-unit")] if has_unit else MASKS[kind]
    if has_unit and op.inputs[name].index_like:
        pytest.skip("converting a unit makes floats of indices")
    arguments = sample.with_arrays(first_masked(wrap), only=name)
    if not op.inputs[name].masked:
        with pytest.raises(xops.DTypeError, match=r"\.filled\(\)|has the unit"):
            sample.function(**arguments)
        if not op.inputs[name].index_like:  # NumPy's default fill is out of range for an index
            _, refusals = follow_advice(sample.function, arguments, unit="km")
            assert any(".filled()" in text for text in refusals)
        return
    # What lies under the mask must not show, so the reference has another value there.
    hidden = None if op.passes_through else 7
    expected = sample.function(
        **sample.with_arrays(first_masked(np.ma.MaskedArray, hidden), only=name)
    )
    with DASK.computing_nothing():
        result, _ = follow_advice(sample.function, arguments, unit="km")
    if isinstance(result, tuple):
        result, expected = result[0], expected[0]
    values, unit = take_apart(result)
    assert unit == ("km" if has_unit and keeps_unit(sample, name) else None)
    np.testing.assert_array_equal(np.ma.getmaskarray(values), np.ma.getmaskarray(expected))
    np.testing.assert_allclose(np.ma.filled(values, 0), np.ma.filled(expected, 0), rtol=1e-5)
    if "dask" not in kind and op.passes_through:
        assert result is arguments[name]


def test_the_masked_pixels_of_an_image_are_left_out():
    image = CCDData([4, 6, 900, 900, 900], unit="adu", mask=[False, False, True, True, True])
    assert xops.median(image) == 5 * u.adu
    assert xops.infer("median", image) == xops.ArraySpec((), "float64")


@pytest.mark.parametrize("kind", UNITS)
def test_a_median_has_its_unit_and_is_as_lazy_as_its_input(kind):
    with DASK.computing_nothing():
        result = xops.nanmedian(UNITS[kind](np.array([3, nan, 8, 4])))
    assert take_apart(result) == (4, "km")
    inner = result.data if isinstance(result, xr.DataArray) else result
    assert isinstance(getattr(inner, "magnitude", inner), da.Array) == ("dask" in kind)


def test_a_result_is_of_the_library_that_came_in():
    x = np.arange(6.0).reshape(2, 3)
    assert type(xops.median(x * u.mag(u.Jy), 0)) is u.Magnitude
    assert type(xops.median(Masked(x, x > 1), 1)) is type(Masked(x))
    assert type(xops.median(unyt.unyt_array(x, "km"))) is unyt.unyt_quantity
    assert type(xops.median(UNITS["unyt-over-dask"](x), 0)) is unyt_dask_array
    assert xops.median(registry().Quantity(x, "degC")) == registry().Quantity(2.5, "degC")


@pytest.mark.parametrize("kind", ["astropy", "pint", "unyt"])
def test_a_unit_stays_when_the_mask_or_the_laziness_comes_from_where(kind):
    x, where = UNITS[kind](np.array([[1.0, 2.0], [3.0, 5.0]])), np.array([[False], [True]])
    values, unit = take_apart(xops.median(x, 1, where=np.ma.MaskedArray(~where | where, ~where)))
    assert (values.tolist(), unit) == ([None, 4], "km")
    with DASK.computing_nothing():
        lazy = xops.median(x, where=blocks(where))
    assert take_apart(lazy) == (4, "km")


def test_a_lane_with_nothing_left_is_masked():
    result = xops.median(Masked(np.float32([1, 2]) * u.km, True))
    assert (result.mask, result.unit, result.dtype) == (True, u.km, "float32")


@pytest.mark.parametrize("kind", ["astropy", "pint", "unyt", "pint-over-dask"])
def test_parts_in_different_units_are_never_mixed(kind):
    km, m = UNITS[kind](np.array([2.0])), UNITS[kind](np.array([0.5])).to("m")
    add = xops.elementwise(lambda xp, a, b: a + b)
    calls = [
        (xops.dynamic_stitch, {"indices": [[0], [1]], "data": [km, m]}, [2000, 500]),
        (lambda a, b: add(a, b), {"a": km, "b": m}, [2500]),
    ]
    for function, arguments, _ in calls:
        with pytest.raises(xops.DTypeError, match="has the unit") as caught:
            function(**arguments)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    result, _ = follow_advice(*calls[0][:2], unit="m")
    np.testing.assert_allclose(result, calls[0][2])


@pytest.mark.parametrize("kind", ["astropy", "pint", "unyt", "xarray-over-astropy"])
@pytest.mark.parametrize(("option", "expected"), [("q", 2), ("fill_value", 1)])
def test_an_option_with_a_unit_is_refused(kind, option, expected):
    arguments = {"x": [1.0, 2.0], "q": 0.5, "where": option == "q"}
    for given in UNITS[kind](np.array(1.0)), [UNITS[kind](np.array(1.0))]:
        if option == "q" or not isinstance(given, list):
            result, refusals = follow_advice(xops.quantile, arguments | {option: given}, unit="km")
            assert (result, len(refusals)) == (expected, 1)


@pytest.mark.parametrize("option", ["q", "fill_value"])
@pytest.mark.parametrize("masked", [np.ma.masked, Masked(0.5, True)], ids=["numpy", "astropy"])
def test_an_option_with_a_mask_is_refused(option, masked):
    with pytest.raises(xops.DTypeError, match=f"{option} is a masked array"):
        xops.quantile(**{"x": [1.0], "q": 0.5, option: masked})


@pytest.mark.parametrize("kind", ["astropy", "ccddata", "pint", "unyt", "astropy-column"])
def test_a_list_of_quantities_is_refused(kind):
    quantity = UNITS[kind](np.array([1.0, 2.0]))
    for nested in [quantity], [[1.0, 2.0], quantity], ([quantity],):
        with pytest.raises(xops.DTypeError, match="stack its items"):
            xops.median(nested)


def test_a_cached_call_on_bare_values_does_not_serve_a_wrapped_one():
    x = np.array([1.0, 2.0, 9.0])
    for _ in range(2):
        assert xops.median(np.ma.MaskedArray(x, x > 5)) == 1.5
        assert xops.median(np.ma.MaskedArray(x * u.km, x > 5)) == 1.5 * u.km
        assert xops.median(x * u.km) == 2 * u.km
        assert xops.median(x * u.s) == 2 * u.s
        assert xops.median(Column(x)) == 2
        assert xops.median(Column(x, unit="m")) == 2 * u.m


def test_guards_skip_masked_values_and_name_the_unit(capsys):
    x = Masked([1, nan, np.inf] * u.km, [False, True, False])
    assert xops.check_numerics(x, allow_inf=True) is x
    with pytest.raises(xops.NumericsError, match=r"depth \[km\]: 1 \+inf"):
        xops.check_numerics(x, "depth")
    assert xops.print_variable(x, "depth") is x
    printed = capsys.readouterr().out
    assert printed.startswith("depth [km]: ")
    assert "--" in printed


def test_blocks_in_different_units_are_refused():
    mixed = da.concatenate([blocks([1.0, 2.0] * u.km), blocks([500.0] * u.m)])
    with pytest.raises(xops.DTypeError, match="x has a block in 'm'"):
        xops.median(mixed).compute(scheduler="sync")


def from_delayed(block, **options):
    return da.from_delayed(dask.delayed(lambda: block)(), block.shape, block.dtype, **options)


HIDDEN = {
    "astropy": astropy_km,
    "pint": pint_km,
    "unyt": lambda array: unyt.unyt_array(array, "km"),
    "masked": lambda array: Masked(array, array > 6),
    "numpy-over-astropy": lambda array: np.ma.MaskedArray(astropy_km(array), array > 6),
}


@pytest.mark.parametrize("kind", HIDDEN)
@pytest.mark.parametrize(
    "call",
    [
        xops.median,
        lambda x: xops.rolling_median(x, 2),
        lambda x: xops.dynamic_stitch([[0, 1, 2]], [x]),
        lambda x: xops.dynamic_partition(x, [0, 1, 0], 2)[0],
        xops.digamma,
    ],
    ids=["median", "rolling", "stitch", "partition", "digamma"],
)
def test_a_unit_or_mask_that_the_meta_hides_is_refused(call, kind):
    lazy = call(from_delayed(HIDDEN[kind](np.array([4.0, 6.0, 900.0]))))
    with pytest.raises(xops.DTypeError, match=r"would be lost.* as meta"):
        lazy.compute(scheduler="sync")


def test_a_meta_like_the_blocks_keeps_their_unit_and_mask():
    block = Masked(astropy_km([4.0, 6.0, 900.0]), [False, False, True])
    assert xops.median(from_delayed(block, meta=block[:0])).compute() == 5 * u.km


def test_guards_take_a_unit_that_the_meta_hides():
    block = astropy_km([4.0, 6.0])
    assert xops.print_variable(xops.check_numerics(from_delayed(block))).compute().unit == u.km
