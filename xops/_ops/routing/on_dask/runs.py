"""Cutting data, and the indices or ids that steer it, into the same runs of consecutive rows.

The order of rows decides which write is the last, and how a partition's outputs are arranged.
Taken in row-major order, the blocks of a `Pair` hold the rows in row-major order too.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from math import isnan, nan, prod
from operator import add
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.task_spec import TaskRef

from xops._backends.dask.graphs import Graph, Index
from xops._backends.dask.rechunk import Chunks, rechunk
from xops._backends.dask.settings import task_bytes
from xops._backends.device import Array, common_context, has_values
from xops._ops.routing.on_dask.blocks import Labels

# Data takes on the chunks of lazy indices or ids while its blocks stay below this. Arrays that
# are partitioned by the same ids then line up, though nobody knows their sizes.
_LARGEST_BLOCK = 2**27
INDEX_BYTES = 4
"""What a row takes in transit, beside its data."""


class Run(NamedTuple):
    """Consecutive rows of a pair."""

    block: Index
    """Its block, along the axes that the data and the control share."""
    labels: Labels
    rows: float
    control: Array
    """Its indices or ids, if they were at hand at the call; else None."""


class Pair(NamedTuple):
    """Indices or ids, and their data, in blocks that line up."""

    control: Array
    """A Dask array, unless the runs hold its values."""
    data: da.Array
    runs: list[Run]

    @property
    def lazy(self) -> list[da.Array]:
        return [self.data] if has_values(self.control) else [self.control, self.data]

    def sizes(self) -> list[float]:
        """The bytes in each run's largest block of data, with an index for each row."""
        width = prod(self.data.chunksize[self.control.ndim :]) * self.data.itemsize
        return [run.rows * (width + INDEX_BYTES) for run in self.runs]


def batches(sizes: Sequence[float]) -> list[slice]:
    """Runs of so many bytes, in stretches that are each work for one task."""
    starts, most, held = [], task_bytes(), nan
    for number, size in enumerate(sizes):
        held += size
        if not held < most:  # so one of unknown size stays by itself
            starts.append(number)
            held = size
    return [slice(*ends) for ends in pairwise([*starts, len(sizes)])]


def chunks_of(array: Array) -> Chunks:
    """The chunks of a Dask array; any other is one block."""
    return tuple((size,) for size in array.shape) if has_values(array) else array.chunks


def narrowed(control: Array, stop: int) -> Array:
    """A copy for the graph of indices or ids that are at hand, and all in `[0, stop)`."""
    return control.astype(np.min_scalar_type(-stop - 1), order="C")


def meta_of(arrays: Sequence[da.Array], ndim: int, dtype: Any) -> Array:
    """The meta of a result, whose blocks are on a device if those of any of `arrays` are."""
    ctx = common_context(array._meta for array in arrays)
    with ctx.current():
        return ctx.xp.empty((0,) * ndim, dtype=dtype)


def line_up(names: tuple[str, str], control: Array, data: Array, columns: Chunks) -> Pair:
    """Cut both into runs, and the rows of `data` into `columns`."""
    lead = _lead_chunks(control, data, columns)
    if isnan(sum(control.shape) + sum(data.shape[: control.ndim])):
        lined, data = _line_up_unknown(control, data, lead, columns)
        lead = lined.chunks
        control = control if has_values(control) and not isnan(lined.size) else lined
    else:
        lead = _row_major(lead)
        control = control if has_values(control) else rechunk(control, lead)
        data = _chunked(data, lead + columns)
    return Pair(control, data, list(_runs(names, control, lead)))


def _lead_chunks(control: Array, data: Array, columns: Chunks) -> Chunks:
    """The chunks along the shared axes that set the size of a run."""
    own = chunks_of(data)[: control.ndim]
    if has_values(control):
        return own
    theirs = control.chunks
    block_bytes = prod(map(max, theirs + columns)) * data.dtype.itemsize
    fits = block_bytes <= _LARGEST_BLOCK or prod(map(max, theirs)) <= prod(map(max, own))
    return theirs if fits or has_values(data) else own


def _row_major(chunks: Chunks) -> Chunks:
    """Blocks of about the same size, each of them one stretch in row-major order."""
    if all(len(sizes) == 1 for sizes in chunks[1:]):
        return chunks
    shape, items = tuple(map(sum, chunks)), prod(map(max, chunks))
    if items == 0:
        return normalize_chunks(-1, shape)
    steps = [max(items // prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return normalize_chunks(tuple(steps), shape)


def _chunked(array: Array, chunks: Chunks) -> da.Array:
    return da.from_array(array, chunks) if has_values(array) else rechunk(array, chunks)


def _line_up_unknown(
    control: Array, data: Array, lead: Chunks, columns: Chunks
) -> tuple[da.Array, da.Array]:
    """With unknown sizes, only the first axis can stay cut."""

    def cut(array: Array, first: tuple[Any, ...], *last: tuple[Any, ...]) -> da.Array:
        return _chunked(array, (first, *((n,) for n in array.shape[1 : control.ndim]), *last))

    theirs, own = chunks_of(control)[0], chunks_of(data)[0]
    unknown = isnan(sum(theirs)), isnan(sum(own))
    if not any(unknown):
        return cut(control, lead[0]), cut(data, lead[0], *columns)
    data = cut(data, own, *columns)
    if len(theirs) == len(own) and (all(unknown) or len(own) == 1):  # Dask's own assumption
        return cut(control, theirs), data
    return _dealt_out(cut(control, (sum(theirs),)), data), data


def _dealt_out(control: da.Array, data: da.Array) -> da.Array:
    """The one block of `control`, cut where the blocks of `data` turn out to end."""
    graph = Graph([control, data], "dealt out")
    whole, last = TaskRef((control.name, *[0] * control.ndim)), data.numblocks[0] - 1
    start: Any = 0
    for n in range(last + 1):
        block = TaskRef((data.name, n, *[0] * (data.ndim - 1)))
        stop = None if n == last else graph.add("offset", (n,), _end, start, block)
        graph.output((n, *[0] * (control.ndim - 1)), _between, whole, start, stop)
        start = stop
    return graph.array(((nan,) * (last + 1), *control.chunks[1:]), control._meta)


def _end(start: int, block: Array) -> int:
    return start + len(block)


def _between(whole: Array, start: int, stop: int | None) -> Array:
    return whole[start:stop]


def _runs(names: tuple[str, str], control: Array, lead: Chunks) -> Iterator[Run]:
    indices = product(*(range(len(sizes)) for sizes in lead))
    origins = product(*(accumulate(sizes[:-1], initial=0) for sizes in lead))
    at_hand = has_values(control)
    for index, origin, shape in zip(indices, origins, product(*lead), strict=True):
        values = control[*map(slice, origin, map(add, origin, shape)), ...] if at_hand else None
        labels = Labels(*names, index, None if isnan(sum(origin)) else origin)
        yield Run(index, labels, prod(shape), values)
