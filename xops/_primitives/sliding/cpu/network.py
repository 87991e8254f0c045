"""Small boxes that lack no value: a selection network, compiled for the box and its ranks.

The network serves a column of boxes at once. It sorts each row once, merges the rows that all the
boxes share, and drops what can no longer reach a wanted rank. Then it halves the column and goes on
(after Adams, "Fast median filters using separable sorting networks", 2021). Each of its steps is
one instruction on a vector of neighboring columns.
"""

import ctypes
from functools import lru_cache
from math import prod

import numpy as np

from xops._backends.cpu import llvm
from xops._backends.device import Array
from xops._backends.tiling import coalesce
from xops._primitives.sliding.cpu.tiles import Tile, offsets
from xops._primitives.sliding.window import Sizes

# The boxes in a column. More save few steps, and take longer to compile.
_HEIGHT = 4

Wires = list[str]

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int8, *[ctypes.c_void_p] * 5, *[ctypes.c_int64] * 5)
# For each run, and each vector in it. The last vector overlaps the one before. It returns 0 as
# soon as it has read a NaN.
_LOOPS = """
define i8 @slide(ptr %values, ptr %out, ptr %starts, ptr %targets, ptr %face,
                   i64 %runs, i64 %length, i64 %row_bytes, i64 %out_row_bytes, i64 %rank_bytes) {{
entry:
  %last = sub i64 %length, {vector_bytes}
  {offsets}
  br label %run
run:
  %number = phi i64 [0, %entry], [%next_number, %run_end]
  %start_at = getelementptr i64, ptr %starts, i64 %number
  %start = load i64, ptr %start_at
  %target_at = getelementptr i64, ptr %targets, i64 %number
  %target = load i64, ptr %target_at
  br label %vector
vector:
  %position = phi i64 [0, %run], [%next_position, %vector_end]
  %is_inside = icmp slt i64 %position, %last
  %at = select i1 %is_inside, i64 %position, i64 %last
  %source_at = add i64 %start, %at
  %row0 = getelementptr i8, ptr %values, i64 %source_at
  %out_at = add i64 %target, %at
  %out0.0 = getelementptr i8, ptr %out, i64 %out_at
  {body}
  br i1 %has_nan, label %failed, label %vector_end
vector_end:
  %next_position = add i64 %position, {vector_bytes}
  br i1 %is_inside, label %vector, label %run_end
run_end:
  %next_number = add i64 %number, 1
  %has_more = icmp slt i64 %next_number, %runs
  br i1 %has_more, label %run, label %done
done:
  ret i8 1
failed:
  ret i8 0
}}
"""


