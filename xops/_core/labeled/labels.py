"""Aligning, merging and attaching labels.

xarray's own ways take a tenth of a millisecond each, so they are left out where there is nothing
for them to decide.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import xarray as xr

from xops.spec import DTypeError, ShapeError

Labeled = dict[str, Any]
"""xarray objects, by the name of their argument."""


class Coords(NamedTuple):
    """Coordinates as xarray holds them."""

    variables: dict[Hashable, Any]
    indexes: dict[Hashable, Any]

    @classmethod
    def of(cls, *sources: Any) -> Self:
        """Those of aligned objects, but for any on which two differ."""
        first, *others = sources
        labeled = [first, *(one for one in others if _adds_coords(one, first))]
        if len(labeled) > 1:
            frames = [source.coords.to_dataset() for source in labeled]
            labeled = [xr.merge(frames, "minimal", "exact", combine_attrs="drop_conflicts")]
        coords = labeled[0].coords
        return cls(dict(coords.variables), dict(coords.xindexes))

    def without(self, dims: Iterable[Hashable]) -> "Coords":
        """Those that run along none of `dims`. An index goes with any of its coordinates."""
        gone = set(dims)
        kept = {name: one for name, one in self.variables.items() if gone.isdisjoint(one.dims)}
        broken = [index for name, index in self.indexes.items() if name not in kept]
        whole = {n: one for n, one in self.indexes.items() if all(one is not b for b in broken)}
        return Coords(kept, whole)

    def beside(self, other: "Coords") -> "Coords":
        """These and `other`, which wins where names clash."""
        indexes = {name: one for name, one in self.indexes.items() if name not in other.variables}
        return Coords(self.variables | other.variables, indexes | other.indexes)

    def around_array(self, variable: Any, name: Hashable) -> Any:
        variables = {key: one.copy(deep=False) for key, one in self.variables.items()}
        return xr.DataArray(variable, variables, name=name, indexes=self.indexes, fastpath=True)

    def around_dataset(self, variables: dict[Hashable, Any], attrs: dict[Any, Any]) -> Any:
        return xr.Dataset(variables, xr.Coordinates(*self), attrs)


def coordinate(name: Hashable, dims: tuple[Hashable, ...], values: Any) -> Coords:
    """A new coordinate, with an index if it is a dimension's."""
    if dims != (name,):
        return Coords({name: xr.Variable(dims, values)}, {})
    index = xr.indexes.PandasIndex(values, name)
    return Coords(dict(index.create_variables()), {name: index})


def joined(labeled: Labeled, join: str) -> Labeled:
    """The objects aligned with each other."""
    if _are_aligned(*labeled.values()):
        return labeled
    try:
        return dict(zip(labeled, xr.align(*labeled.values(), join=join, copy=False), strict=True))
    except ValueError as error:
        raise ShapeError(f"{' and '.join(labeled)} do not align: {error}") from None


def following(x: Any, name: str, control: Any) -> Any:
    """`control` with the labels of `x`, in their order. It may have more, but not fewer."""
    if isinstance(control, xr.Dataset) and not isinstance(x, xr.Dataset):
        raise DTypeError(f"{name} is a Dataset; beside one array it must be a DataArray")
    if _are_aligned(x, control):
        return control
    common = joined({"x": x.coords, name: control.coords}, "inner")["x"]
    for dim, size in common.sizes.items():
        if size < x.sizes[dim]:
            raise ShapeError(f"{name} lacks {x.sizes[dim] - size} of x's labels along {dim!r}")
    return joined({"x": x, name: control}, "left")[name]


def common_attrs(sources: Sequence[Any]) -> dict[Any, Any]:
    """The attributes on which no two sources differ."""
    held = [source.attrs for source in sources if source.attrs]
    if all(_is_within(one, held[0]) for one in held[1:]):
        return dict(*held[:1])
    return xr.merge([xr.Dataset(attrs=one) for one in held], combine_attrs="drop_conflicts").attrs


def _adds_coords(source: Any, first: Any) -> bool:
    """False if `first`, with which it is aligned, is sure to have all its coordinates."""
    known, indexed = first.coords.variables, {*first.xindexes} & {*source.xindexes}
    return not all(
        one is known.get(name) or (name in indexed and _is_within(one.attrs, known[name].attrs))
        for name, one in source.coords.variables.items()
    )


def _is_within(attrs: dict[Any, Any], others: dict[Any, Any]) -> bool:
    return all(name in others and others[name] is value for name, value in attrs.items())


def _are_aligned(first: Any, *others: Any) -> bool:
    """Whether every size and index of `others` is one of `first`."""
    for other in others:
        indexes = first.xindexes
        if not other.sizes.items() <= first.sizes.items() or not all(
            type(indexes.get(name)) is type(index) and index.equals(indexes[name])
            for name, index in other.xindexes.items()
        ):
            return False
    return True
