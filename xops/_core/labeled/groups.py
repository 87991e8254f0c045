"""From what xarray's `groupby` takes to integer ids, and the coordinate of their groups."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import Grouper, UniqueGrouper

from xops._core.dims import DimsRule, LabelCount
from xops._core.labeled.align import align_inputs, axis_dims
from xops._core.labeled.coords import Coords
from xops.spec import DomainError, DTypeError, ShapeError, options


class Groups(NamedTuple):
    """The dimension that groups form."""

    name: Hashable
    coords: Coords


def resolve_groups(rule: DimsRule, arguments: dict[str, Any]) -> tuple[dict[str, Any], Groups]:
    """Return the arguments with ids and their number in place of labels, and the dimension."""
    assert rule.follows is not None
    assert rule.axis is not None
    assert rule.groups is not None
    option, count_option = rule.groups
    x, by, count = (arguments[name] for name in (rule.follows, option, count_option))
    if isinstance(by, list | tuple) and by and all(isinstance(name, str) for name in by):
        by = dict.fromkeys(by)
    has_labels = isinstance(x, xr.DataArray | xr.Dataset | xr.Variable)
    if not (has_labels and isinstance(by, str | Mapping | xr.DataArray | xr.Variable)):
        return arguments, Groups("group", Coords({}, {}))
    leader = xr.DataArray(x) if isinstance(x, xr.Variable) else x
    labels, grouper = _find_labels(option, leader, by)
    if isinstance(x, xr.Dataset) and labels.name in x.data_vars:
        x = x.drop_vars([labels.name])
    if isinstance(by, xr.DataArray):
        labels = align_inputs(rule, {rule.follows: leader, option: labels})[option]
    labels = labels.rename("group") if labels.name is None else labels
    if count is None:
        name, ids, index = _factorize(option, labels, grouper)
        count = LabelCount(len(index))
    elif grouper is None:
        name, ids = labels.name, labels.variable.to_base_variable()
        index = pd.RangeIndex(options.count(count_option, count, 0))
    else:
        raise DomainError(f"{count_option} is given, but a Grouper decides the groups")
    # Groups that overlap, as seasons may, come as layers of ids along a dimension of their own.
    for dim in ids.dims:
        if dim not in labels.dims:
            arguments = arguments | {rule.axis: (*axis_dims(arguments[rule.axis], x), dim)}
            x = x.expand_dims({dim: ids.sizes[dim]}, -1)
    coords = Coords.from_values(name, (name,), index.to_flat_index().rename(name))
    coords.variables[name].attrs = labels.attrs
    return arguments | {rule.follows: x, option: ids, count_option: count}, Groups(name, coords)


def _find_labels(option: str, x: Any, by: Any) -> tuple[xr.DataArray, Grouper | None]:
    if isinstance(by, xr.DataArray | xr.Variable):
        return xr.DataArray(by) if isinstance(by, xr.Variable) else by, None
    named = [(by, None)] if isinstance(by, str) else [*by.items()]
    if len(named) != 1 or not isinstance(named[0][1], Grouper | None):
        raise DTypeError(f"{option} must name one variable, or map one to a Grouper")
    ((name, grouper),) = named
    try:
        return x[name], grouper
    except (KeyError, AttributeError):
        raise ShapeError(f"{option} is {name!r}, which is not among the labels of x") from None


def _factorize(
    option: str, labels: xr.DataArray, grouper: Grouper | None
) -> tuple[Hashable, xr.Variable, pd.Index]:
    """Return the groups' name, each value's id or -1, and each group's label."""
    if grouper is None and labels.chunks is not None:
        raise DomainError(
            f"{option} is lazy, so its labels are unknown; compute it, or give num_groups for "
            "integer ids, or map its name to xarray.groupers.UniqueGrouper(labels=...)"
        )
    if grouper is None and labels.name not in labels.xindexes:
        # A Grouper goes over the values one by one in Python, which takes seconds for a raster.
        ids, index = pd.factorize(_for_pandas(labels), sort=True)
        return labels.name, xr.Variable(labels.dims, ids.reshape(labels.shape)), pd.Index(index)
    try:
        encoded = (UniqueGrouper() if grouper is None else deepcopy(grouper)).factorize(labels)
    except (TypeError, ValueError) as error:
        raise DomainError(f"{option} forms no groups: {error}") from error
    return (
        encoded.unique_coord.dims[0],
        encoded.codes.variable.to_base_variable(),
        encoded.full_index,
    )


def _for_pandas(labels: xr.DataArray) -> Any:
    """Return the labels as a vector that pandas takes: in native byte order, and not float16."""
    if isinstance(dtype := labels.dtype, np.dtype):
        native = np.dtype("float32") if dtype.char == "e" else dtype.newbyteorder("=")
        labels = labels.astype(native, copy=False)
    return labels.to_index() if labels.ndim == 1 else np.ravel(labels.values)
