"""Columns and frames of pandas, Polars and Arrow as NumPy arrays, with no value changed."""

from collections.abc import Mapping
from itertools import combinations, product
from typing import Any

import numpy as np

from xops._backends.device import Array, library_of
from xops._core.refusals import Refusal
from xops.spec import ShapeError
from xops.spec.dtypes import ANY, DTypes

# float64 holds every integer below this.
_EXACT_INTEGERS = 2**53
# By library, the methods of a column that find its nulls and that drop them.
_NULL_METHODS = {
    "pandas": ("isna", "dropna"),
    "polars": ("is_null", "drop_nulls"),
    "pyarrow": ("is_null", "drop_null"),
}


def to_numpy(label: str, table: Any, allowed: DTypes) -> Array:
    """Return a column or frame as an array, with nulls as NaN or NaT."""
    if _is_plain_pandas(table):
        return np.asarray(table)
    frame_columns = _frame_columns(table)
    for column in frame_columns or [table]:
        if unit := getattr(getattr(column, "dtype", None), "units", None):  # pint-pandas
            raise _unit_lost(label, table, unit)
    columns = [_split_nulls(label, column) for column in frame_columns or [table]]
    kinds = {values.dtype.kind for values, _ in columns}
    if frame_columns == [] or not (kinds <= set("biufc") or kinds in ({"m"}, {"M"})):
        return np.asarray(table)  # text or objects, which stay as they are

    dtype = np.result_type(*{values.dtype for values, _ in columns})
    if dtype.kind in "biu" and any(nulls is not None for _, nulls in columns):
        if "float64" not in allowed:
            raise _nulls_not_allowed(label, table, dtype)
        dtype = np.dtype("float64")
    arrays = [_fill_nulls(_cast(label, table, values, dtype), nulls) for values, nulls in columns]
    return np.stack(arrays).T if frame_columns else arrays[0]


def require_same_indexes(tables: Mapping[str, Any]) -> None:
    """Raise if pandas would pair the values of these arguments otherwise than by position."""
    indexed = [(label, table) for label, table in tables.items() if hasattr(table, "reindex_like")]
    for (label, table), (other_label, other) in combinations(indexed, 2):
        for (axis, index), (other_axis, other_index) in product(
            enumerate(table.axes), enumerate(other.axes)
        ):
            # A Series may lie along either axis of a frame, if its length fits.
            paired = (
                axis == other_axis if table.ndim == other.ndim else len(index) == len(other_index)
            )
            if paired and not index.equals(other_index):
                source = f"{label}.{('index', 'columns')[axis]}"
                raise _indexes_differ(source, index, other_label, other, other_axis)


def require_same_labels(label: str, table: Any, labeled_name: str, labeled: Any) -> None:
    """Raise if an index of a pandas argument is none of the xarray indexes that it could meet."""
    for axis, index in enumerate(table.axes if hasattr(table, "reindex_like") else ()):
        dims = [dim for dim, size in labeled.sizes.items() if size == len(index)]
        others = [labeled.indexes.get(dim) for dim in dims]
        if dims and not any(other is None or index.equals(other) for other in others):
            source = f"{labeled_name}.indexes[{dims[-1]!r}]"
            raise _indexes_differ(source, others[-1], label, table, axis)


def _is_plain_pandas(table: Any) -> bool:
    """Return whether `table` belongs to pandas and has a single dtype, which is NumPy's."""
    if library_of(type(table)) != "pandas":
        return False
    dtypes = set(table.dtypes) if table.ndim == 2 and hasattr(table, "columns") else {table.dtype}
    return len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)


def _frame_columns(table: Any) -> list[Any] | None:
    """Return the columns of a frame, or None for a column."""
    if not hasattr(type(table), "columns"):
        return None
    library = library_of(type(table))
    if library == "pandas":
        return [column for _, column in table.items()]
    return table.get_columns() if library == "polars" else table.columns


