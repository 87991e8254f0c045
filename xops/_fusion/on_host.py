"""A formula on NumPy arrays of any layout: cut into pieces, which threads take in turn."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from math import prod
from operator import attrgetter, or_
from typing import Any

import numpy as np

from xops._backends.cpu import has_numba, threads
from xops._backends.device import Array
from xops._backends.masked import default_fill
from xops._backends.tiling import split_shape
from xops._fusion.formula import Formula
from xops._fusion.layout import Layout
from xops._fusion.program import Unfusable

# Work of so few pieces is done in about the time that it takes to wake a thread and wait for it.
_FEWEST_PIECES = 3
# Elements in a piece for plain calls. Fewer spend more time in Python; more leave the cache.
_PLAIN_PIECE = 2**16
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
        fill = _kept[key] = specialize(formula, *arrays, dtype=dtype)
    return fill(*arrays)


def specialize(formula: Formula, *samples: Array, dtype: str) -> Callable[..., Array]:
    """`evaluate` for arrays of just the type, dtype, shape, strides and alignment of `samples`.

    Nothing checks that they are such arrays.
    """
    if any(type(one) is not np.ndarray and hasattr(one, "mask") for one in samples):
        return partial(_keeping_masks, specialize(formula, *map(np.asarray, samples), dtype=dtype))
    layout = Layout.of_result(samples)
    size, empty = prod(layout.shape), layout.maker(np.dtype(dtype))
    operands = [one.reshape(()) if one.size == 1 else one for one in samples]
    loop = formula.kernel(_loop, operands, dtype) if size else None
    if loop is None:
        return partial(_plainly, formula, layout, empty)
    fill, piece = loop.over(layout, operands), loop.piece

    def at_once(*arrays: Array) -> Array:
        fill(0, size, *arrays, out := empty())
        return out

    def in_pieces(*arrays: Array) -> Array:
        out, starts = empty(), range(0, size, piece)
        threads.parallel_map(
            lambda start: fill(start, min(start + piece, size), *arrays, out), starts
        )
        return out

    return at_once if size <= _FEWEST_PIECES * piece else in_pieces


def _loop(*recorded: Any) -> Any:
    if not has_numba():
        raise Unfusable
    from xops._fusion.host.loops import Loop

    return Loop(*recorded)


@np.errstate(all="ignore")
def _plainly(formula: Formula, layout: Layout, empty: Callable[[], Array], *arrays: Array) -> Array:
    result, (shape, order) = empty(), layout
    out = np.atleast_1d(result.transpose(order))
    views = [np.broadcast_to(one, shape).transpose(order) if one.ndim else one for one in arrays]

    def fill(box: tuple[slice, ...]) -> None:
        out[box] = formula.function(np, *(one[box] if one.ndim else one[None] for one in views))

    threads.parallel_map(fill, split_shape(out.shape, _PLAIN_PIECE))
    return result


def _keeping_masks(unmasked: Callable[..., Array], *arrays: Array) -> Array:
    values = unmasked(*map(np.asarray, arrays))
    masks = [mask for mask in map(np.ma.getmask, arrays) if mask is not np.ma.nomask]
    mask = evaluate(_ANY_MASK, [values, *masks], "bool")
    return np.ma.MaskedArray(values, mask, fill_value=default_fill(values.dtype))


_ANY_MASK = Formula(lambda xp, like, *masks: reduce(or_, masks, False))
