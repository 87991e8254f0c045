"""Libraries that implement a part of the array API standard, and which ops run on them.

`python -m tests.contract.libraries [OP ...]` rewrites the table in docs/arrays.md, for these
ops, or all.
"""

import re
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import cache
from io import StringIO
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import xops
from tests.backends import STANDARD, Backend
from tests.contract.samples import assert_right, collect, listed, one_of_each_form

PAGE = Path(__file__).parents[2] / "docs" / "arrays.md"
TABLE = re.compile(r"^\| Op \| marray .*?\n\n", re.MULTILINE | re.DOTALL)
GOOD = collect("GOOD")


@dataclass(frozen=True, kw_only=True)
class Library(Backend):
    title: str
    to_numpy: Callable
    computes: str | None = None
    """The method that computes a lazy array, which no call may reach."""
    slow: bool = False
    """It gets one sample of each form, and not all."""

    def get(self, result):
        return [self.to_numpy(part) for part in listed(result)]

    def computing_nothing(self):
        if self.computes is None:
            return nullcontext()
        return mock.patch(self.computes, side_effect=pytest.fail.Exception("the call computed"))

    def takes(self, sample):
        return all(self.holds(array.dtype) for array in sample.arrays())


def _marray(array):
    return _marray_namespace().asarray(array)


@cache
def _marray_namespace():
    import marray

    return marray.masked_namespace(np)  # each has a class of its own


def _mlx(array):
    import mlx.core as mx

    return mx.array(array, getattr(mx, array.dtype.name.replace("bool", "bool_")))


def _ndonnx(array):
    import ndonnx

    return ndonnx.asarray(array)


_graph_inputs = []


def _ndonnx_argument(array):
    import ndonnx

    argument = ndonnx.argument(shape=array.shape, dtype=ndonnx.asarray(array).dtype)
    _graph_inputs.append((argument, array))
    return argument


def run_onnx(result, inputs=_graph_inputs):
    """Export the graph that leads to `result`, and run it on pairs of an argument and its value."""
    import ndonnx
    import onnxruntime

    named = {f"input{number}": pair for number, pair in enumerate(inputs)}
    arguments = {name: argument for name, (argument, _) in named.items()}
    model = ndonnx.build(arguments, {"result": result}, drop_unused=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {used.name: named[used.name][1] for used in session.get_inputs()})[0]


def _cubed(array):
    import cubed

    return cubed.asarray(array)


def _compute_cubed(result):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NumPy's, in its tasks
        return np.asarray(result.compute())


def _sparse(array):
    import sparse

    return sparse.asarray(array)


_ONNX = STANDARD - {"complex64", "complex128"}
LIBRARIES = {
    library.name: library
    for library in [
        Library(
            "marray", _marray, ("marray",), STANDARD, title="marray", to_numpy=lambda x: x.data
        ),
        Library(
            "mlx",
            _mlx,
            ("mlx",),
            STANDARD - {"complex128"} | {"float16"},
            title="MLX",
            to_numpy=np.array,
        ),
        Library(
            "ndonnx",
            _ndonnx,
            ("ndonnx", "onnxruntime"),
            _ONNX,
            title="ndonnx constants",
            to_numpy=lambda x: x.unwrap_numpy(),
            slow=True,
        ),
        Library(
            "ndonnx-graph",
            _ndonnx_argument,
            ("ndonnx", "onnxruntime"),
            _ONNX,
            title="ndonnx arguments",
            to_numpy=run_onnx,
        ),
        Library(
            "cubed",
            _cubed,
            ("cubed",),
            STANDARD,
            title="Cubed",
            to_numpy=_compute_cubed,
            computes="cubed.core.array.compute",
            slow=True,
        ),
        Library(
            "sparse",
            _sparse,
            ("sparse",),
            STANDARD,
            title="pydata/sparse",
            to_numpy=lambda x: x.todense(),
            slow=True,
        ),
    ]
}


def is_refusal(library, error):
    """Return whether `error` names what the library lacks, or the mask that it would lose."""
    words = f"{library.needs[0]} (has no|cannot)|is a masked array"
    return isinstance(error, xops.DTypeError) and bool(re.search(words, str(error)))


def runs(library, sample):
    """Return True if a call is right, and False if it is refused. Anything else raises."""
    _graph_inputs.clear()
    arguments = sample.with_arrays(library.put)
    try:
        with library.computing_nothing():
            result = sample.function(**arguments)
    except xops.DTypeError as error:
        if not is_refusal(library, error):
            raise
        return False
    assert all(isinstance(part, type(library.put([0.0]))) for part in listed(result)), sample
    assert_right(library.get(result), sample)
    return True


def support(library, op):
    """Run the samples of `op`, and return the library's cell in its row of the table."""
    samples = [sample for sample in GOOD if sample.op == op and library.takes(sample)]
    forms = {str(sample): runs(library, sample) for sample in one_of_each_form(samples)}
    others = [] if library.slow else [sample for sample in samples if str(sample) not in forms]
    outcomes = [*forms.values(), *(runs(library, sample) for sample in others)]
    # An empty array, or integers in a guard, may pass where no real work can be done.
    return "yes" if all(outcomes) else "partly" if any(forms.values()) else "no"


def documented():
    """Return the cells of the table in the manual, by op and library."""
    _, _, *rows = TABLE.search(PAGE.read_text())[0].strip().splitlines()
    cells = [row.strip("| ").split(" | ") for row in rows]
    return {
        (op, library): cell
        for ops, *row in cells
        for op in re.findall(r"\w+", ops)
        for library, cell in zip(LIBRARIES, row, strict=True)
    }


def table(rerun):
    """Return the table, with the ops in `rerun` run again. Those that fare alike share a row."""
    rows, known = {}, {key: cell for key, cell in documented().items() if key[0] not in rerun}
    for op in xops.list_ops():
        cells = tuple(known.get((op, name)) or support(LIBRARIES[name], op) for name in LIBRARIES)
        rows.setdefault(cells, []).append(f"`{op}`")
    header = ["Op", *(library.title for library in LIBRARIES.values())]
    lines = [header, ["---"] * len(header), *([", ".join(ops), *row] for row, ops in rows.items())]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    with redirect_stdout(StringIO()):
        rewritten = table(sys.argv[1:] or xops.list_ops())
    PAGE.write_text(TABLE.sub(f"{rewritten}\n", PAGE.read_text()))
