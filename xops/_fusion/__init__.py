"""Elementwise formulas, written once against the array API and run as one loop or kernel.

A formula is called once with a recording namespace (`recording`, `symbols`). The record becomes a
Numba loop (`host`) that threads share (`on_host`), or a CUDA kernel (`to_cuda`, `on_gpu`).
"""

from xops._fusion.evaluation import call_plainly, evaluate
from xops._fusion.extras import apply_where, lookup
from xops._fusion.formula import Formula
from xops._fusion.numbers import NUMBER_TYPES, Number, Tape
from xops._fusion.on_host import specialize
from xops._fusion.program import Program, Unfusable
from xops._fusion.recording import record
from xops._fusion.replay import in_library, replayed
from xops._fusion.symbols import BRANCHES, OVERWRITES, NeedsValues, Symbol

__all__ = [
    "BRANCHES",
    "NUMBER_TYPES",
    "OVERWRITES",
    "Formula",
    "NeedsValues",
    "Number",
    "Program",
    "Symbol",
    "Tape",
    "Unfusable",
    "apply_where",
    "call_plainly",
    "evaluate",
    "in_library",
    "lookup",
    "record",
    "replayed",
    "specialize",
]
