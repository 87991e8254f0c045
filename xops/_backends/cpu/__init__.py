"""Running on the host: a thread pool, and Numba kernels with their disk cache."""

from functools import cache

# On fewer elements, kernels save microseconds, which do not repay the wait for Numba.
_FEWEST = 10_000


def compiles(size: int) -> bool:
    """Whether work on `size` elements goes to a kernel."""
    return size >= _FEWEST and has_numba()


@cache
def has_numba() -> bool:
    """Load Numba, which takes about half a second, and say whether it can compile."""
    try:
        import numba
    except (ImportError, RuntimeError):  # the latter once Python has begun to exit
        return False
    return not numba.config.DISABLE_JIT
