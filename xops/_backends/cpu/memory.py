"""How much memory the host has."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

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
