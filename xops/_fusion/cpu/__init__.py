"""Formulas on NumPy arrays of any layout: one compiled loop, whose pieces threads take in turn.

Under `XOPS_JIT=never`, and for what no loop is emitted for, the pieces take plain NumPy calls.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from operator import or_

import numpy as np

from xops._backends.cpu import threads
from xops._backends.cpu.memory import aligned_empty
from xops._backends.cpu.tiering import jit_mode
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.masked import default_fill, is_masked
from xops._backends.tiling import split_shape
from xops._fusion.evaluation import evaluate, evaluate_whole, result_order, specialize
from xops._fusion.formula import Formula

# Work of so few pieces is done in about the time that it takes to wake a thread and wait for it.
_MAX_SERIAL_PIECES = 2
# Elements in a piece for plain calls. Fewer spend more time in Python; more leave the cache.
_UNFUSED_PIECE_SIZE = 2**16
# Bytes of a result from which starting on a cache line saves more time than it takes.
_ALIGNED_FROM = 2**18

_FIRST = Formula(lambda xp, first, *others: first)
_ANY_MASK = Formula(lambda xp, like, *masks: reduce(or_, masks, False))


@specialize.register("numpy")
def specialize_cpu(
    ctx: DeviceContext, formula: Formula, *arrays: Array, dtype: str
) -> Callable[..., Array]:
    if any(is_masked(array) or not isinstance(array, np.ndarray) for array in arrays):
        return partial(
            _call_on_data, specialize_cpu(ctx, formula, *map(np.asarray, arrays), dtype=dtype)
        )
    shapes = {array.shape for array in arrays if array.ndim}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    size, order = prod(shape), result_order(arrays, shape)
    allocate = _allocator(shape, order, np.dtype(dtype))
    if size == 0 or jit_mode() == "never":
        return partial(_call_unfused, formula, order, allocate)

    from xops._fusion.cpu.loop import loop_for  # which loads llvmlite

    operands = [np.asarray(array).reshape(()) if array.size == 1 else array for array in arrays]
    loop = loop_for(formula, operands, dtype)
    if loop is None:
        return partial(_call_unfused, formula, order, allocate)
    fill, piece_size = loop.bind(shape, order, operands), loop.piece_size

    def call_serial(*arrays: Array) -> Array:
        fill(0, size, *arrays, out := allocate())
        return out

    def call_parallel(*arrays: Array) -> Array:
        out, starts = allocate(), range(0, size, piece_size)
        threads.parallel_map(
            lambda start: fill(start, min(start + piece_size, size), *arrays, out), starts
        )
        return out

    return call_serial if size <= _MAX_SERIAL_PIECES * piece_size else call_parallel


@evaluate_whole.register("numpy")
def evaluate_whole_cpu(
    ctx: DeviceContext, function: Callable[..., Array], *arrays: Array, dtype: str
) -> Array:
    # The copy has the shape, dtype and mask of any other result.
    return evaluate(ctx, _FIRST, function(np, *arrays), *arrays, dtype=dtype)


def _allocator(shape: tuple[int, ...], order: tuple[int, ...], dtype: Array) -> Callable[[], Array]:
    """Return a function that makes an empty dense array, with its axes in memory in `order`."""
    strides, nbytes = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis] = nbytes
        nbytes *= shape[axis]
    if nbytes < _ALIGNED_FROM:
        return lambda: np.ndarray(shape, dtype, None, 0, strides)
    byte = np.dtype(np.uint8)
    return lambda: np.ndarray(shape, dtype, aligned_empty((nbytes,), byte), 0, strides)


@np.errstate(all="ignore")
def _call_unfused(
    formula: Formula, order: tuple[int, ...], allocate: Callable[[], Array], *arrays: Array
) -> Array:
    """Run `formula` as plain NumPy calls, on pieces that stay in the cache."""
    result = allocate()
    out = np.atleast_1d(result.transpose(order))
    views = [np.broadcast_to(x, result.shape).transpose(order) if x.ndim else x for x in arrays]

    def fill(piece: tuple[slice, ...]) -> None:
        out[piece] = formula.function(np, *(x[piece] if x.ndim else x[None] for x in views))

    threads.parallel_map(fill, split_shape(out.shape, _UNFUSED_PIECE_SIZE))
    return result


def _call_on_data(call: Callable[..., Array], *arrays: Array) -> Array:
    """Call on the plain data of masked arrays and NumPy scalars, and join the masks."""
    values = call(*map(np.asarray, arrays))
    if not any(map(is_masked, arrays)):
        return values
    masks = [mask for mask in map(np.ma.getmask, arrays) if mask is not np.ma.nomask]
    mask = evaluate(HOST, _ANY_MASK, values, *masks, dtype="bool")
    return np.ma.MaskedArray(values, mask, fill_value=default_fill(values.dtype))
