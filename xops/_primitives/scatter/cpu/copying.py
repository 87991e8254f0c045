"""How kernels copy a row, in code that is compiled for its kind."""

from functools import lru_cache
from typing import NamedTuple

from xops._backends.cpu.intrinsics import copy, prefetch
from xops._backends.cpu.jit import helper

# The widest move to compile in. Two of them cost less than a call of memcpy, and more do not.
_WIDEST_MOVE = 128

Constant = tuple[int, ...]
"""A number as the length of a tuple, which is part of its type and so known to the compiler."""


class Form(NamedTuple):
    """A row of `width` bytes is copied in pieces of `piece` bytes."""

    width: int
    piece: int
    spaced: Constant
    """1 if each item is a piece, as they may lie apart, or 0 if the whole row is one."""
    moves: Constant
    """A piece takes one move, two that overlap, or none but a call of memcpy."""
    power: Constant
    """A move has `2**power` bytes."""


@lru_cache(maxsize=256)
def form_of(width: int, itemsize: int, spaced: bool) -> Form:
    """For rows of `width` bytes."""
    piece = itemsize if spaced else width
    power = piece.bit_length() - 1
    if 2**power > _WIDEST_MOVE:
        power = moves = 0
    else:
        moves = 1 if piece == 2**power else 2
    return Form(width, piece, (0,) * spaced, (0,) * moves, (0,) * power)


@helper
def width_of(form: Form) -> int:
    """The bytes of a row, as a constant where they are one."""
    return form.width if len(form.spaced) else _piece_of(form)


@helper
def copy_row(target: int, source: int, item_step: int, lead: int, form: Form) -> None:
    """Copy a row into one piece of memory. Spaced items prefetch `lead` bytes on, if not 0."""
    if not len(form.spaced):
        _copy_piece(target, source, form)
        return
    piece, end = _piece_of(form), target + form.width
    while target <= end - 4 * piece:  # LLVM does not unroll this by itself
        if lead:
            prefetch(source + lead)
        for k in range(4):
            _copy_piece(target + k * piece, source + k * item_step, form)
        target, source = target + 4 * piece, source + 4 * item_step
    for k in range(3):
        if target + k * piece < end:
            _copy_piece(target + k * piece, source + k * item_step, form)


@helper
def _piece_of(form: Form) -> int:
    return 1 << len(form.power) if len(form.moves) == 1 else form.piece


@helper
def _copy_piece(target: int, source: int, form: Form) -> None:
    move = 1 << len(form.power) if len(form.moves) else form.piece
    copy(target, source, move)
    if len(form.moves) == 2:
        copy(target + form.piece - move, source + form.piece - move, move)
