"""The same values, as users hold them: in any order in memory, with gaps, swapped or misaligned."""

from math import prod

import numpy as np

from tests.stress.draws import weighted

_ORDERS = weighted(C=5, Fortran=2, shuffled=1)
_GAPS = weighted(none=7, step=1, reversed=1, padded=1)
_ODDITIES = weighted(none=14, read_only=3, big_endian=2, misaligned=1)
_FILLER = 0xFF  # NaN in floats and -1 in indices, so that reading a gap shows


def lay_out(draw, name, values, buffers):
    """A copy of `values` in a layout that `draw` picks. Its memory is added to `buffers`."""
    if isinstance(values, np.ma.MaskedArray):
        mask = values.mask
        if mask is not np.ma.nomask:
            mask = np.array(mask, order=draw.pick(f"{name} mask order", "CF"))
            buffers.append(mask)
        return np.ma.MaskedArray(lay_out(draw, name, values.data, buffers), mask)
    if values.dtype.hasobject:
        return values.copy(draw.pick(f"{name} order", "CF"))
    if values.size and 0 in values.strides:
        stored = values[tuple(slice(None if step else 1) for step in values.strides)]
        return np.broadcast_to(lay_out(draw, name, stored.copy(), buffers), values.shape)

    oddity = draw.pick(f"{name} oddity", _ODDITIES)
    dtype = values.dtype.newbyteorder(">") if oddity == "big_endian" else values.dtype
    shape, cut = _with_gaps(draw, name, values.shape)
    order, offset = _axis_order(draw, name, values.ndim), int(oddity == "misaligned")
    buffers.append(np.full(prod(shape) * dtype.itemsize + offset, _FILLER, np.uint8))
    whole = np.ndarray([shape[axis] for axis in order], dtype, buffers[-1], offset)
    held = whole.transpose([order.index(axis) for axis in range(len(order))])[(*cut, ...)]
    held[...] = values
    held.setflags(write=oddity != "read_only")
    return held


def _with_gaps(draw, name, shape):
    """The shape of a larger array, and the slices that cut `shape` out of it."""
    shape, cut = list(shape), [slice(None)] * len(shape)
    gaps = draw.pick(f"{name} gaps", _GAPS)
    if gaps != "none" and shape and all(shape):
        axis = draw.pick(f"{name} gaps along", range(len(shape)))
        if gaps == "padded":
            cut[axis] = slice(shape[axis])
            shape[axis] += 1
        else:
            step = -1 if gaps == "reversed" else draw.pick(f"{name} step", (2, 3, -2))
            cut[axis] = slice(None, None, step)
            shape[axis] = (shape[axis] - 1) * abs(step) + 1  # the last element ends the buffer
    return shape, cut


def _axis_order(draw, name, ndim):
    order = draw.pick(f"{name} order", _ORDERS) if ndim > 1 else "C"
    if order == "shuffled":
        return draw.order(f"{name} axes", ndim)
    return list(range(ndim))[:: 1 if order == "C" else -1]
