"""The processor's floating-point mode, which is each thread's own and which new threads inherit.

JAX's callback threads and `torch.set_flush_denormal` treat subnormal numbers as zero, also in
comparisons. xops works in the default mode, and leaves the caller's as it found it.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_SMALLEST_NORMAL = sys.float_info.min
_ENVIRONMENT_BYTES = 64  # no platform's `fenv_t` is larger


def is_default() -> bool:
    """Return whether this thread keeps subnormal numbers and rounds to nearest."""
    subnormal = _SMALLEST_NORMAL / 2
    return subnormal != 0 and 1 - subnormal == 1 + subnormal


def call_in_default(work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call `work` in the default mode, then restore this thread's."""
    if is_default():
        return work(*args, **kwargs)
    library, default = _c_library()
    saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    library.fegetenv(saved)
    try:
        library.fesetenv(default)
        return work(*args, **kwargs)
    finally:
        library.fesetenv(saved)


@cache
def _c_library() -> tuple[ctypes.CDLL, Any]:
    """Return the library that has `fesetenv`, and the value of its macro `FE_DFL_ENV`."""
    if sys.platform == "win32":
        all_traps_masked = 0x3F00003F
        return ctypes.CDLL("ucrtbase"), (ctypes.c_ulong * 2)(all_traps_masked, 0)
    if sys.platform == "darwin":
        library = ctypes.CDLL(None)
        return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))
    return ctypes.CDLL(None), ctypes.c_void_p(-1)
