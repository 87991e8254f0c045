"""NumPy views of PyTorch and JAX arrays, through which they share the host's tuned kernels.

A view is read-only, and must not outlive the call: a tensor that is resized moves its values.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext, cache_by_type, library_of

LIBRARIES = ("torch", "jax")


class NoView(Exception):
    """The array is not in host memory, or its library must see every step, as for a gradient."""


@cache
def backend_of(library: str) -> ModuleType:
    """Return the module for one of `LIBRARIES`. The two have the same public functions."""
    if library == "torch":
        from xops._backends import torch

        return torch
    from xops._backends import jax

    return jax


def as_numpy(array: Array) -> np.ndarray[Any, Any]:
    """Return a view of `array` that shares its memory, or raise `NoView`."""
    return all_as_numpy((array,))[0]


def all_as_numpy(arrays: Sequence[Array]) -> list[np.ndarray[Any, Any]]:
    """Return views of arrays of one type, which may be thousands, or raise `NoView`."""
    view_all = _viewer(type(arrays[0]))
    if view_all is None or (viewed := view_all(arrays)) is None:
        raise NoView
    return viewed


@cache_by_type
def _viewer(kind: type) -> Callable[[Sequence[Array]], list[Array] | None] | None:
    library = library_of(kind)
    if library in LIBRARIES and backend_of(library).is_viewable(kind):
        return backend_of(library).view_all
    return list if library == "numpy" else None


def from_numpy(ctx: DeviceContext, result: Any, sources: Iterable[Array] = ()) -> Array:
    """Return a result that was computed from views of `sources`, in their library."""
    return backend_of(ctx.library).from_numpy(result, sources)


def without_gradient(array: Array) -> Array:
    """Return an array of any library as one that autodiff does not follow."""
    library = library_of(type(array))
    return backend_of(library).detach(array) if library in LIBRARIES else array
