"""Launching a formula's kernel on CuPy arrays of any layout."""

from collections.abc import Sequence

import numpy as np

from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.fusion import to_cuda
from xops._backends.fusion.on_host import memory_order
from xops._backends.fusion.program import Dtype, Program
from xops._backends.places import Array, Place

_THREADS = 256
_PACK_BYTES = 16
# Loads that a thread has in flight. More hide latency, and make the kernel that much longer.
_PACKS = 2
# Steps up to which a formula is short enough for that to pay.
_SHORT = 300


class Kernel:
    """A formula for operands of given dtypes."""

    def __init__(self, program: Program, operands: list[tuple[Dtype, bool]], relaxed: bool) -> None:
        dense, strided = to_cuda.sources(program, operands, relaxed)
        self.dense = cuda.Kernel(dense, "dense", subnormals=True)
        self.strided = cuda.Kernel(strided, "strided", subnormals=True)
        self.operands, self.dtype = operands, program.steps[program.result].dtype
        moved = [self.dtype, *(dtype for dtype, number in operands if not number)]
        self.width = min(_PACK_BYTES // max(dtype.itemsize for dtype in moved), 4)
        self.packs = _PACKS if len(program.steps) <= _SHORT else 1

    def __call__(self, place: Place, arrays: Sequence[Array], dtype: str) -> Array:
        xp, shape = place.xp, np.broadcast_shapes(*(one.shape for one in arrays))
        given, views = [], []
        for one, (carried, number) in zip(arrays, self.operands, strict=True):
            if number:
                given.append(carried.type(one))
            else:
                there = place.put(one).astype(carried, copy=False)
                views.append(there if there.shape == shape else xp.broadcast_to(there, shape))
                given.append(views[-1])
        order = memory_order(views, shape)
        out = xp.empty(tuple(shape[axis] for axis in order), dtype=self.dtype)
        if out.size:
            self._launch(out, cuda.Layout.of(views, order), views, given)
        out = out.transpose([order.index(axis) for axis in range(len(order))])
        return out.astype(place.dtype(dtype), copy=False)

    def _launch(
        self, out: Array, layout: cuda.Layout, views: list[Array], given: list[Array]
    ) -> None:
        aligned = all(driver.address(one) % (self.width * one.itemsize) == 0 for one in views)
        if layout.dense and aligned:
            blocks = -(-out.size // (_THREADS * self.width * self.packs))
            self.dense(blocks, _THREADS, out, out.size, *given, WIDTH=self.width, PACKS=self.packs)
        else:
            blocks = cuda.blocks_for(out.size, _THREADS, _THREADS)
            self.strided(blocks, _THREADS, out, out.size, layout, *given, RANK=layout.rank)
