"""Numba kernels, cached on disk. Importing this module loads Numba.

Numba's `cache=True` raises on an unwritable folder or a truncated file, lets two processes
overwrite each other's entries, and misses changes to callees. So each compiled signature is kept
in `disk_cache`, under the `fingerprint` of all that it depends on.
"""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.extending import intrinsic

from xops._backends.cpu import disk_cache, llvm, numba_compat  # noqa: F401
from xops._backends.cpu.fingerprint import NoFingerprint, fingerprint

# No fast-math, not even fused multiply-add: a kernel must give the bits that NumPy's calls do.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__

# A child that was forked in the midst of a compile would inherit Numba's lock, held for good.
# Later hooks run first, so a fork takes this lock before `llvm`'s, as an `@overload` would.
if hasattr(os, "register_at_fork"):
    _lock = numba_compat.compiler_lock()
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, for Python to call."""
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS)
    stored = _StoredKernel(dispatcher)
    numba_compat.set_cache(dispatcher, stored.read, stored.write)
    dispatcher.compile = partial(_compile_uninterrupted, dispatcher.compile)
    return dispatcher


def lean_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `kernel` that makes no array, without reference counts and their atomics."""
    dispatcher = kernel(function)
    numba_compat.disable_reference_counts(dispatcher)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Make `function` callable from kernels, which inline it."""
    return numba.njit(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
    )


def entry(dispatcher: Any, *samples: Any, any_strides: bool = False) -> Callable[..., Any]:
    """Return a kernel compiled for arguments like `samples`. It checks nothing: pass no others.

    Writable and read-only arrays share one version: a kernel must write only to its outputs.
    With `any_strides`, all layouts share one too.
    """
    signature = tuple([_type_of(sample, any_strides) for sample in samples])
    return numba_compat.entry_point(dispatcher, signature)


def _type_of(sample: Any, any_strides: bool) -> Any:
    if isinstance(sample, np.ndarray):
        layout = "C" if sample.flags.c_contiguous else "F" if sample.flags.f_contiguous else "A"
        return _array_type(sample.dtype, sample.ndim, "A" if any_strides else layout)
    return numba.int64 if type(sample) is int and sample < 2**63 else numba.typeof(sample)


@cache
def _array_type(dtype: np.dtype[Any], ndim: int, layout: str) -> Any:
    return numba.types.Array(numba.from_dtype(dtype), ndim, layout)


@intrinsic
def dense(typing: Any, array: Any) -> Any:
    """Retype a C-contiguous array as such, in a kernel, so that LLVM vectorizes loops over it."""
    return array.copy(layout="C")(array), numba_compat.borrow


def read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return a read-only view, so that Numba need not compile once for each writability."""
    view = array.view()
    view.setflags(write=False)
    return view


def _compile_uninterrupted(compile_: Callable[[Any], Any], signature: Any) -> Any:
    """Compile where Ctrl-C cannot reach: within Numba it can be lost, or leave a lock held.

    Only the main thread gets signals. If it holds Numba's lock already, no other can compile.
    """
    if threading.current_thread() is not threading.main_thread() or numba_compat.is_compiling():
        return compile_(signature)
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(compile_(signature))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="xops-compile")
    thread.start()
    compiled = outcome.result()
    thread.join()
    return compiled


class _StoredKernel:
    """The compiled signatures of one kernel, on disk."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self.names: dict[Any, str] = {}

    def read(self, signature: Any, target: tuple[Any, ...]) -> bytes | None:
        function = self.dispatcher.py_func
        try:
            name = fingerprint(self.dispatcher, signature, target, _VERSIONS)
        except NoFingerprint:
            function.__qualname__ = function.__name__
            return None
        # Machine code is linked by name, which the closures of one function would share.
        function.__qualname__ = f"{function.__name__}_{name[:16]}"
        self.names[signature] = name
        return disk_cache.read(name)

    def write(self, signature: Any, code: bytes) -> None:
        if name := self.names.pop(signature, None):
            disk_cache.write(name, code)