class _Network:
    """The steps that select `ranks` in a column of boxes, each `rows` by `columns`."""

    def __init__(self, rows: int, columns: int, ranks: tuple[int, ...]) -> None:
        self.rows, self.columns, self.ranks = rows, columns, ranks
        self.steps: dict[tuple[str, str], int] = {}
        """The pairs that are compared, in order. Step `n` gives `%min{n}` and `%max{n}`."""
        self.results = self._select(range(_HEIGHT), range(0), [], 0)
        """For each box, the wire of each rank."""

    def _select(self, boxes: range, seen: range, candidates: Wires, dropped: int) -> list[Wires]:
        """Go on from the sorted `candidates` of the rows `seen`, less the lowest `dropped`."""
        shared = range(boxes[-1], boxes[0] + self.rows)
        new_rows = [self._sorted_row(row) for row in shared if row not in seen]
        candidates = self._merge(candidates, self._merge_all(new_rows))
        unseen = (self.rows - len(shared)) * self.columns
        first = max(min(self.ranks) - unseen, dropped)
        candidates = candidates[first - dropped : max(self.ranks) - dropped + 1]
        if len(boxes) == 1:
            return [[candidates[rank - first] for rank in self.ranks]]
        halves = boxes[: len(boxes) // 2], boxes[len(boxes) // 2 :]
        return [box for half in halves for box in self._select(half, shared, candidates, first)]

    def _sorted_row(self, row: int) -> Wires:
        return self._merge_all([[f"%value{row}.{column}"] for column in range(self.columns)])

    def _merge_all(self, runs: list[Wires]) -> Wires:
        if not (half := len(runs) // 2):
            return runs[0] if runs else []
        return self._merge(self._merge_all(runs[:half]), self._merge_all(runs[half:]))

    def _merge(self, a: Wires, b: Wires) -> Wires:
        """Merge by Batcher's odd-even network (Knuth, TAOCP 5.3.4)."""
        if not a or not b:
            return a or b
        if len(a) == len(b) == 1:
            step = self.steps.setdefault((a[0], b[0]), len(self.steps))
            return [f"%min{step}", f"%max{step}"]
        (least, *even), odd = self._merge(a[::2], b[::2]), self._merge(a[1::2], b[1::2])
        merged = [least]
        for at in range(max(len(even), len(odd))):
            merged += self._merge(odd[at : at + 1], even[at : at + 1])
        return merged


@lru_cache(maxsize=32)
def _compile(dtype: np.dtype[np.generic], rows: int, columns: int, ranks: tuple[int, ...]) -> Array:
    """Return the loop for one network. LLVM drops the steps that reach no result."""
    network, vector_bytes = _Network(rows, columns, ranks), llvm.target().vector_bytes
    bits = 8 * dtype.itemsize
    element = {32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"
    vector = f"<{vector_bytes // dtype.itemsize} x {element}>"
    flags = vector.replace(element, "i1")
    less = {"f": "fcmp olt", "i": "icmp slt"}.get(dtype.kind, "icmp ult")

    def pointer(name: str, base: str, offset: str) -> str:
        return f"{name} = getelementptr i8, ptr {base}, i64 {offset}"

    entry, body, loaded = [], [], []
    for column in range(columns):
        entry.append(pointer(f"%offset_at{column}", "%face", str(8 * column)))
        entry.append(f"%offset{column} = load i64, ptr %offset_at{column}")
    for row in range(rows + _HEIGHT - 1):
        body.append(pointer(f"%row{row + 1}", f"%row{row}", "%row_bytes"))
        for column in range(columns):
            body.append(pointer(f"%at{row}.{column}", f"%row{row}", f"%offset{column}"))
            loaded.append(f"%value{row}.{column}")
            body.append(f"{loaded[-1]} = load {vector}, ptr %at{row}.{column}, align 1")
    nans, lanes = "zeroinitializer", f"i{vector_bytes // dtype.itemsize}"
    for n in range(0, len(loaded) if dtype.kind == "f" else 0, 2):
        body.append(f"%is_nan{n} = fcmp uno {vector} {loaded[n - 1]}, {loaded[n]}")
        body.append(f"%nans{n} = or {flags} {nans}, %is_nan{n}")
        nans = f"%nans{n}"
    body += [f"%nans = bitcast {flags} {nans} to {lanes}", f"%has_nan = icmp ne {lanes} %nans, 0"]
    for (a, b), n in network.steps.items():
        for name, first, second in ("min", a, b), ("max", b, a):
            body.append(f"%is_{name}{n} = {less} {vector} {first}, {second}")
            body.append(f"%{name}{n} = select {flags} %is_{name}{n}, {vector} {a}, {vector} {b}")
    for box, wires in enumerate(network.results):
        body.append(pointer(f"%out{box + 1}.0", f"%out{box}.0", "%out_row_bytes"))
        for k, wire in enumerate(wires):
            body.append(pointer(f"%out{box}.{k + 1}", f"%out{box}.{k}", "%rank_bytes"))
            body.append(f"store {vector} {wire}, ptr %out{box}.{k}, align 1")
    source = _LOOPS.format(
        vector_bytes=vector_bytes, offsets="\n".join(entry), body="\n".join(body)
    )
    return llvm.compile_function(source, "slide", _PROTOTYPE)


def select_into(out: Array, tile: Tile, ranks: tuple[int, ...]) -> bool:
    """Write the values at `ranks` to the rows of `out`, or return False if the tile is unfit.

    It is if it lacks a value, or is too small. The dtype is bool, an integer, float32 or float64.
    """
    if tile.where is not None:
        return False
    values, sizes = tile.values, tile.sizes
    if values.strides[-1] != values.itemsize:
        values = np.ascontiguousarray(values)
    runs = _plan_runs(tile.shape, sizes, values.itemsize, values.strides, out.strides)
    if runs is None:
        return False
    rows = next(size for size in sizes if size > 1)
    slide = _compile(values.dtype, rows, prod(sizes) // rows, ranks)
    return bool(slide(values.ctypes.data, out.ctypes.data, *runs))


@lru_cache(maxsize=32)
def _plan_runs(
    shape: Sizes, sizes: Sizes, itemsize: int, strides: Sizes, out_strides: Sizes
) -> tuple[object, ...] | None:
    """Return the loop's arguments from `starts` on, or None if no vector of columns fits."""
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    both = strides, out_strides[1:]
    others = *shape[:axis], 1, *shape[axis + 1 :]
    *outer, (length, run_strides) = coalesce(others, *both) or [(0, ())]
    is_long = length * itemsize >= llvm.target().vector_bytes
    if run_strides != (itemsize, itemsize) or not is_long or shape[axis] < _HEIGHT:
        return None
    tops = np.minimum(np.arange(0, shape[axis], _HEIGHT), shape[axis] - _HEIGHT)
    counts, row_bytes = tuple(count for count, _ in outer), [side[axis] for side in both]
    starts, targets = (
        np.add.outer(offsets(counts, tuple(pair[side] for _, pair in outer)), step * tops)
        for side, step in enumerate(row_bytes)
    )
    face = offsets(sizes[axis + 1 :], strides[axis + 1 :])
    pointers = (array.ctypes.data_as(ctypes.c_void_p) for array in (starts, targets, face))
    return *pointers, starts.size, length * itemsize, *row_bytes, out_strides[0]
