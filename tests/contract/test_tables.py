"""pandas, Polars and Arrow convert to NumPy, with nulls as NaN and no value changed."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import xops
from tests.contract.advice import follow_advice
from tests.contract.samples import assert_right, collect

ODD = 2**53 + 1  # the least integer that float64 lacks


def pandas(array):
    return pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)


def pandas_nullable(array):
    return pandas(array).astype(pd.array(array.ravel()).dtype)


def pandas_arrow(array):
    return pandas(array).astype(pd.ArrowDtype(pa.from_numpy_dtype(array.dtype)))


def polars(array):
    return pl.Series(array) if array.ndim == 1 else pl.DataFrame(array, orient="row")


def arrow(array):
    if array.ndim == 1:
        return pa.chunked_array([array[:1], array[1:]])
    return pa.table({str(position): column for position, column in enumerate(array.T)})


TABLES = {
    "pandas": pandas,
    "pandas-nullable": pandas_nullable,
    "pandas-arrow": pandas_arrow,
    "polars": polars,
    "arrow": arrow,
}
# Each takes a list, in which None is a null.
COLUMNS = {
    "pandas-nullable": lambda values: pd.Series(pd.array(values)),
    "pandas-array": pd.array,
    "pandas-index": lambda values: pd.Index(pd.array(values)),
    "pandas-arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars": pl.Series,
    "arrow": pa.array,
}
FRAMES = {
    "pandas": lambda columns: pd.DataFrame({key: pd.array(c) for key, c in columns.items()}),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow-batch": pa.record_batch,
}


def fits_a_table(array):
    return array.ndim in (1, 2) and array.size and array.dtype.name not in ("float16", "complex64")


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    "sample", [good for good in collect("GOOD") if any(map(fits_a_table, good.arrays()))], ids=str
)
def test_a_table_gives_what_its_array_does(sample, kind):
    arguments = sample.with_arrays(lambda a: TABLES[kind](a) if fits_a_table(a) else a)
    if guarded := xops.get_op(sample.op).passes_through:
        assert sample.function(**arguments) is arguments[guarded]
        return
    result, refusals = follow_advice(sample.function, arguments)
    assert_right(result, sample)
    assert all("broadcasts by position" in text for text in refusals)
    if not refusals:
        assert xops.infer(sample.op, **arguments) == xops.infer(sample.op, **sample.arguments)


@pytest.mark.parametrize("kind", COLUMNS)
def test_nulls_are_nan(kind):
    for values, median in ([1, None, 4], 2.5), ([1.5, None], 1.5), ([True, None, False], 0.5):
        column = COLUMNS[kind](values)
        assert xops.nanmedian(column) == median
        assert np.isnan(xops.median(column))
        with pytest.raises(xops.NumericsError, match=r"1 NaN .* at \(1,\)"):
            xops.check_numerics(column)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_of_nullable_numbers(kind):
    frame = FRAMES[kind]({"a": [1, None, 4], "b": [0.5, 1.5, None], "c": [True, True, None]})
    np.testing.assert_array_equal(xops.nanmedian(frame, 0), [2.5, 1, 1], strict=True)
    frame = FRAMES[kind]({"a": [1, 2, 6], "b": [0.5, 4.0, 1.5]})
    np.testing.assert_array_equal(xops.median(frame, 0), [2, 1.5], strict=True)


@pytest.mark.parametrize("kind", COLUMNS)
def test_large_integers_are_exact_or_refused(kind):
    lowest = {"q": 0, "method": "lower"}
    assert xops.nanquantile(COLUMNS[kind]([ODD, ODD + 2]), **lowest).item() == ODD
    assert xops.nanquantile(COLUMNS[kind]([2**60, None]), **lowest).item() == 2**60
    for value in ODD, 2**63 - 1:
        arguments = {"x": COLUMNS[kind]([value, None]), **lowest}
        with pytest.raises(xops.DTypeError, match=f"x holds {value}, which would change"):
            xops.nanquantile(**arguments)
        assert follow_advice(xops.nanquantile, arguments)[0] == float(value)


@pytest.mark.parametrize(
    "x",
    [
        *(make({"a": [ODD], "b": [0.5]}) for make in FRAMES.values()),
        pd.DataFrame({"a": [ODD], "b": [0.5]}),
        pd.DataFrame({"a": [ODD], "b": np.uint64([1])}),
        pd.Series([ODD, None], dtype="Int64").astype("category"),
        pl.Series([[ODD, None]], dtype=pl.Array(pl.Int64, 2)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_no_other_conversion_rounds_an_integer(x):
    result, refusals = follow_advice(xops.nanquantile, {"x": x, "q": 1})
    assert result == float(ODD)
    assert "would change in float64" in refusals[0]


@pytest.mark.parametrize("kind", ["pandas-nullable", "pandas-arrow", "polars", "arrow"])
def test_nulls_in_a_mask_or_in_ids_are_refused(kind):
    arguments = {"x": [1, 2, 9], "where": COLUMNS[kind]([True, True, None])}
    result, (refusal,) = follow_advice(xops.median, arguments)
    assert (result, "where holds nulls" in refusal) == (1.5, True)
    arguments = {"data": [5, 6], "partitions": COLUMNS[kind]([1, None]), "num_partitions": 2}
    assert follow_advice(xops.dynamic_partition, arguments)[0] == [6, 5]


NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))


@pytest.mark.parametrize("kind", [*COLUMNS, *(f"{kind}-frame" for kind in FRAMES)])
def test_times_keep_their_nulls_and_a_time_zone_is_refused(kind):
    def make(values):
        if kind in COLUMNS:
            return COLUMNS[kind](values)
        return FRAMES[kind.removesuffix("-frame")]({"a": values, "b": values})

    naive = make([NOON.replace(tzinfo=None), None])
    assert xops.nanmedian(naive) == np.datetime64("2020-01-01T12")
    assert np.isnat(xops.median(naive))
    result, (refusal,) = follow_advice(xops.nanmedian, {"x": make([NOON, None])})
    assert result == np.datetime64("2020-01-01T10")
    assert "has the time zone" in refusal


@pytest.mark.parametrize("time", [NOON, pd.Timestamp(NOON)], ids=["datetime", "pandas"])
def test_a_fill_value_with_a_time_zone_is_refused(time):
    arguments = {"x": np.array([], "M8[s]"), "fill_value": time}
    result, (_,) = follow_advice(xops.median, arguments)
    assert result == np.datetime64("2020-01-01T10")


def test_arguments_whose_indexes_differ_are_refused():
    x, where = pd.Series([1, 2, 100]), pd.Series([False, True, True], index=[2, 1, 0])
    assert xops.median(x.to_numpy(), where=where.to_numpy()) == 51  # which must not be reused
    with pytest.raises(xops.ShapeError, match=r"where\.index differs from x\.index"):
        xops.median(x, where=where)
    assert follow_advice(xops.median, {"x": x, "where": where})[0] == x[where].median()
    assert follow_advice(xops.median, {"x": x, "where": where.set_axis(list("abc"))})[0] == 51

    frame = pd.DataFrame({"a": [1, 2, 3], "b": [40, 50, 60]})
    for where in (frame > 2)[["b", "a"]], (frame > 2)[::-1], pd.Series({"b": True, "a": False}):
        result, (_,) = follow_advice(xops.median, {"x": frame, "where": where})
        assert result == (45 if where.ndim == 2 else 50)
    one_row = pd.DataFrame({"a": [False], "b": [True]}, dtype="boolean")
    assert follow_advice(xops.median, {"x": frame, "where": one_row})[0] == 50


def test_an_index_is_compared_with_the_labels_of_a_data_array():
    x = xr.DataArray([1, 2, 100], {"t": [0, 1, 2]})
    where = pd.Series([False, True, True], index=[2, 1, 0])
    result, (text,) = follow_advice(xops.median, {"x": x, "where": where})
    assert "where.index differs from x.indexes['t']" in text
    assert result == 1.5
    assert xops.median(x.drop_vars("t"), where=where) == 51
    with pytest.raises(xops.ShapeError, match=r"b\.index differs from a\.indexes"):
        xops.betaln(x, where + 1)


def test_every_op_compares_indexes():
    ids, values = pd.Series([0, 1]), pd.Series([1.0, 2.0], index=[1, 0])
    add = xops.elementwise(lambda xp, a, b: a + b)
    for call in (
        lambda: xops.dynamic_stitch([ids], [values]),
        lambda: xops.dynamic_partition(values, ids, 2),
        lambda: xops.polygamma(ids, values),
        lambda: xops.quantile(values, 0.5, weights=ids, method="inverted_cdf"),
        lambda: xops.median([ids, values], axis=0),
        lambda: add(ids, values),
        lambda: xops.infer(add, ids, values),
    ):
        with pytest.raises(xops.ShapeError, match="index differs from"):
            call()
    parts = [values[:1], values[1:]]  # each pair has an index of its own
    assert xops.dynamic_stitch([p.astype(int) - 1 for p in parts], parts).tolist() == [1, 2]


def test_a_column_with_a_unit_is_refused_with_advice_that_keeps_it():
    import pint_pandas  # noqa: F401

    column = pd.Series([3, None, 8, 4], dtype="pint[km]")
    for x in column, column.array, column.to_frame("a"):
        result, refusals = follow_advice(xops.nanmedian, {"x": x}, name="a")
        assert (result.magnitude, str(result.units)) == (4, "kilometer")
        assert "with the unit 'kilometer'" in refusals[0]


def test_a_list_of_columns():
    columns = [pd.Series([1, None], dtype="Int64"), pd.Series([3, 5], dtype="Int64")]
    assert xops.nanmedian(columns, axis=0).tolist() == [2, 5]


def test_text_is_routed_and_printed_but_has_no_median(capsys):
    for kind in "pandas-nullable", "polars", "arrow":
        names = COLUMNS[kind](["a", "b", None])
        assert xops.dynamic_partition(names, [1, 0, 0], 2)[1].tolist() == ["a"]
        assert xops.print_variable(names) is names
        with pytest.raises(xops.DTypeError, match="x has dtype object"):
            xops.median(names)


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
def test_lazy_frames_are_refused_with_advice_that_works(dtype):
    frame = pd.DataFrame({"a": [1, None, 4], "b": [2, 3, 9]}, dtype=dtype)
    lazy = dd.from_pandas(frame, npartitions=2)
    for x, expected in (lazy, 3), (lazy.a, 2.5), (pl.from_pandas(frame).lazy(), 3):
        result, (_,) = follow_advice(xops.nanmedian, {"x": x})
        assert float(result) == expected
