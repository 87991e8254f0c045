"""The scan on the host: one read, on all threads, of the values' bits."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xops._backends.cpu import should_compile, threads
from xops._backends.device import Array, DeviceContext
from xops._backends.masked import is_masked
from xops._backends.strides import memory_order
from xops._backends.tiling import split_shape
from xops._primitives.scan.portable import any_found, bad_bits

# Bytes in a thread's piece: enough to hide the cost of handing it over.
_PIECE = 2**22
# Rows shorter than this are read down their columns.
_SHORT_ROW = 8


class _Format(NamedTuple):
    """Where a dtype shows that a value is bad."""

    word: np.dtype[Any]
    telling: slice
    """Which of an item's words to look at."""
    bad: tuple[int, int, int, bool | None]
    """`bad_bits`, and True if bytes are swapped."""


@any_found.register("numpy")
def any_found_cpu(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> Any:
    scan = staged_scan(x, nan, inf)
    return scan(x) if scan else NotImplemented


def staged_scan(x: Array, nan: bool, inf: bool) -> Callable[[Array], bool] | None:
    """`any_found` for arrays of the type, dtype and layout of `x`; None if no kernel serves."""
    form = _format(x.dtype, nan, inf)
    if form is None or not should_compile(x.size):
        return None
    from xops._backends.cpu.jit import entry
    from xops._primitives.scan.cpu_kernels import any_between

    word, telling, (magnitude, low, width, swap) = form
    masked = is_masked(x)
    sample, flags = np.empty((0, 0), word), np.empty((0, 0), np.int8)
    bounds = (*map(word.type, (magnitude, low, width)), swap)  # as wide as the words, no wider
    bare = entry(any_between, sample, None, *bounds, any_strides=True)
    if not masked and x.flags.forc and x.flags.aligned and x.nbytes <= _PIECE and not telling.step:
        row = 1, x.nbytes // word.itemsize
        return lambda x: bare(np.ndarray(row, word, x), None, magnitude, low, width, swap)
    under_mask = entry(any_between, sample, flags, *bounds, any_strides=True) if masked else bare

    # Each stored value is read once and in the order of addresses, but a mask may differ over one.
    once = slice(None) if masked else slice(1)
    forwards = tuple(slice(None, None, np.sign(step)) if step else once for step in x.strides)
    order = memory_order(x.shape, x.strides)

    def words(x: Array) -> Array:
        return np.asarray(x)[forwards].transpose(order)[..., None].view(word)[..., telling]

    shape = words(x).shape
    first = _first_axis_of_rows(words(x))
    pieces = split_shape(shape, _PIECE // x.itemsize * shape[-1])

    def rows(piece: Array) -> Array:
        matrix = piece.reshape(-1, prod(piece.shape[first:]))
        matrix = matrix if matrix.flags.aligned else matrix.copy()
        return matrix.T if matrix.shape[1] < _SHORT_ROW else matrix

    def scan(x: Array) -> bool:
        bits = words(x)
        if len(pieces) == 1 and not bare(rows(bits), None, *form.bad):
            return False
        if not masked or x.mask is np.ma.nomask:
            return any(
                threads.parallel_map(lambda at: bare(rows(bits[at]), None, *form.bad), pieces)
            )
        mask = x.mask.view(np.int8)[forwards].transpose(order)[..., None]
        mask = mask if mask.shape == shape else np.broadcast_to(mask, shape)
        return any(
            threads.parallel_map(
                lambda at: under_mask(rows(bits[at]), rows(mask[at]), *form.bad), pieces
            )
        )

    return scan


def _format(dtype: np.dtype[Any], nan: bool, inf: bool) -> _Format | None:
    if dtype.char not in "gG":
        magnitude, low, width = bad_bits(
            dtype if dtype.isnative else dtype.newbyteorder(), nan, inf
        )
        bad = int(magnitude), int(low), width, None if dtype.isnative else True
        return _Format(low.dtype, slice(None), bad)
    # The 80 bits of x86 end in the exponent, which alone cannot tell NaN from infinity.
    if (
        nan
        and inf
        and dtype.isnative
        and (np.finfo(dtype).nmant, np.longdouble().nbytes) == (63, 16)
    ):
        return _Format(np.dtype(np.uint16), slice(4, None, 8), (0x7FFF, 0x7FFF, 0, None))
    return None


def _first_axis_of_rows(array: Array) -> int:
    """The first of the last axes that one stride runs through."""
    reach = None
    for axis in reversed(range(array.ndim)):
        if array.shape[axis] > 1:
            if reach not in (None, array.strides[axis]):
                return axis + 1
            reach = array.strides[axis] * array.shape[axis]
    return 0
