"""The guards as steps of a Dask graph."""

import sys
from contextlib import suppress
from dataclasses import replace
from math import isnan
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from xops._backends.places import Array, Place, place_of, to_host
from xops._backends.running import Deferred
from xops._ops.debug.checking import Block, Check, verify
from xops._ops.debug.printing import Print, emit, home_of, write
from xops._ops.debug.printout import Printout
from xops.spec import ArraySpec


def guard(place: Place, check: Check, x: Array) -> Array:
    """Each block is checked as it passes, in the task of its neighbours."""
    look = Deferred(verify, check=check)
    return x.map_blocks(_look_at, look, token="check_numerics", meta=x._meta)


def show(place: Place, plan: Print, result: ArraySpec, x: Array) -> Array:
    """Every block of the result waits for one task, which prints from the edge blocks."""
    options = dict(np.get_printoptions())
    # Dask merges tasks of one name, but two equal calls must print twice.
    name = f"print_variable-{uuid4().hex}"
    if plan.on_device or any(map(isnan, x.shape)):
        look = Deferred(_print_block, plan=plan, options=options)
        return x.map_blocks(_look_at, look, name=name, meta=x._meta)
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


def _look_at(x: Array, look: Deferred, block_info: Any) -> Array:
    """Hand a block on, after `look` has seen it and where it lies."""
    info, place = block_info[0], place_of(x)
    origin = tuple(start for start, _ in info["array-location"])
    known = not any(map(isnan, info["shape"]))
    with place.current():
        look(place, x=x, block=Block(info["chunk-location"], origin if known else None))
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
