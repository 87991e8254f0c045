"""Joining small arrays, so that one scan serves many: a call costs more than reading one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xops._backends import views
from xops._backends.device import Array, library_of

# Up to this size, copying an array costs less than a call of its own.
_SMALL = 2**14
# So many arrays make a batch, whose copy then takes little memory.
_BATCH = 128


def join_small(arrays: Sequence[Any]) -> Iterator[tuple[list[int], Array]]:
    """Yield the positions of some small, plain, eager arrays, and all their values as one vector.

    Whatever else `arrays` holds is in no batch.
    """
    groups = defaultdict(list)
    for position, array in enumerate(arrays):
        groups[type(array), getattr(array, "dtype", None)].append(position)
    for (kind, _), group in groups.items():
        for start in range(0, len(group) - 1, _BATCH):
            positions = group[start : start + _BATCH]
            small = _find_small(kind, arrays, positions)
            if small and (joined := _join(kind, [arrays[at] for at in small])) is not None:
                yield small, joined


def _find_small(kind: type, arrays: Sequence[Array], positions: list[int]) -> list[int]:
    library = library_of(kind)
    if library in views.LIBRARIES and not views.backend_of(library).is_viewable(kind):
        return []
    if library == "torch":
        return [at for at in positions if arrays[at].numel() <= _SMALL]
    if kind is np.ndarray or library in ("jax", "cupy"):
        return [at for at in positions if arrays[at].size <= _SMALL]
    return []


def _join(kind: type, arrays: list[Array]) -> Array | None:
    library = library_of(kind)
    if library == "torch":
        return views.backend_of("torch").join(arrays)
    if library == "jax":  # it would compile a concatenation for each list of shapes
        try:
            arrays = views.all_as_numpy(arrays)
        except views.NoView:
            return None
    elif library == "cupy" and len({array.device.id for array in arrays}) > 1:
        return None
    return np.concatenate(arrays, axis=None)
