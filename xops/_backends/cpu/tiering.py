"""Tiered compilation: whether work runs in NumPy's own calls or in a compiled kernel."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import ParamSpec, TypeVar

from xops._backends import tuning

P = ParamSpec("P")
R = TypeVar("R")

# On fewer elements, kernels save microseconds, which do not repay the wait for Numba.
_FEWEST = 10_000


def tiered(
    kernel: Hashable, size: int, plain: Callable[P, R], compiled: Callable[[], Callable[P, R]]
) -> Callable[P, R]:
    """Return a function that does `plain`'s work on `size` elements, compiled where that pays.

    `compiled()` loads Numba and returns an equivalent of `plain`, with the same results. `kernel`
    names the machine code that it needs: calls with equal names share one compilation.
    """
    return compiled() if should_compile(size) else plain


def should_compile(size: int) -> bool:
    """Return whether work on `size` elements goes to a kernel."""
    fewest = tuning.forced("jit", {"always": 1, "never": float("inf")}) or _FEWEST
    return size >= fewest and has_numba()


@cache
def has_numba() -> bool:
    """Load Numba, which takes about half a second, and return whether it can compile."""
    try:
        import numba
    except (ImportError, RuntimeError):  # the latter once Python has begun to exit
        return False
    return not numba.config.DISABLE_JIT
