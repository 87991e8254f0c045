"""The host's memory: how much there is, and where in it a result starts."""

import os
from contextlib import suppress
from ctypes import addressof, c_char
from functools import cache
from math import prod
from typing import Any

import numpy as np

CACHE_LINE = 64
_LARGEST_SCRATCH_BYTES = 2**23
# Where Linux states a container's limit, in cgroups v2 and v1.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@cache
def machine_memory() -> int:
    """Return the machine's memory in bytes, or the container's or process's limit if less."""
    import psutil

    sizes = [psutil.virtual_memory().total]
    if os.name == "posix":
        import resource

        for kind in resource.RLIMIT_AS, resource.RLIMIT_DATA:
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                sizes.append(limit)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError), open(path) as file:  # no such file, or "max"
            sizes.append(int(file.read()))
    return min(sizes)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Return an uninitialized array that starts on a cache line, which NumPy's need not.

    A vector across two lines takes twice as long, and JAX copies a result that starts elsewhere.
    """
    buffer = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    address = addressof(c_char.from_buffer(buffer.data))
    return np.ndarray(shape, dtype, buffer, offset=-address % CACHE_LINE)


@cache
def keep_freed_memory() -> None:
    """Spare each tile the page faults of its scratch, which cost several times its work.

    glibc hands freed memory back to the system until it has seen a larger block freed.
    """
    np.empty(_LARGEST_SCRATCH_BYTES, np.uint8)
