"""Elementwise formulas, written once against the array API and run as one loop or kernel.

A formula is called once with a recording namespace (`recording`, `symbols`). The record becomes a
Numba loop (`host`) that threads share (`on_host`), or a CUDA kernel (`to_cuda`, `on_gpu`).
"""

from xops._backends.fusion.evaluation import call_plainly, evaluate
from xops._backends.fusion.extras import lookup, patch
from xops._backends.fusion.formula import Formula
from xops._backends.fusion.numbers import NUMBER_TYPES, Number, Tape
from xops._backends.fusion.on_host import staged
from xops._backends.fusion.program import Program, Unfusable
from xops._backends.fusion.recording import record
from xops._backends.fusion.replay import in_library, replayed
from xops._backends.fusion.symbols import BRANCHES, OVERWRITES, NeedsValues, Symbol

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
    "call_plainly",
    "evaluate",
    "in_library",
    "lookup",
    "patch",
    "record",
    "replayed",
    "staged",
]
