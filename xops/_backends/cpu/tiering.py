"""Tiered compilation: whether work runs in NumPy's own calls or in a compiled kernel.

Loading Numba and compiling take seconds, and most programs end before that is repaid. So work
starts on the plain route, and moves to a kernel once it has spent as long there as the move costs.
That is the ski-rental rule: no program takes much over twice as long as with the better choice.
"""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache
from time import perf_counter
from typing import Generic, ParamSpec, TypeVar

from xops._backends import tuning
from xops._backends.cpu import numba_compat
from xops.spec import DomainError

P = ParamSpec("P")
R = TypeVar("R")

_PUBLIC_MODES = "auto", "always", "never"
# Tests and benchmarks can also force "warm": as "auto" is once every kernel has repaid its cost.
_FORCED_MODES = {mode: mode for mode in (*_PUBLIC_MODES, "warm")}

# On fewer elements a kernel saves microseconds at best.
_MIN_SIZE = 10_000
# What a move costs: Numba's start, once for a process, and a kernel's load from disk or compile.
_START_SECONDS = 0.4
_LOAD_SECONDS = 0.05
_COMPILE_SECONDS = 1.2
# A guess at the plain route's time for an element, until it has been measured.
_ELEMENT_SECONDS = 3e-9
# Work that would take this much extra memory on the plain route moves at once.
_MAX_SCRATCH_BYTES = 2**28


def jit_mode() -> str:
    """Return the mode that `tuning.force(jit=...)` or else `XOPS_JIT` sets."""
    return tuning.forced("jit", _FORCED_MODES) or _mode_from_environment()


@cache
def _mode_from_environment() -> str:
    mode = os.environ.get("XOPS_JIT") or "auto"
    if mode not in _PUBLIC_MODES:
        raise DomainError(
            f"the environment variable XOPS_JIT is {mode!r}; it must be 'auto', 'always' or 'never'"
        )
    return mode


def tiered(
    kernel: Hashable,
    size: int,
    plain: Callable[P, R],
    compiled: Callable[[], Callable[P, R]],
    *,
    scratch_bytes: int | None = None,
) -> Callable[P, R]:
    """Return a function that does `plain`'s work on `size` elements, compiled where that pays.

    `compiled()` loads Numba and returns an equivalent of `plain`, with the same results. `kernel`
    names the machine code that it needs: calls with equal names share one compilation, and their
    times add up. `scratch_bytes` is the most extra memory that `plain` takes, by default a copy.
    """
    mode = jit_mode()
    if mode == "never" or size < (1 if mode == "always" else _MIN_SIZE):
        return plain
    if scratch_bytes is None:
        scratch_bytes = 8 * size
    if mode != "auto" or scratch_bytes >= _MAX_SCRATCH_BYTES:
        if not numba_compat.is_usable():
            return plain
        _mark_compiled(kernel)
    return compiled() if _ledger[kernel].is_compiled else _Tiered(kernel, size, plain, compiled)


def has_compiled() -> bool:
    """Return whether any work has moved to a kernel, which shows that this is no short program."""
    return any(account.is_compiled for account in list(_ledger.values()))


class _Account:
    """What this process has spent on the plain route of one kernel."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.element_seconds = _ELEMENT_SECONDS
        self.is_compiled = False


_ledger: defaultdict[Hashable, _Account] = defaultdict(_Account)
# Held during a kernel's first call. Other threads stay on the plain route rather than wait. So does
# a child that is forked meanwhile, for which Numba may be half imported.
_moving = threading.Lock()


class _Tiered(Generic[P, R]):
    """A function that times its plain route, and leaves it when that pays."""

    def __init__(
        self,
        kernel: Hashable,
        size: int,
        plain: Callable[P, R],
        compiled: Callable[[], Callable[P, R]],
    ) -> None:
        self.kernel, self.size, self.plain, self.compiled = kernel, size, plain, compiled
        self.fast: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.fast is not None:
            return self.fast(*args, **kwargs)
        account = _ledger[self.kernel]
        if account.is_compiled:
            self.fast = self.compiled()
            return self.fast(*args, **kwargs)
        if self._pays(account) and _moving.acquire(blocking=False):
            try:
                if numba_compat.is_usable():
                    self.fast = self.compiled()
                    result = self.fast(*args, **kwargs)
                    _mark_compiled(self.kernel)
                    return result
            finally:
                _moving.release()
        start = perf_counter()
        result = self.plain(*args, **kwargs)
        seconds = perf_counter() - start
        account.seconds += seconds
        account.element_seconds = seconds / self.size
        return result

    def _pays(self, account: _Account) -> bool:
        """Return whether the plain route, with this call, would have cost as much as the move.

        A kernel must repay its own cost. Numba's start is repaid by all of them together.
        """
        expected = self.size * account.element_seconds
        if account.seconds + expected < _LOAD_SECONDS:
            return False
        accounts = list(_ledger.values())
        surplus = sum(other.seconds for other in accounts) - _START_SECONDS * (not has_compiled())
        budget = expected + min(account.seconds, surplus)
        return budget >= _COMPILE_SECONDS or (budget >= _LOAD_SECONDS and _is_on_disk(self.kernel))


def _note_name(kernel: Hashable) -> str:
    """Return the name of the empty file which says that `kernel` has been compiled.

    Its code's own name takes Numba to work out. A note that is out of date costs an early compile.
    """
    import hashlib

    lasting = re.sub(" at 0x[0-9a-fA-F]+", "", repr(kernel))
    return hashlib.sha256(f"{sys.prefix} {lasting}".encode()).hexdigest()


@cache
def _is_on_disk(kernel: Hashable) -> bool:
    from xops._backends.cpu import disk_cache

    return disk_cache.read(_note_name(kernel)) is not None


def _mark_compiled(kernel: Hashable) -> None:
    """Send later calls to `kernel`, and tell later processes that it is on disk."""
    if not _ledger[kernel].is_compiled:
        from xops._backends.cpu import disk_cache

        _ledger[kernel].is_compiled = True
        if not _is_on_disk(kernel):
            disk_cache.write(_note_name(kernel), b"")
