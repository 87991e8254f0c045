"""Rules for how the dimensions of an op's result follow from those of its arguments.

A rule speaks of dimensions by name, and so decides what becomes of xarray's labels.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

Dims = tuple[Hashable, ...]


class Resized(NamedTuple):
    """A dimension that keeps its name, but not its length or its labels."""

    name: Hashable


class OptionDims(NamedTuple):
    """The dimensions of an option that holds numbers, which become a coordinate."""

    option: str
    coordinate: str


GROUPS = Resized(object())
"""The dimension of groups, which takes its name and labels from what forms them."""


class LabelCount(int):
    """The number of groups that labels form. A value whose label is missing has an id of -1."""


ResultDims = Callable[[Dims, Dims, Mapping[str, Any]], Sequence[Hashable | Resized | OptionDims]]
"""From the inputs' dimensions, those that the op works along, and the arguments to the result's."""


def _unchanged(dims: Dims, along: Dims, arguments: Mapping[str, Any]) -> Dims:
    return dims


class DimsRule(NamedTuple):
    """By default the inputs broadcast by name, and the result has all their dimensions."""

    result: ResultDims = _unchanged
    follows: str | None = None
    """The input that alone gives the dimensions and labels. The others are aligned to it."""
    axis: str | None = None
    """The option that names the dimensions to work along. The op gets their positions."""
    per_axis: str | None = None
    """An option that may hold an item for each of those, of which a variable may lack some."""
    queries: str | None = None
    """An input that has a length and labels of its own along `axis`, which the result takes. It may
    add dimensions too."""
    caption: str | None = None
    """A text option to which the name of a Dataset's variable is added."""
    groups: tuple[str, str] | None = None
    """The input of ids that form `GROUPS`, and the option that counts those. In place of the ids
    users may give what `groupby` takes."""


BROADCAST = DimsRule()


def reduction(of: str, leading: OptionDims | None = None) -> DimsRule:
    """Return the rule of an op that has NumPy's `axis` and `keepdims`, and reduces input `of`."""
    return DimsRule(partial(_reduced, leading), follows=of, axis="axis")


def grouped_reduction(of: str, leading: OptionDims | None = None) -> DimsRule:
    """Return the rule of a `reduction` that may keep apart the groups of `by` and `num_groups`."""
    return reduction(of, leading)._replace(groups=("by", "num_groups"))


def _reduced(
    leading: OptionDims | None, dims: Dims, along: Dims, arguments: Mapping[str, Any]
) -> list[Hashable]:
    kept = [dim for dim in dims if arguments["keepdims"] or dim not in along]
    result = [Resized(dim) if dim in along else dim for dim in kept]
    if along and arguments.get("by") is not None:
        first = min(map(dims.index, along))
        result[first : first + bool(arguments["keepdims"])] = [GROUPS]
    return result if leading is None else [leading, *result]


def windowed(of: str, window: str, axis: str, leading: OptionDims | None = None) -> DimsRule:
    """Return the rule of an op that has a result for the window at each element of input `of`."""
    added = [] if leading is None else [leading]
    return DimsRule(lambda dims, *_: [*added, *dims], follows=of, axis=axis, per_axis=window)


def resized(of: str) -> DimsRule:
    """Return the rule of an op that gives input `of` another length along `axis`."""
    return DimsRule(_resized, follows=of, axis="axis")


def queried(of: str, queries: str) -> DimsRule:
    """Return the rule of an op that answers `queries` about the lanes of input `of`."""
    return resized(of)._replace(queries=queries)


def _resized(dims: Dims, along: Dims, arguments: Mapping[str, Any]) -> list[Hashable]:
    return [Resized(dim) if dim in along else dim for dim in dims]
