"""The guards as steps of a Dask graph."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, product
from math import isnan
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import tokenize
from dask.layers import ArraySliceDep
from dask.task_spec import Task, TaskRef

from xops._backends.dask.blocks import as_array, concatenate_blocks
from xops._backends.dask.blockwise import blockwise, has_small_blocks
from xops._backends.dask.graphs import Graph, building, wait_for
from xops._backends.device import Array, DeviceContext, context_of, to_host
from xops._backends.execution import Deferred
from xops._ops.debug.checking import Block, Check, guard, verify
from xops._ops.debug.printing import Print, emit, home_of, show, write
from xops._ops.debug.printout import Printout
from xops.spec import ArraySpec


@guard.register("dask")
def guard_dask(ctx: DeviceContext, check: Check, x: Array) -> Array:
    """Each block is checked as it passes, in the task of its neighbors."""
    name = f"check_numerics-{tokenize(x, check.message, check.nan, check.inf)}"
    return _looked_at(x, partial(verify, check=check), name)


@show.register("dask")
@building()
def show_dask(ctx: DeviceContext, plan: Print, result: ArraySpec, x: Array) -> Array:
    """Every block of the result waits for one task, which prints from the edge blocks."""
    options = dict(np.get_printoptions())
    call = uuid4().hex  # Dask merges tasks of one name, but two equal calls must print twice
    if plan.on_device or any(map(isnan, x.shape)):
        look = partial(_print_block, plan=plan, options=options)
        return _looked_at(x, look, f"print_variable-{call}")
    graph, printout = Graph([x], call), Printout("", x.shape, options)
    cuts = [
        _pieces(sizes, printout.ends if axis in printout.cut_axes else [slice(None)])
        for axis, sizes in enumerate(x.chunks)
    ]
    pieces = []
    for number, piece in enumerate(product(*cuts)):
        cut = _cut, TaskRef((x.name, *(at for at, _ in piece))), [part for _, part in piece]
        pieces.append(
            Task(None, *cut) if has_small_blocks([x]) else graph.add("cut", (number,), *cut)
        )
    done = graph.add(
        "print", (), Deferred(_print_once, plan, printout, tuple(map(len, cuts))), *pieces
    )
    for index in np.ndindex(x.numblocks):
        graph.output(index, wait_for, done, TaskRef((x.name, *index)))
    return graph.array(x.chunks, x._meta)


def _pieces(sizes: Sequence[int], shown: Sequence[slice]) -> list[tuple[int, slice]]:
    """The blocks along an axis that hold what is shown of it, each with its part."""
    edges = [0, *accumulate(sizes)]
    return [
        (block, slice(max(start - low, 0), stop - low))
        for start, stop, _ in (part.indices(edges[-1]) for part in shown)
        for block, (low, high) in enumerate(pairwise(edges))
        if max(start, low) < min(stop, high)
    ] or [(0, slice(None))]


def _cut(block: Array, parts: list[slice]) -> Array:
    return as_array(block)[*parts, ...]


class _Whereabouts(ArraySliceDep):
    """An argument that tells each task where its block lies."""

    def __getitem__(self, number: tuple[int, ...]) -> Block:
        origin = tuple(starts[at] for starts, at in zip(self.starts, number, strict=True))
        return Block(number, None if any(isnan(one[-1]) for one in self.starts) else origin)


def _looked_at(x: Array, look: Callable[..., None], name: str) -> Array:
    """`x`, whose blocks are handed on after `look` has seen them."""
    axes = tuple(range(x.ndim))
    arguments = x, axes, _Whereabouts(x.chunks), axes
    work = Deferred(_look_at, look)
    return blockwise(work, axes, *arguments, name=name, meta=x._meta, align_arrays=False)


def _look_at(look: Callable[..., None], x: Array, block: Block) -> Array:
    with (ctx := context_of(x)).current():
        look(ctx, x=x, block=block)
    return x


def _print_block(
    ctx: DeviceContext, plan: Print, options: dict[str, Any], x: Array, block: Block
) -> None:
    header = plan.header(f"dask block {block.number} of shape {x.shape}, {home_of(ctx, x)}")
    emit(ctx, plan, Printout(header, x.shape, options), x)


def _print_once(plan: Print, printout: Printout, grid: tuple[int, ...], *pieces: Array) -> None:
    excerpt = concatenate_blocks(grid, *pieces)
    header = plan.header(f"dask over {home_of(context_of(excerpt), excerpt)}")
    _write_on_client(replace(printout, header=header).text(to_host(excerpt)))


def _write_on_client(text: str) -> None:
    """As `distributed.print`, which however prints on the worker too."""
    if "distributed" in sys.modules:
        with suppress(ValueError):  # this task is not on a cluster's worker
            worker = sys.modules["distributed"].get_worker()
            return worker.log_event("print", {"args": (text,), "end": "", "flush": True})
    return write(text)
