"""NumPy views of PyTorch and JAX arrays, through which they share the host's tuned kernels."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from xops._backends.places import Array, Place, is_traced, library_of, per_type

LIBRARIES = ("torch", "jax")


class NoView(Exception):
    """The array is not in host memory, or its library must see every step, as for a gradient."""


def as_numpy(array: Array) -> np.ndarray[Any, Any]:
    """A view of `array` that shares its memory."""
    try:
        return _viewer(type(array))(array)
    except (RuntimeError, TypeError):  # the library's word that it cannot, or needs a gradient
        raise NoView from None


@per_type
def _viewer(kind: type) -> Callable[[Array], Array]:
    library = library_of(kind)
    if library == "numpy":
        return np.asanyarray
    if library == "torch" and issubclass(kind, sys.modules["torch"].Tensor):
        return _of_torch
    return _of_jax if library == "jax" and hasattr(kind, "devices") else _of_other


def _of_torch(tensor: Array) -> Array:
    torch = sys.modules["torch"]
    if torch.jit.is_tracing() or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise NoView
    return tensor.numpy()


def _of_jax(array: Array) -> Array:
    if is_traced(array) or [device.platform for device in array.devices()] != ["cpu"]:
        raise NoView
    return np.asarray(array)


def _of_other(array: Array) -> NoReturn:
    raise NoView


def from_numpy(place: Place, result: Any, sources: Iterable[Array] = ()) -> Array:
    """A result that was worked out on views of `sources`, in their library and on their device."""
    if place.library == "jax":  # its default device, which may be a GPU, is for the uncommitted
        devices = (one.device for one in sources if getattr(one, "committed", False))
        return sys.modules["jax"].device_put(result, next(devices, None))
    if isinstance(result, list):
        return [from_numpy(place, part) for part in result]
    return sys.modules["torch"].from_numpy(np.asarray(result))
