"""Launching a formula's kernel on CuPy arrays of any layout."""

from collections.abc import Sequence

import numpy as np

from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.device import Array, DeviceContext
from xops._fusion import to_cuda
from xops._fusion.layout import result_order
from xops._fusion.program import Operands, Program

_THREADS = 256
_PACK_BYTES = 16
# Loads that a thread has in flight. More hide latency, and make the kernel that much longer.
_PACKS = 2
# Steps up to which a formula is short enough for that to pay.
_SHORT = 300


class Kernel:
    """A formula for operands of given dtypes."""

    def __init__(self, program: Program, operands: Operands, relaxed: bool) -> None:
        dense, strided = to_cuda.sources(program, operands, relaxed)
        self.dense = cuda.Kernel(dense, "dense", subnormals=True)
        self.strided = cuda.Kernel(strided, "strided", subnormals=True)
        self.operands, self.dtype = operands, program.steps[program.result].dtype
        self.dtype_name = self.dtype.name
        moved = [self.dtype, *(dtype for dtype, number in operands if not number)]
        self.width = min(_PACK_BYTES // max(dtype.itemsize for dtype in moved), 4)
        self.packs = _PACKS if len(program.steps) <= _SHORT else 1

    def __call__(self, ctx: DeviceContext, arrays: Sequence[Array], dtype: str) -> Array:
        given, there = [], []
        for one, (carried, number) in zip(arrays, self.operands, strict=True):
            if number:
                given.append(carried.type(one))
            else:
                given.append(ctx.to_device(one if one.dtype == carried else one.astype(carried)))
                there.append(given[-1])
        shape = there[0].shape
        if all(one.shape == shape and one.flags.c_contiguous for one in there):
            out = ctx.xp.empty(shape, dtype=self.dtype)
            self._fill(out, given, there)
        else:
            shape = np.broadcast_shapes(*(one.shape for one in there))
            views = [ctx.xp.broadcast_to(one, shape) for one in there]
            order = result_order(views, shape)
            out = ctx.xp.empty(tuple(shape[axis] for axis in order), dtype=self.dtype)
            self._fill(out, given, [one.transpose(order) for one in views])
            out = out.transpose([order.index(axis) for axis in range(len(order))])
        return out if dtype == self.dtype_name else out.astype(ctx.dtype(dtype))

    def _fill(self, out: Array, given: list[Array], views: list[Array]) -> None:
        """`views` shows the arrays among `given` in the shape of `out`."""
        if out.size == 0:
            return
        if all(
            one.flags.c_contiguous and driver.address(one) % (self.width * one.itemsize) == 0
            for one in views
        ):
            blocks = -(-out.size // (_THREADS * self.width * self.packs))
            self.dense(blocks, _THREADS, out, out.size, *given, WIDTH=self.width, PACKS=self.packs)
        else:
            blocks, layout = cuda.blocks_for(out.size, _THREADS, _THREADS), cuda.Layout.of(views)
            self.strided(blocks, _THREADS, out, out.size, layout, *given, RANK=layout.rank)