def _split_nulls(label: str, column: Any) -> tuple[Array, Array | None]:
    """Return the values that are not null, in their own dtype, and where any nulls are."""
    library = library_of(type(column))
    dtype = column.type if library == "pyarrow" else column.dtype
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    if zone := getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None):
        advice = "numpy.asarray(@)"
        if library == "pandas":
            advice = f"@.astype('datetime64[{dtype.unit}, UTC]').to_numpy('M8[{dtype.unit}]')"
        problem = f"has the time zone {zone}, which would be lost"
        raise Refusal(label, problem, advice, ", which is in UTC").error()

    find_nulls, drop_nulls = _NULL_METHODS[library]
    nulls = np.asarray(getattr(column, find_nulls)())
    has_nulls = nulls.any()
    values = np.asarray(getattr(column, drop_nulls)() if has_nulls else column)
    # Polars itself makes floats of 128-bit integers, and of integers in lists that hold nulls.
    rounded = library == "polars" and values.dtype.kind == "f" and "Int" in str(dtype)
    if rounded and (large := values[abs(values) >= _EXACT_INTEGERS]).size:
        raise _inexact(label, column, large[0], values.dtype)
    return values, nulls if has_nulls else None


def _cast(label: str, table: Any, values: Array, dtype: np.dtype[Any]) -> Array:
    """Return `values` as `dtype`, or raise if that changes one."""
    cast = values.astype(dtype, copy=False)
    if values.dtype != dtype and values.dtype.kind in "iumM":
        changed = (cast.astype(values.dtype) != values) & (values == values)
        if values.dtype.kind in "iu":  # a value may round up out of range, and saturate back
            changed |= cast.real >= float(np.iinfo(values.dtype).max + 1)
        if changed.any():
            raise _inexact(label, table, values[changed][0], dtype)
    return cast


def _fill_nulls(values: Array, nulls: Array | None) -> Array:
    if nulls is None:
        return values
    missing = "NaT" if values.dtype.kind in "mM" else np.nan
    filled = np.full((len(nulls), *values.shape[1:]), missing, values.dtype)
    filled[~nulls] = values
    return filled


def _inexact(label: str, table: Any, value: Any, dtype: np.dtype[Any]) -> Exception:
    problem = f"holds {value}, which would change in {dtype}, the dtype that its other values need"
    if dtype.kind in "mM":
        return Refusal(label, problem, "@[name]", ", for one column at a time").error()
    is_pandas = library_of(type(table)) == "pandas"
    advice = "@.astype('float64')" if is_pandas else "numpy.asarray(@, 'float64')"
    remark = ", which rounds it, or one column at a time without its nulls"
    return Refusal(label, problem, advice, remark).error()


def _unit_lost(label: str, table: Any, unit: Any) -> Exception:
    problem = f"is a table with the unit '{unit}', which would be lost"
    if table.ndim == 2:
        return Refusal(label, problem, "@[name]", ", for one column at a time").error()
    array = "@.array" if hasattr(table, "array") else "@"
    return Refusal(label, problem, f"{array}.quantity").error()


def _nulls_not_allowed(label: str, table: Any, dtype: np.dtype[Any]) -> Exception:
    fill = "False" if dtype.kind == "b" else "0"
    method = "fillna" if library_of(type(table)) == "pandas" else "fill_null"
    problem = f"holds nulls, which {dtype} cannot"
    return Refusal(label, problem, f"@.{method}({fill})", ", or what else they stand for").error()


def _indexes_differ(source: str, index: Any, label: str, table: Any, axis: int) -> Exception:
    name, own_index = ("index", "columns")[axis], table.axes[axis]
    if len(index) != len(own_index):
        dtype = to_numpy(label, table, ANY).dtype  # pandas would make objects of nullable numbers
        advice = f"{label}.to_numpy('{dtype}'), which broadcasts by position"
    elif index.is_unique and own_index.is_unique and index.isin(own_index).all():
        advice = f"{label}.reindex({name}={source}), which pairs them by label"
    else:
        advice = f"{label}.set_axis({source}, axis={axis}), which pairs them by position"
    return ShapeError(f"{label}.{name} differs from {source}; pass {advice}")
