"""A kernel on disk serves for as long as all that was compiled into it is the same."""

import sys
from types import ModuleType

import numba
import pytest

from xops._backends.cpu import numba_compat

SHARED = """
from typing import NamedTuple
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload
from xops._backends.cpu.jit import helper

CONSTANT = 10
UNUSED = 0
SCALE = 2
TABLE = np.array([20, 30])

class Pair(NamedTuple):
    first: int
    second: int

class Emitter:
    def offset(self):
        return 40

EMITTER = Emitter()

@helper
def inner():
    "Its docstring."
    return 50 * SCALE

@helper
def outer(default=60):
    return inner() + default

@intrinsic
def emitted(typing):
    return numba.int64(), lambda *_: ir.IntType(64)(70 + EMITTER.offset())

def overloaded():
    raise NotImplementedError

@overload(overloaded)
def _overloaded():
    return lambda: 80
"""
KERNEL = """
import shared
from shared import outer, overloaded
from xops._backends.cpu.jit import kernel

def make(captured):
    @kernel
    def total(pair):
        named = shared.CONSTANT + shared.TABLE[1] + captured + pair.first
        return named + outer() + shared.emitted() + overloaded()
    return total

total = make(90)
"""
TOTAL = 10 + 30 + 90 + 1 + (50 * 2 + 60) + (70 + 40) + 80


@pytest.fixture
def load(tmp_path_factory, monkeypatch):
    """Import the two modules anew, with `old` replaced by `new` in their source."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "fingerprints"))

    # As in a new process, Numba's registries hold nothing from earlier versions of the modules.
    extensions = numba_compat.extensions

    def load(old="", new=""):
        earlier = {id(entry[0]) for entry in extensions()}
        monkeypatch.setattr(
            numba_compat, "extensions", lambda: [e for e in extensions() if id(e[0]) not in earlier]
        )
        for name, source in ("shared", SHARED), ("kernels", KERNEL):
            monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
            exec(source.replace(old, new), vars(module))
        return sys.modules["shared"], module

    shared, kernels = load()
    assert kernels.total(shared.Pair(1, 2)) == TOTAL
    return load


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("CONSTANT = 10", "CONSTANT = 11", 1),
        ("[20, 30]", "[20, 31]", 1),
        ("return 40", "return 41", 1),
        ("50 * SCALE", "50 + SCALE", -48),
        ("SCALE = 2", "SCALE = 3", 50),
        ("default=60", "default=61", 1),
        ("70 +", "71 +", 1),
        ("lambda: 80", "lambda: 81", 1),
        ("make(90)", "make(91)", 1),
        ("first: int\n    second: int", "second: int\n    first: int", 1),
    ],
)
def test_a_change_to_what_a_kernel_reaches_compiles_it_anew(load, old, new, change):
    shared, kernels = load(old, new)
    assert kernels.total(shared.Pair(1, 2)) == TOTAL + change


@pytest.mark.parametrize(
    ("old", "new"),
    [("UNUSED = 0", "UNUSED = 1"), ('"Its docstring."', ""), ("\n@", "\n# A comment.\n\n@")],
)
def test_other_changes_do_not(load, old, new):
    shared, kernels = load(old, new)
    assert kernels.total(shared.Pair(1, 2)) == TOTAL
    assert kernels.total.stats.cache_hits


def test_a_helper_that_was_compiled_before_a_change_is_not_stored_under_it(load):
    shared, kernels = load("SCALE = 2", "SCALE = 4")
    kernels.total(shared.Pair(1, 2))
    shared.SCALE = 5
    kernels.total(shared.Pair(1.0, 2.0))
    shared, kernels = load("SCALE = 2", "SCALE = 5")
    assert kernels.total(shared.Pair(1.0, 2.0)) == TOTAL + 150


def test_the_optimization_level_is_part_of_the_key(load, monkeypatch):
    monkeypatch.setattr("numba.config.OPT", type(numba.config.OPT)(1))
    shared, kernels = load()
    assert kernels.total(shared.Pair(1, 2)) == TOTAL
    assert not kernels.total.stats.cache_hits
