"""The coordinates and attributes of a result.

`xr.merge` takes longer than many a call, so it is skipped where nothing can conflict.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import xarray as xr

from xops._core.dims import Dims
from xops._core.labeled import compat


class Coords(NamedTuple):
    """Coordinate variables and their indexes, by name."""

    variables: dict[Hashable, Any]
    indexes: dict[Hashable, Any]

    @classmethod
    def merge(cls, *sources: Any) -> Self:
        """Return the coordinates of aligned objects, less any on which two of them differ."""
        first, *others = sources
        if others := [other for other in others if _may_add_coords(other, first)]:
            datasets = [source.coords.to_dataset() for source in (first, *others)]
            first = xr.merge(datasets, "minimal", "exact", combine_attrs="drop_conflicts")
        return cls(dict(first.coords.variables), dict(first.coords.xindexes))

    @classmethod
    def from_values(cls, name: Hashable, dims: Dims, values: Any) -> Self:
        """Return one new coordinate, with an index if it is named after its dimension."""
        if dims != (name,):
            return cls({name: xr.Variable(dims, values)}, {})
        index = xr.indexes.PandasIndex(values, name)
        return cls(dict(index.create_variables()), {name: index})

    def drop_dims(self, dims: Iterable[Hashable]) -> "Coords":
        """Return those that run along none of `dims`. An index goes with any of its variables."""
        dropped = set(dims)
        variables = {
            name: variable
            for name, variable in self.variables.items()
            if dropped.isdisjoint(variable.dims)
        }
        broken = {id(index) for name, index in self.indexes.items() if name not in variables}
        indexes = {name: index for name, index in self.indexes.items() if id(index) not in broken}
        return Coords(variables, indexes)

    def assign(self, other: "Coords") -> "Coords":
        """Return these coordinates and `other`, which wins where names clash."""
        kept = {name: index for name, index in self.indexes.items() if name not in other.variables}
        return Coords(self.variables | other.variables, kept | other.indexes)

    def to_data_array(self, variable: Any, name: Hashable) -> Any:
        """Return a DataArray of `variable` with these coordinates."""
        return compat.data_array(variable, name, *self)

    def to_dataset(self, variables: dict[Hashable, Any], attrs: dict[Any, Any]) -> Any:
        """Return a Dataset of `variables` with these coordinates."""
        return xr.Dataset(variables, xr.Coordinates(*self), attrs)


def merge_attrs(sources: Sequence[Any]) -> dict[Any, Any]:
    """Return the attributes on which no two sources differ."""
    all_attrs = [source.attrs for source in sources if source.attrs]
    if all(_is_subset(attrs, all_attrs[0]) for attrs in all_attrs[1:]):
        return dict(all_attrs[0]) if all_attrs else {}
    datasets = [xr.Dataset(attrs=attrs) for attrs in all_attrs]
    return xr.merge(datasets, combine_attrs="drop_conflicts").attrs


def _may_add_coords(source: Any, first: Any) -> bool:
    """Return False if `first`, with which `source` is aligned, surely has all its coordinates."""
    known, indexed = first.coords.variables, {*first.xindexes} & {*source.xindexes}
    for name, variable in source.coords.variables.items():
        same_index = name in indexed and _is_subset(variable.attrs, known[name].attrs)
        if not same_index and variable is not known.get(name):
            return True
    return False


def _is_subset(attrs: dict[Any, Any], others: dict[Any, Any]) -> bool:
    return all(name in others and others[name] is value for name, value in attrs.items())
