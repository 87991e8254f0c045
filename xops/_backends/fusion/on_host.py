"""A formula on NumPy arrays of any layout: cut into pieces, which threads take in turn."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from xops._backends.cpu import has_numba, threads
from xops._backends.fusion.formula import Formula
from xops._backends.fusion.program import Unfusable
from xops._backends.memory_order import by_address
from xops._backends.places import Array

# Plain steps in a piece of a loop's work. Fewer spend more time in Python, and in waking a thread
# for less than it costs; more leave threads idle at the end.
_WORK = 2**22
# What reading or writing a byte of an array costs, in plain steps.
_BYTE_COST = 1
# Elements in a piece for plain calls. Fewer spend more time in Python; more leave the cache.
_PLAIN_PIECE = 2**15
# Staged formulas. A program uses a few layouts over and over, or else never repeats one.
_MOST_KEPT = 512

_kept: dict[Hashable, Callable[..., Array]] = {}
_layout = attrgetter("__class__", "shape", "dtype", "strides", "flags.aligned")


def evaluate(formula: Formula, arrays: Sequence[Array], dtype: str) -> Array:
    """`formula` of NumPy arrays, by what was staged for the last ones like them."""
    key = formula, dtype, *map(_layout, arrays)
    if (fill := _kept.get(key)) is None:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        fill = _kept[key] = staged(formula, *arrays, dtype=dtype)
    return fill(*arrays)


def staged(formula: Formula, *samples: Array, dtype: str) -> Callable[..., Array]:
    """`evaluate` for arrays of just the type, dtype, shape, strides and alignment of `samples`.

    Nothing checks that they are such arrays.
    """
    if any(type(one) is not np.ndarray and hasattr(one, "mask") for one in samples):
        return partial(_keeping_masks, staged(formula, *map(np.asarray, samples), dtype=dtype))
    shape = np.broadcast_shapes(*(one.shape for one in samples))
    order = memory_order(samples, shape)
    operands = [one.reshape(()) if one.size == 1 else one for one in samples]
    loop = formula.kernel(_loop, operands, dtype) if prod(shape) else None
    if loop is None:
        return partial(_plainly, formula, shape, order, dtype)

    fill = loop.over(_lined_up(operands, shape, order))
    size, empty = prod(shape), _maker(shape, order, dtype)
    moved = np.dtype(dtype).itemsize + sum(one.itemsize for one in operands if one.ndim)
    # Pieces start where tiles do, so that no element's bits depend on how threads share them.
    piece = -(-_WORK // (loop.cost + _BYTE_COST * moved) // loop.tile) * loop.tile

    def at_once(*arrays: Array) -> Array:
        fill(0, size, *arrays, out := empty())
        return out

    def in_pieces(*arrays: Array) -> Array:
        out = empty()
        starts = range(0, size, piece)
        threads.spread(lambda start: fill(start, min(start + piece, size), *arrays, out), starts)
        return out

    return at_once if size <= piece else in_pieces


def memory_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> list[int]:
    """The axes of the result, outermost first, as the first operand that fills it has them."""
    for one in arrays:
        if one.shape == shape and 0 not in one.strides and not one.flags.c_contiguous:
            return list(by_address(shape, one.strides))
        if one.shape == shape and one.flags.c_contiguous:
            break
    return list(range(len(shape)))


def _lined_up(arrays: Sequence[Array], shape: tuple[int, ...], order: list[int]) -> list[Array]:
    """Views with the axes of the result, in its order. Numbers stay as they are."""
    return [np.broadcast_to(one, shape).transpose(order) if one.ndim else one for one in arrays]


def _maker(shape: tuple[int, ...], order: list[int], dtype: str) -> Callable[[], Array]:
    """What makes a dense array whose axes lie in memory in this order."""
    if order == sorted(order):
        return partial(np.empty, shape, np.dtype(dtype))
    strides = np.empty([shape[axis] for axis in order], dtype).strides
    strides = tuple(strides[order.index(axis)] for axis in range(len(shape)))
    return lambda: np.ndarray(shape, dtype, strides=strides)


def _loop(*recorded: Any) -> Any:
    if not has_numba():
        raise Unfusable
    from xops._backends.fusion.host.loops import Loop

    return Loop(*recorded)


@np.errstate(all="ignore")
def _plainly(
    formula: Formula, shape: tuple[int, ...], order: list[int], dtype: str, *arrays: Array
) -> Array:
    result = _maker(shape, order, dtype)()
    out = np.atleast_1d(result.transpose(order))
    views = _lined_up(arrays, shape, order)

    def fill(box: tuple[slice, ...]) -> None:
        out[box] = formula.function(np, *(one[box] if one.ndim else one[None] for one in views))

    threads.spread(fill, threads.boxes(out.shape, _PLAIN_PIECE))
    return result


def _keeping_masks(unmasked: Callable[..., Array], *arrays: Array) -> Array:
    values = unmasked(*map(np.asarray, arrays))
    mask = np.zeros_like(values, bool)
    for one in arrays:
        if (own := np.ma.getmask(one)) is not np.ma.nomask:
            mask |= own
    return np.ma.masked_array(values, mask)
