"""Kernel source, its compile-time constants, and launches."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from xops._backends.cuda import driver
from xops._backends.cuda.layouts import Layout

# Threads that a grid-stride launch gives each multiprocessor: as many as it can hold at once.
_RESIDENT_THREADS = 2048


def source(beside: str, *names: str) -> str:
    """The text of the named files, which lie beside the file `beside`, maybe in a zip."""
    loader: Any = __spec__.loader
    return "\n".join(loader.get_data(str(Path(beside).with_name(name))).decode() for name in names)


_PRELUDE = source(__file__, "prelude.cu")


@dataclass(frozen=True)
class Kernel:
    """One `KERNEL` function of some CUDA source, which may use all of prelude.cu."""

    source: str
    name: str
    subnormals: bool = False
    """It does float32 arithmetic that must not flush these to zero. Each process compiles it."""

    def __call__(self, blocks: int, threads: int, /, *args: Any, **constants: int | str) -> None:
        """Launch on the current stream, with `constants` defined as macros.

        A device array is passed as a pointer to its first element and None as a null pointer, an
        int as `i64`, a float as `double`, a NumPy scalar as itself, and a `Layout` by value.
        Constants go into the source, so they must never hold users' text.
        """
        code = _code(self.source, *constants.items())
        compiled = driver.function(code, self.name, self.subnormals)
        compiled((blocks,), (threads,), tuple(map(_argument, args)))


def by_value(numbers: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A small NumPy array as an argument for a struct parameter, which saves an upload."""
    return numbers.ravel().view([("numbers", numbers.dtype, (numbers.size,))])


def blocks_for(items: int, per_block: int, threads: int) -> int:
    """The blocks of a grid-stride launch: enough for the items, or else to fill the device."""
    return max(
        1, min(-(-items // per_block), driver.multiprocessors() * _RESIDENT_THREADS // threads)
    )


@lru_cache(maxsize=512)
def _code(source: str, *constants: tuple[str, int | str]) -> str:
    macros = (
        f"#define {name} {int(value) if isinstance(value, bool) else value}"
        for name, value in constants
    )
    return "\n".join([_PRELUDE, *macros, source])


@lru_cache(maxsize=256)
def _packed(layout: Layout) -> np.ndarray[Any, Any]:
    return by_value(np.array([layout.sizes, *layout.strides], np.int64))


def _argument(value: Any) -> Any:
    if value is None:
        return np.uint64(0)
    if isinstance(value, Layout):
        return _packed(value)
    if isinstance(value, int):
        return np.int64(value)
    return np.float64(value) if isinstance(value, float) else value
