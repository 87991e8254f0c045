"""How an argument is taken, by its type. Types are known by name, so no library is imported."""

from typing import Literal

import numpy as np

from xops._backends.device import BACKENDS, cache_by_type, library_of
from xops._backends.masked import is_masked_type
from xops.spec import ArraySpec

Category = Literal[
    "numpy",  # an ndarray, or a subclass that adds nothing to its values but NumPy's mask
    "array",  # an array of a library that follows the array API standard
    "literal",  # a number, a list, or anything else that NumPy converts without loss
    "table",  # a column or frame of pandas, Polars or Arrow
    "wrapper",  # an array with a unit or a mask around it
    "labeled",  # an object of xarray
    "spec",
    "unsupported",
]

_TABLES = {
    "pandas": {"Series", "DataFrame", "Index", "ExtensionArray"},
    "polars": {"Series", "DataFrame"},
    "pyarrow": {"Array", "ChunkedArray", "Table", "RecordBatch"},
}
_WRAPPERS = {
    "astropy": {"Quantity", "Masked", "NDData", "Column"},
    "pint": {"PlainQuantity"},
    "unyt": {"unyt_array", "unyt_dask_array"},
    "marray": {"MArray"},
}
STORES = ("zarr", "h5py", "h5netcdf", "netCDF4")
"""The libraries whose arrays lie in files."""

# Each shows that a type means more than the values which `np.asarray` would take from it.
_PROTOCOLS = ("__array_function__", "__array_ufunc__", "__dask_graph__", "toarray", "collect")
_ANNOTATIONS = ("mask", "get_mask", "unit", "units")


@cache_by_type
def category_of(kind: type) -> Category:
    """Return how an argument of this type is taken."""
    library = library_of(kind)
    if kind is ArraySpec:
        return "spec"
    if library == "xarray":
        return "labeled"
    if _base_among(kind, _TABLES):
        return "table"
    if wrapper_base(kind):
        return "wrapper"
    if issubclass(kind, np.generic | tuple) or library == "pandas":  # scalars, and torch.Size
        return "literal"
    annotated = not is_masked_type(kind) and any(hasattr(kind, name) for name in _ANNOTATIONS)
    if annotated or library in STORES:
        return "unsupported"
    if issubclass(kind, np.ndarray):
        return "unsupported" if _overrides_numpy(kind) else "numpy"
    if library != "numpy" and (library in BACKENDS or hasattr(kind, "__array_namespace__")):
        return "array"
    return "unsupported" if _overrides_numpy(kind) else "literal"


@cache_by_type
def wrapper_base(kind: type) -> str | None:
    """Return the name of the class of wrappers that `kind` is or derives from, if any."""
    return _base_among(kind, _WRAPPERS)


def _base_among(kind: type, classes: dict[str, set[str]]) -> str | None:
    """Return the name of the nearest base of `kind` among `classes`, which are by package."""
    for base in kind.__mro__:
        if base.__name__ in classes.get(base.__module__.partition(".")[0], ()):
            return base.__name__
    return None


def _overrides_numpy(kind: type) -> bool:
    return any(
        getattr(kind, name, None) not in (None, getattr(np.ndarray, name, None))
        for name in _PROTOCOLS
    )
