"""The host's memory: how much there is, and where in it a result starts."""

import os
from contextlib import suppress
from ctypes import addressof, c_char
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

CACHE_LINE = 64
# Where Linux states a container's limit, in cgroups v2 and v1.
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


@cache
def machine_memory() -> int:
    """The bytes of the machine, or the limit of the container or process if that is less.

    It is 16 GiB where the system does not say.
    """
    if not hasattr(os, "sysconf"):
        return 2**34
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    sizes = [limit for limit in limits if limit != resource.RLIM_INFINITY]
    sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            sizes.append(int(Path(path).read_text()))
    return min(sizes)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """An empty array of plain bytes that starts on a cache line, which NumPy's need not.

    A vector across two lines takes twice as long, and JAX copies a result that starts elsewhere.
    """
    room = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -addressof(c_char.from_buffer(room.data)) % CACHE_LINE)
