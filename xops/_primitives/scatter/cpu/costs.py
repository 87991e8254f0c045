"""From what size a result repays more threads, and an aligned start."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xops._backends.cpu.memory import aligned_empty
from xops._backends.device import Array
from xops._primitives.scatter.cpu.copying import Form

# Fewer bytes are moved sooner than a thread wakes. Each piece that is copied counts as some more.
_SHARE_BYTES, _PIECE_BYTES = 2**21, 12

# A smaller result is copied sooner than it is aligned.
_ALIGNED_BYTES = 2**19


def shares(rows: int, form: Form) -> int:
    """The most threads that it pays to share these rows among."""
    return rows * (form.width + form.width // form.piece * _PIECE_BYTES) // _SHARE_BYTES or 1


def allocator(size: int) -> Callable[[tuple[int, ...], Any], Array]:
    """What makes results of about `size` bytes. JAX takes over aligned ones and copies others."""
    return aligned_empty if size > _ALIGNED_BYTES else np.empty
