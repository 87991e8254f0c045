"""Dask's expression arrays (`array.query-planning`), as classic ones for the length of a call.

Ops build task graphs, which an expression cannot show or take. So an input is lowered to its graph,
and a result becomes an expression that holds one. Tasks keep their keys both ways, so that Dask
still sees what an op shares with the other uses of an array.

The interface of expressions is private throughout. Only this module uses it.
"""

from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import array_api_compat.dask.array
import dask.array.core as da
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import SerializableLock

from xops._backends.dask.compat import find
from xops._backends.dask.graphs import LazyMapping
from xops._backends.dask.rechunk import rechunk
from xops._backends.device import Array

_ExpressionArray = find("dask.array._array_expr._collection", "Array")
_ArrayExpr = find("dask.array._array_expr._expr", "ArrayExpr", "_layer", "finalize_compute")
_FromArray = find("dask.array._array_expr._io", "FromArray")

# `dask.array` now has functions for expressions, and the standard's namespace is made from it.
_CLASSIC_FUNCTIONS = {
    "broadcast_to": da.broadcast_to,
    "concat": da.concatenate,
    "permute_dims": da.Array.transpose,
}
namespace = SimpleNamespace(**vars(array_api_compat.dask.array) | _CLASSIC_FUNCTIONS)
"""The standard's namespace, in which the functions that ops call on lazy arrays are classic."""


class _FromClassic(_ArrayExpr):  # type: ignore[misc, valid-type]
    """An expression for a classic array. Dask's optimizer does not look inside it."""

    _parameters = ("array",)

    def __init__(self, *_: Any, **__: Any) -> None:
        """Keep Dask from reusing an instance of this name, which was built under other settings."""

    def __dask_tokenize__(self) -> Hashable:
        return self.array.name

    @property
    def _name(self) -> str:
        return self.array.name

    @property
    def _meta(self) -> Array:
        return self.array._meta

    @property
    def chunks(self) -> tuple[tuple[Any, ...], ...]:
        return self.array.chunks

    def _layer(self) -> dict[Any, Any]:
        return dict(self.array.dask.items())

    def finalize_compute(self) -> "_FromClassic":
        """Join the blocks for `compute`. Dask's own way fails for unknown sizes."""
        return _FromClassic(rechunk(self.array, tuple((size,) for size in self.shape)))


def to_classic(array: Array) -> Array:
    """Return an expression array as a classic one, and any other array as it is."""
    if not isinstance(array, _ExpressionArray):
        return array
    lowered = array.expr.optimize()
    graph = HighLevelGraph.merge(*map(_own_layers, lowered.walk()))
    return da.Array(graph, lowered.name, lowered.chunks, meta=lowered._meta)


def from_classic(array: Array) -> Array:
    """Return a classic array as an expression array, and any other array as it is."""
    return _ExpressionArray(_FromClassic(array)) if isinstance(array, da.Array) else array


def _own_layers(node: Any) -> HighLevelGraph:
    """Return what one node of an expression adds to the graph. Its tasks are made on first use."""
    if isinstance(node, _FromClassic):
        return node.array.dask
    if isinstance(node, _FromArray) and node.lock is True:
        node.lock = SerializableLock()  # else each copy of its tasks would get a lock of its own
    layer = MaterializedLayer(LazyMapping({}, [node._layer]))
    layer.collection_annotations = {"shape": node.shape, "dtype": node.dtype}
    needed = {dependency._name for dependency in node.dependencies()}
    return HighLevelGraph({node._name: layer}, {node._name: needed})
