"""Spill files on one machine, which last as long as one run of a graph."""

import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from dask.callbacks import Callback
from dask.task_spec import DataNode

from xops._backends.dask.compat import held_results
from xops._backends.dask.settings import in_worker, temporary_directory
from xops.spec import DomainError, XopsError


class SpillError(XopsError, OSError):
    """The disk for spill files is full, or cannot be written."""


class ShardPickler(pickle.Pickler):
    """A pickler that is fast for slices of arrays too."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        # NumPy pickles a contiguous array from where it lies, and a strided one item by item.
        if type(value) is np.ndarray and not value.flags.forc:
            return value.copy().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


class SpillNode(DataNode):
    """A node that gives each run of a graph its own `SpillFiles`. Its value is their directory.

    Schedulers evaluate data before any task. A task might be run last, with all senders waiting.
    """

    def __init__(self, key: Any, directory: str | None) -> None:
        super().__init__(key, directory)
        Callback(finish=_close_after_failure).register()

    def __call__(self, values: Any = ()) -> "SpillFiles":
        return SpillFiles(temporary_directory() or self.value or tempfile.gettempdir())

    def __reduce__(self) -> Any:
        return SpillNode, (self.key, self.value)

    def substitute(self, subs: Any, key: Any = None) -> "SpillNode":
        return self if key is None else SpillNode(key, self.value)


class SpillFiles:
    """Files of shards, one for each thread that writes.

    The files have no names, so they vanish with this object or with the process. Only Dask's
    multiprocessing scheduler needs names: for the copies that it sends out, this keeps a folder.
    """

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.folder: str | None = None
        self.files: dict[str, tuple[threading.Lock, IO[bytes]]] | None = None if in_worker() else {}
        """None where no file may be opened."""
        self.finalizers: list[Callable[[], Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        if self.folder is None and self.files is not None:
            with self._explain_errors():
                self.folder = self._create(tempfile.mkdtemp, shutil.rmtree)
        return vars(self) | {"files": None, "finalizers": []}

    def write(self, shards: Iterable[Any]) -> tuple[str, list[int]]:
        """Store `shards`. Return the name of their file, and the offset of each."""
        name, offsets = f"{os.getpid()}-{threading.get_ident()}", []
        with self._explain_errors(), self._open(name) as file:
            file.seek(0, os.SEEK_END)
            for shard in shards:
                offsets.append(file.tell())
                ShardPickler(file).dump(shard)
            file.flush()
        return name, offsets

    def read(self, name: str, offset: int) -> Any:
        """Load the shard at a place that `write` gave."""
        with self._open(name) as file:
            file.seek(offset)
            return pickle.load(file)

    def close(self) -> None:
        """Give the disk space back now. Tasks that are still running will fail."""
        self.files = None
        for finalize in self.finalizers:
            finalize()

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        if self.folder is not None:
            with Path(self.folder, name).open("a+b") as named:
                yield named
            return
        if (files := self.files) is None:
            raise DomainError(
                "this graph was built to spill to one machine's disk, but runs on a cluster; "
                "create the Client before the call, and if it is not the default one, make the "
                "call under dask.config.set(scheduler=client)"
            )
        if name not in files:
            created = self._create(tempfile.TemporaryFile, lambda file: file.close())
            files[name] = threading.Lock(), created
        lock, nameless = files[name]
        with lock:
            yield nameless

    def _create(self, create: Callable[..., Any], remove: Callable[[Any], None]) -> Any:
        os.makedirs(self.directory, exist_ok=True)
        created = create(prefix="xops-", dir=self.directory)
        self.finalizers.append(weakref.finalize(self, _remove_quietly, remove, created))
        return created

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SpillError(
                error.errno,
                f"data beyond xops.memory-limit cannot be written to {self.directory} "
                f"({error.strerror}); free some space there, or change the Dask setting "
                "temporary-directory or xops.memory-limit",
            ) from error


def _remove_quietly(remove: Callable[[Any], None], created: Any) -> None:
    with suppress(OSError):  # such as from flushing to a full disk what is of no more use
        remove(created)


def _close_after_failure(graph: Any, state: dict[str, Any], failed: bool) -> None:
    """Close the files of a failed run, whose traceback refers to its results, maybe for hours."""
    if failed:
        for result in held_results(state):
            if isinstance(result, SpillFiles):
                result.close()
