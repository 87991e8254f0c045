"""Scratch files on one machine, which last as long as one run of a graph."""

import os
import platform
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from xops._backends.dask import parcels
from xops._backends.dask.settings import temporary_directory
from xops.spec import DomainError, XopsError


class ScratchError(XopsError, OSError):
    """The scratch disk is full, or cannot be written."""


def this_process() -> tuple[str, int]:
    """What tells this process from any other."""
    return platform.node(), os.getpid()


class Scratch:
    """Files of parcels, one for each writing thread. A task makes it, so each run has its own.

    The files have no names: they vanish with this object, however the run or the process ends.
    Only Dask's multiprocessing scheduler needs names. It passes every result through `home`, the
    process that built the graph, and the copy that arrives there owns a folder for all others.
    """

    def __init__(self, directory: str | None, home: tuple[str, int]) -> None:
        self.directory = temporary_directory() or directory or tempfile.gettempdir()
        self.home = home
        self.folder: str | None = None
        self.files: dict[str, tuple[threading.Lock, IO[bytes]]] | None = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"files": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.folder is None and self.home == this_process():
            with self._explained():
                os.makedirs(self.directory, exist_ok=True)
                owned = tempfile.TemporaryDirectory(prefix="xops-", dir=self.directory)
            weakref.finalize(self, owned.cleanup)
            self.folder = owned.name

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

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        if self.folder is not None:
            with Path(self.folder, name).open("a+b") as named:
                yield named
            return
        if self.files is None:
            raise DomainError(
                "data beyond xops.memory-limit must go through disk, and this graph was built for "
                "the scratch files of one process but runs on a cluster; "
                "create the Client before the call"
            )
        if name not in self.files:
            os.makedirs(self.directory, exist_ok=True)
            file = tempfile.TemporaryFile(prefix="xops-", dir=self.directory)  # noqa: SIM115
            weakref.finalize(self, _close, file)
            self.files[name] = threading.Lock(), file
        lock, nameless = self.files[name]
        with lock:
            yield nameless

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


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # what a full disk left in the buffer is of no more use
        file.close()
