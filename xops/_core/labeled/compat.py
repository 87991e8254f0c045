"""xarray's private interfaces, each with a public way behind it."""

from collections.abc import Hashable
from inspect import signature
from typing import Any

import xarray as xr

from xops._backends.device import library_of

_HAS_FASTPATH = {"fastpath", "indexes"} <= signature(xr.DataArray).parameters.keys()


def data_array(variable: Any, name: Hashable, coords: dict[Hashable, Any], indexes: Any) -> Any:
    """Return a DataArray of parts that are known to fit. Checking that takes 30 times as long."""
    if not _HAS_FASTPATH:
        return xr.DataArray(variable, xr.Coordinates(coords, indexes), name=name)
    copies = {key: coord.copy(deep=False) for key, coord in coords.items()}
    return xr.DataArray(variable, copies, name=name, indexes=indexes, fastpath=True)


def may_be_unread(variable: Any) -> bool:
    """Return whether asking for `variable.data` might load it from a file."""
    try:
        return not variable._in_memory and library_of(type(variable._data)) == "xarray"
    except AttributeError:
        return variable.chunks is None
