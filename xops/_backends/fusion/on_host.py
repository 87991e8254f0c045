"""A formula on NumPy arrays of any layout: cut into pieces, which threads take in turn."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from xops._backends.cpu import has_numba, threads
from xops._backends.fusion.formula import Formula
from xops._backends.fusion.program import Unfusable
from xops._backends.places import Array

# Elements in a piece. Fewer spend more time in Python; more leave the cache when they are copied.
_PIECE = 2**17


def evaluate(formula: Formula, arrays: Sequence[Array], dtype: str) -> Array:
    shape = arrays[0].shape
    for one in arrays:
        if type(one) is not np.ndarray and hasattr(one, "mask"):
            return _keeping_masks(formula, arrays, dtype)
        if one.ndim and one.shape != shape:
            shape = np.broadcast_shapes(shape, one.shape)
    fill: Callable[..., None] = formula.kernel(_loop, arrays, dtype) or partial(_fill, formula)
    if prod(shape) <= _PIECE:
        out = np.empty(shape, dtype)
        fill(out, arrays)
        return out

    order = memory_order(arrays, shape)
    views = [np.broadcast_to(one, shape).transpose(order) if one.ndim else one for one in arrays]
    out = np.empty([shape[axis] for axis in order], dtype)
    threads.spread(
        lambda piece: fill(out[piece], [one[piece] if one.ndim else one for one in views]),
        threads.boxes(out.shape, _PIECE),
    )
    return out.transpose(np.argsort(order))


def memory_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> list[int]:
    """The axes of the result, outermost first, as the first operand that fills it has them."""
    for one in arrays:
        if one.shape == shape and 0 not in one.strides:
            return sorted(range(len(shape)), key=lambda axis: -abs(one.strides[axis]))
    return list(range(len(shape)))


def _loop(*recorded: Any) -> Callable[..., None]:
    if not has_numba():
        raise Unfusable
    from xops._backends.fusion.loops import Loop

    return Loop(*recorded)


def _fill(formula: Formula, out: Array, arrays: Sequence[Array]) -> None:
    out[...] = formula.function(np, *np.atleast_1d(*arrays, out)[:-1])


def _keeping_masks(formula: Formula, arrays: Sequence[Array], dtype: str) -> Array:
    values = evaluate(formula, [np.asarray(one) for one in arrays], dtype)
    mask = np.zeros_like(values, bool)
    for one in arrays:
        mask |= np.ma.getmask(one)
    return np.ma.masked_array(values, mask)
