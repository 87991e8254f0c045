"""NumPy views of PyTorch and JAX arrays, through which they share the host's tuned kernels."""

import sys
from typing import Any

import numpy as np

from xops._backends.places import HOST, Array, Place, is_traced, place_of

LIBRARIES = ("torch", "jax")


class NoView(Exception):
    """The array is not in host memory, or its library must see every step, as for a gradient."""


def as_numpy(array: Array) -> np.ndarray[Any, Any]:
    """A view of `array` that shares its memory."""
    place = place_of(array)
    if place is HOST:
        return array
    if place.library == "jax":
        if is_traced(array) or [device.platform for device in array.devices()] != ["cpu"]:
            raise NoView
        return np.asarray(array)
    torch = sys.modules["torch"]
    if torch.jit.is_tracing():
        raise NoView
    if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
        raise NoView
    try:
        return array.numpy()
    except (RuntimeError, TypeError):  # PyTorch's word that it cannot, or that it needs a gradient
        raise NoView from None


def from_numpy(place: Place, result: Any) -> Array:
    """A result that was worked out on views, as an array of the library that they came from."""
    if isinstance(result, list):
        return [from_numpy(place, part) for part in result]
    if place.library == "jax":
        return sys.modules["jax"].device_put(result)
    return sys.modules["torch"].from_numpy(np.asarray(result))
