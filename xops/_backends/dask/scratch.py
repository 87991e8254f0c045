"""Scratch files on one machine, which last as long as one run of a graph."""

import os
import platform
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from dask.callbacks import Callback

from xops._backends.dask import parcels
from xops._backends.dask.settings import temporary_directory
from xops.spec import DomainError, XopsError


class ScratchError(XopsError, OSError):
    """The scratch disk is full, or cannot be written."""


def scratch_task() -> Callable[[], "Scratch"]:
    """The work of a task that gives each run of a graph a `Scratch` of its own."""
    Callback(finish=_close_all).register()
    return partial(Scratch, temporary_directory(), _this_process())


class Scratch:
    """Files of parcels, one for each thread that writes.

    The files have no names, so they vanish with this object or with the process. Only Dask's
    multiprocessing scheduler needs names. It passes every result through `home`, the process that
    built the graph, and the copy that arrives there owns a folder for all the others.
    """

    def __init__(self, directory: str | None, home: tuple[str, int]) -> None:
        self.directory = temporary_directory() or directory or tempfile.gettempdir()
        self.home = home
        self.folder: str | None = None
        self.files: dict[str, tuple[threading.Lock, IO[bytes]]] | None = {}
        self.endings: list[Callable[[], Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"files": None, "endings": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.folder is None and self.home == _this_process():
            with self._explained():
                self.folder = self._create(tempfile.mkdtemp, shutil.rmtree)

    def write(self, items: Iterable[Any]) -> tuple[str, list[int]]:
        """Store parcels; give the name of their file, and where each starts."""
        name, starts = f"{os.getpid()}-{threading.get_ident()}", []
        with self._explained(), self._opened(name) as file:
            file.seek(0, os.SEEK_END)
            for parcel in items:
                starts.append(file.tell())
                parcels.write(parcel, file)
            file.flush()
        return name, starts

    def read(self, name: str, start: int) -> Any:
        """The parcel at a place that `write` gave."""
        with self._opened(name) as file:
            file.seek(start)
            return parcels.read(file)

    def close(self) -> None:
        """Give the disk space back now. Tasks that are still running will fail."""
        self.files = None
        for end in self.endings:
            end()

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        if self.folder is not None:
            with Path(self.folder, name).open("a+b") as named:
                yield named
            return
        if (files := self.files) is None:
            raise DomainError(
                "data beyond xops.memory-limit must go through disk, and this graph was built for "
                "the scratch files of one process but runs on a cluster; "
                "create the Client before the call"
            )
        if name not in files:
            created = self._create(tempfile.TemporaryFile, lambda file: file.close())
            files[name] = threading.Lock(), created
        lock, nameless = files[name]
        with lock:
            yield nameless

    def _create(self, make: Callable[..., Any], end: Callable[[Any], None]) -> Any:
        os.makedirs(self.directory, exist_ok=True)
        made = make(prefix="xops-", dir=self.directory)
        self.endings.append(weakref.finalize(self, _quietly, end, made))
        return made

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ScratchError(
                error.errno,
                f"data beyond xops.memory-limit cannot be written to {self.directory} "
                f"({error.strerror}); free some space there, or change the Dask setting "
                "temporary-directory or xops.memory-limit",
            ) from error


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _quietly(end: Callable[[Any], None], made: Any) -> None:
    with suppress(OSError):  # such as from flushing to a full disk what is of no more use
        end(made)


def _close_all(graph: Any, state: dict[str, Any], failed: bool) -> None:
    """The traceback of a failed or interrupted run refers to its results, maybe for hours."""
    if failed:
        for result in list(state.get("cache", {}).values()):
            if isinstance(result, Scratch):
                result.close()
