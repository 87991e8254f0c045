"""A pool of threads for kernels that release the GIL.

Numba's own `parallel=True` is no option: its layers abort when two threads enter at once, or
kill forked children.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from xops.spec import options

T = TypeVar("T")
R = TypeVar("R")


def _default_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, int(asked)) if asked.isdecimal() and int(asked) else cores or 1


_count = _default_count()
_alone: ContextVar[bool] = ContextVar("alone", default=False)


def set_num_threads(n: int) -> None:
    """Let each call on host arrays use up to `n` threads. Results do not depend on it."""
    global _count
    _count = options.count("set_num_threads: n", n, 1)


def get_num_threads() -> int:
    """The most threads that a call uses: by default the CPU affinity, capped by OMP_NUM_THREADS."""
    return _count


def available() -> int:
    """The threads that the caller may use, its own among them."""
    return 1 if _alone.get() else _count


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep work on the calling thread."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def parallel_map(work: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
    """`[work(piece) for piece in pieces]`, on the calling thread and the pool's.

    Ctrl-C is seen between pieces, so keep each one short. If pieces fail, the error is that of
    the earliest, whatever the timing.
    """
    helpers = min(available(), len(pieces)) - 1
    if helpers < 1:
        return [work(piece) for piece in pieces]
    _pool.grow_to(helpers)
    return _Job(work, pieces).run(helpers)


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

    def help(self) -> None:
        _alone.set(True)
        with (lock := threading.Lock()):
            self.busy.append(lock)
            self.take_pieces()

    def run(self, helpers: int) -> list[R]:
        """Take part, then wait for the helpers that began; the rest will find nothing to do."""
        try:
            for _ in range(helpers):
                _pool.calls.put(partial(copy_context().run, self.help))
            with single_threaded():
                self.take_pieces()
        finally:
            self.waiting.clear()
            for lock in self.busy:
                lock.acquire()
            # A helper that has yet to wake holds this job, but must not keep its arrays alive.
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
            threading.Thread(target=self.serve, name="xops", daemon=True).start()
            self.size += 1

    def serve(self) -> None:
        while True:
            self.calls.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)
