"""Numba kernels and their disk cache. Importing this module loads Numba.

Numba's `cache=True` raises on an unwritable folder or a truncated file, lets two processes
overwrite each other's entries, misses changes to callees, and cannot hold generated code. So
each compiled signature is kept here as one checked file, named by a hash of all it depends on.
"""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache, lru_cache, partial
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, imputils, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from xops._backends.cpu import disk_cache
from xops._backends.cpu.fingerprint import NoFingerprint, fingerprint

# Of the fast-math flags only fused multiply-add is safe: the others delete NaN checks.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
# Numba's settings that change the code it generates.
_SETTINGS = (
    "OPT",
    "BOUNDSCHECK",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "DEBUGINFO_DEFAULT",
    "USING_SVML",
)


# A child that was forked in the midst of a compile would inherit Numba's lock, held for good.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, for Python to call."""
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher._cache = _DiskCache(dispatcher)
    dispatcher.compile = partial(_off_main_thread, dispatcher.compile)
    return dispatcher


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that makes no array, and so does without reference counts and their atomics."""
    dispatcher = kernel(function)
    dispatcher.targetoptions["_nrt"] = False
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Make `function` callable from kernels, which take its code into their own."""
    return numba.njit(
        function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS
    )


def generated(source: str, name: str, scope: Mapping[str, Any] | None = None) -> Any:
    """The kernel that `source` defines as `name`. `scope` holds the global names that it uses."""
    return _generated(source, name, tuple((scope or {}).items()))


def entry(dispatcher: Any, *samples: Any, any_strides: bool = False) -> Callable[..., Any]:
    """A kernel as compiled for arguments like `samples`. It checks nothing, so pass no others.

    Writable and read-only arrays share one version: a kernel must write only to its outputs.
    With `any_strides`, all layouts share one too.
    """
    signature = tuple([_type_of(sample, any_strides) for sample in samples])
    known = dispatcher.overloads.get(signature)
    return known.entry_point if known else dispatcher.compile(signature)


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
    """In a kernel: a C-contiguous array, typed as such so that LLVM can vectorize loops over it."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return imputils.impl_ret_borrowed(context, builder, signature.return_type, *arguments)

    return array.copy(layout="C")(array), lower


def read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A read-only view. Numba compiles anew for each writability, so inputs all go in as this."""
    view = array.view()
    view.setflags(write=False)
    return view


@lru_cache(maxsize=512)
def _generated(source: str, name: str, scope: tuple[tuple[str, Any], ...]) -> Any:
    names = {"__name__": __name__, **dict(scope)}
    exec(source, names)
    return kernel(names[name])


def _off_main_thread(work: Callable[[Any], Any], signature: Any) -> Any:
    """Ctrl-C reaches only the main thread. Within Numba it can be lost, or leave a lock held."""
    if threading.current_thread() is not threading.main_thread():
        return work(signature)
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(signature))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="xops-compile")
    thread.start()
    compiled = outcome.result()
    thread.join()
    return compiled


class _DiskCache(caching.NullCache):
    """The compiled signatures of one kernel."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self.names: dict[Any, str] = {}

    def load_overload(self, signature: Any, context: Any) -> Any:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        settings = [repr(getattr(numba.config, name)) for name in _SETTINGS]
        target = context.codegen().magic_tuple()
        try:
            name = fingerprint(self.dispatcher, signature, target, versions, settings)
        except NoFingerprint:
            return None
        self.names[signature] = name
        # Machine code is linked by name, which closures and generated functions would share.
        function = self.dispatcher.py_func
        function.__qualname__ = f"{function.__name__}_{name[:16]}"
        if (payload := disk_cache.read(name)) is None:
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Dynamic globals are addresses that hold in this process alone.
        if signature in self.names and not compiled.library.has_dynamic_globals:
            disk_cache.write(self.names[signature], serialize.dumps(compiled._reduce()))
