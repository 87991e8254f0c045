"""A pool of threads for kernels that release the GIL.

Numba's own `parallel=True` is no option: its layers abort when two threads enter at once, or
kill forked children.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from xops._backends.cpu import float_mode, numba_compat
from xops.spec import options

T = TypeVar("T")
R = TypeVar("R")


_count: int | None = None
_single_threaded: ContextVar[bool] = ContextVar("single_threaded", default=False)


def set_num_threads(n: int) -> None:
    """Set the most threads that a call on host arrays may use.

    The setting holds for the whole process, and results do not depend on it. Dask tasks use one
    thread each, whatever it is.

    Parameters
    ----------
    n : int
        The number of threads, the caller's among them; at least 1.

    Raises
    ------
    DomainError
        If `n` is not a positive integer.

    See Also
    --------
    get_num_threads : The present setting, and its default.

    Examples
    --------
    >>> import xops
    >>> before = xops.get_num_threads()
    >>> xops.set_num_threads(1)
    >>> xops.get_num_threads()
    1
    >>> xops.set_num_threads(before)
    """
    global _count
    _count = options.count("set_num_threads: n", n, 1)


def get_num_threads() -> int:
    """Return the most threads that a call on host arrays may use.

    Returns
    -------
    int
        What `set_num_threads` last set. The default is the number of cores that the process's
        affinity and its container's CPU quota allow, capped by ``OMP_NUM_THREADS``.

    See Also
    --------
    set_num_threads : Change the setting.

    Examples
    --------
    >>> import xops
    >>> xops.get_num_threads() >= 1
    True
    """
    return _count or _default_count()


@cache
def _default_count() -> int:
    try:
        from loky import cpu_count
    except RuntimeError:  # Python has begun to exit
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count(), int(limit)) if limit.isdecimal() and int(limit) else cpu_count()


def available() -> int:
    """Return the number of threads that the caller may use, its own among them.

    If it holds Numba's lock, a thread that had a kernel to compile would wait for it forever.
    """
    return 1 if _single_threaded.get() or numba_compat.is_compiling() else get_num_threads()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep work on the calling thread."""
    token = _single_threaded.set(True)
    try:
        yield
    finally:
        _single_threaded.reset(token)


def parallel_map(work: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """Return `[work(piece) for piece in pieces]`, computed by this thread and the pool's.

    Ctrl-C is seen between pieces, so keep each one short. If pieces fail, the error is that of
    the earliest, whatever the timing.
    """
    workers = min(available(), len(pieces)) - 1 if len(pieces) > 1 else 0
    if not workers:
        return [work(piece) for piece in pieces]
    _pool.grow_to(workers)
    return _Job(work, pieces).run(workers)


def per_thread(make: Callable[[], T]) -> tuple[Callable[[], T], dict[int, T]]:
    """Return a function that gives each thread its own result of `make`, and a dict of those."""
    states: dict[int, T] = {}

    def get() -> T:
        if threading.get_ident() not in states:
            states[threading.get_ident()] = make()
        return states[threading.get_ident()]

    return get, states


class _Job(Generic[T, R]):
    """Pieces that threads take in order, until none is left or one fails."""

    def __init__(self, work: Callable[[T], R], pieces: Sequence[T]) -> None:
        self.work = work
        self.waiting = list(enumerate(pieces))[::-1]
        self.results: list[Any] = [None] * len(pieces)
        self.errors: dict[int, Exception] = {}
        self.busy: list[threading.Lock] = []

    def take_pieces(self) -> None:
        while True:
            try:
                number, piece = self.waiting.pop()
            except IndexError:
                return
            try:
                self.results[number] = self.work(piece)
            except Exception as error:
                self.errors[number] = error
                self.waiting.clear()

    def assist(self) -> None:
        _single_threaded.set(True)
        with (lock := threading.Lock()):
            self.busy.append(lock)
            self.take_pieces()

    def run(self, workers: int) -> list[R]:
        """Take part, then wait for the workers that began; the rest will find nothing to do."""
        try:
            for _ in range(workers):
                _pool.calls.put(partial(copy_context().run, self.assist))
            with single_threaded():
                self.take_pieces()
        finally:
            self.waiting.clear()
            for lock in self.busy:
                lock.acquire()
            # A worker that has yet to wake holds this job, but must not keep its arrays alive.
            results, errors = self.results, self.errors
            del self.work, self.results, self.errors
        if errors:
            raise errors[min(errors)]
        return results


class _Pool:
    """Daemon threads, which unlike an executor's still serve calls made while Python exits."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0

    def grow_to(self, size: int) -> None:
        while self.size < size:
            serve = partial(float_mode.call_in_default, self.serve)
            threading.Thread(target=serve, name="xops", daemon=True).start()
            self.size += 1

    def serve(self) -> None:
        while True:
            self.calls.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
