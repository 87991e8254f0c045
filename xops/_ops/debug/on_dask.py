"""The guards as steps of a Dask graph."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import isnan
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.layers import ArraySliceDep

from xops._backends.dask.blockwise import blockwise
from xops._backends.places import Array, Place, place_of, to_host
from xops._backends.running import Deferred
from xops._ops.debug.checking import Block, Check, verify
from xops._ops.debug.printing import Print, emit, home_of, write
from xops._ops.debug.printout import Printout
from xops.spec import ArraySpec


def guard(place: Place, check: Check, x: Array) -> Array:
    """Each block is checked as it passes, in the task of its neighbours."""
    name = f"check_numerics-{tokenize(x, check.message, check.nan, check.inf)}"
    return _looked_at(x, partial(verify, check=check), name)


def show(place: Place, plan: Print, result: ArraySpec, x: Array) -> Array:
    """Every block of the result waits for one task, which prints from the edge blocks."""
    options = dict(np.get_printoptions())
    # Dask merges tasks of one name, but two equal calls must print twice.
    name = f"print_variable-{uuid4().hex}"
    if plan.on_device or any(map(isnan, x.shape)):
        return _looked_at(x, partial(_print_block, plan=plan, options=options), name)
    printout = Printout("", x.shape, options)
    excerpt = x
    for axis in printout.cut_axes:
        before = (slice(None),) * axis
        excerpt = da.concatenate([excerpt[*before, end] for end in printout.ends], axis)
    done = excerpt.map_blocks(
        Deferred(_print_once, plan, printout),
        drop_axis=range(x.ndim),
        name=f"print_once-{uuid4().hex}",
        meta=np.empty((), bool),
    )
    return da.map_blocks(_after, x, done, name=name, meta=x._meta)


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
    with (place := place_of(x)).current():
        look(place, x=x, block=block)
    return x


def _print_block(
    place: Place, plan: Print, options: dict[str, Any], x: Array, block: Block
) -> None:
    header = plan.header(f"dask block {block.number} of shape {x.shape}, {home_of(place, x)}")
    emit(place, plan, Printout(header, x.shape, options), x)


def _print_once(plan: Print, printout: Printout, excerpt: Array) -> Array:
    header = plan.header(f"dask over {home_of(place_of(excerpt), excerpt)}")
    _write_on_client(replace(printout, header=header).text(to_host(excerpt)))
    return np.array(True)


def _after(block: Array, done: Array) -> Array:
    return block


def _write_on_client(text: str) -> None:
    """As `distributed.print`, which however prints on the worker too."""
    if "distributed" in sys.modules:
        with suppress(ValueError):  # this task is not on a cluster's worker
            worker = sys.modules["distributed"].get_worker()
            return worker.log_event("print", {"args": (text,), "end": "", "flush": True})
    return write(text)
