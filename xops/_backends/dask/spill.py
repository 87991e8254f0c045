"""Scratch files on one machine, which last as long as one run of a graph."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dask.callbacks import Callback
from dask.task_spec import DataNode

from xops._backends.dask import shards
from xops._backends.dask.settings import in_worker, temporary_directory
from xops.spec import DomainError, XopsError


class ScratchError(XopsError, OSError):
    """The scratch disk is full, or cannot be written."""


class FreshScratch(DataNode):
    """A node that gives each run of a graph a `Scratch` of its own; its value is the directory.

    Schedulers evaluate data before any task. A task might be run last, with all senders waiting.
    """

    def __init__(self, key: Any, directory: str | None) -> None:
        super().__init__(key, directory)
        Callback(finish=_close_all).register()

    def __call__(self, values: Any = ()) -> "Scratch":
        return Scratch(temporary_directory() or self.value or tempfile.gettempdir())

    def __reduce__(self) -> Any:
        return FreshScratch, (self.key, self.value)

    def substitute(self, subs: Any, key: Any = None) -> "FreshScratch":
        return self if key is None else FreshScratch(key, self.value)


class Scratch:
    """Files of parcels, one for each thread that writes.

    The files have no names, so they vanish with this object or with the process. Only Dask's
    multiprocessing scheduler needs names: for the copies that it sends out, this keeps a folder.
    """

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.folder: str | None = None
        self.files: dict[str, tuple[threading.Lock, IO[bytes]]] | None = None if in_worker() else {}
        """None where no file may be opened."""
        self.endings: list[Callable[[], Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        if self.folder is None and self.files is not None:
            with self._explained():
                self.folder = self._create(tempfile.mkdtemp, shutil.rmtree)
        return vars(self) | {"files": None, "endings": []}

    def write(self, items: Iterable[Any]) -> tuple[str, list[int]]:
        """Store parcels; give the name of their file, and where each starts."""
        name, starts = f"{os.getpid()}-{threading.get_ident()}", []
        with self._explained(), self._opened(name) as file:
            file.seek(0, os.SEEK_END)
            for parcel in items:
                starts.append(file.tell())
                shards.write(parcel, file)
            file.flush()
        return name, starts

    def read(self, name: str, start: int) -> Any:
        """The parcel at a place that `write` gave."""
        with self._opened(name) as file:
            file.seek(start)
            return shards.read(file)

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


def _quietly(end: Callable[[Any], None], made: Any) -> None:
    with suppress(OSError):  # such as from flushing to a full disk what is of no more use
        end(made)


def _close_all(graph: Any, state: dict[str, Any], failed: bool) -> None:
    """The traceback of a failed or interrupted run refers to its results, maybe for hours."""
    if failed:
        for result in list(state.get("cache", {}).values()):
            if isinstance(result, Scratch):
                result.close()
