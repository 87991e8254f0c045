"""An elementwise function of eager arrays, mapped over the blocks of Dask's."""

from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np

from xops._backends.dask.blockwise import blockwise
from xops._backends.device import HOST, Array, common_context, context_of
from xops._backends.execution import Deferred, current_op
from xops.spec import ShapeError
from xops.spec.shapes import broadcast


def map_blocks(work: Callable[..., Array], arrays: Sequence[Array], dtype: str) -> Array:
    """Lazily `work(ctx, *blocks)`, which must give their broadcast shape and `dtype`."""
    rank = max(one.ndim for one in arrays)
    lazy = [one for one in arrays if context_of(one) is not HOST]
    indexed: list[Array] = []
    for one in arrays:
        if context_of(one) is HOST and one.ndim == 0:
            indexed += one, None
        else:
            indexed += _chunked(one, lazy), tuple(range(rank - one.ndim, rank))
    metas = [getattr(one, "_meta", one) for one in arrays]
    model = next((one for one in metas if context_of(one) is not HOST), None)
    if model is None:
        model = next((one for one in metas if np.ma.isMaskedArray(one)), np.empty(0))
    meta = da.utils.meta_from_array(model, rank, dtype)
    task = Deferred(_on_blocks, work)
    try:
        return blockwise(task, tuple(range(rank)), *indexed, meta=meta, token=current_op())
    except ValueError as error:
        raise ShapeError(
            "the arguments' chunks cannot be lined up, as their sizes are unknown; "
            "call compute_chunk_sizes() on them"
        ) from error


def _chunked(array: Array, lazy: Sequence[Array]) -> Array:
    """A NumPy array cut where the lazy ones are, so that it splits none of their blocks."""
    if context_of(array) is not HOST:  # Dask broadcasts an axis of length 1 only from one chunk
        return array.rechunk({axis: 1 for axis, size in enumerate(array.shape) if size == 1})
    chunks: list[Array] = ["auto"] * array.ndim
    for other in lazy:
        for axis in range(-min(array.ndim, other.ndim), 0):
            if other.shape[axis] == array.shape[axis]:
                chunks[axis] = other.chunks[axis]
    return da.from_array(array, chunks=tuple(chunks), asarray=False)


def _on_blocks(work: Callable[..., Array], *blocks: Array) -> Array:
    arrays = [np.asanyarray(one) if isinstance(one, np.generic) else one for one in blocks]
    broadcast({f"block {number}": one.shape for number, one in enumerate(arrays)})
    ctx = common_context(arrays)
    with ctx.current():
        return work(ctx, *arrays)
