"""How kernels copy a row, in code that is compiled for its kind."""

from functools import lru_cache

from xops._backends.cpu.jit import helper
from xops._ops.routing.on_numpy.addresses import copy

# The widest move to compile in. Two of them cost less than a call of memcpy, and more do not.
_WIDEST_MOVE = 128

Constant = tuple[int, ...]
"""A number that is the length of a tuple, and so part of its type and known to the compiler."""

Form = tuple[int, int, Constant, Constant, Constant]
"""The bytes of a row and of a piece of it; the base-2 logarithm of a move's bytes; the moves that
copy a piece; and 1 if each item is a piece, or 0 if the row is."""


@lru_cache(maxsize=256)
def form_of(width: int, itemsize: int, spaced: bool) -> Form:
    """For rows of `width` bytes, which are copied whole or, if `spaced`, item by item."""
    size = itemsize if spaced else width
    power = size.bit_length() - 1
    if 2**power > _WIDEST_MOVE:
        power = moves = 0
    else:
        moves = 1 if size == 2**power else 2
    return width, size, (0,) * power, (0,) * moves, (0,) * spaced


def is_spaced(form: Form) -> bool:
    """Whether the items of a row may lie apart."""
    return len(form[-1]) == 1


@helper
def width_of(form: Form) -> int:
    """The bytes of a row, as a constant where they are one."""
    width, _, power, moves, spaced = form
    return 1 << len(power) if len(moves) == 1 and not len(spaced) else width


@helper
def copy_row(target: int, source: int, item_step: int, form: Form) -> None:
    """Copy a row into one piece of memory."""
    width, size, power, moves, spaced = form
    if not len(spaced):
        _copy_piece(target, source, form)
        return
    size = 1 << len(power) if len(moves) == 1 else size
    end = target + width
    while target <= end - 4 * size:  # LLVM does not unroll this by itself
        for k in range(4):
            _copy_piece(target + k * size, source + k * item_step, form)
        target, source = target + 4 * size, source + 4 * item_step
    for k in range(3):
        if target + k * size < end:
            _copy_piece(target + k * size, source + k * item_step, form)


@helper
def _copy_piece(target: int, source: int, form: Form) -> None:
    """By one move, by two that overlap, or with no moves of our own by a call."""
    _, size, power, moves, _ = form
    move = 1 << len(power)
    copy(target, source, move if len(moves) else size)
    if len(moves) == 2:
        copy(target + size - move, source + size - move, move)
