"""NumPy views of PyTorch and JAX arrays, through which they share the host's tuned kernels."""

import sys
from collections.abc import Iterable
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


def from_numpy(place: Place, result: Any, sources: Iterable[Array] = ()) -> Array:
    """A result that was worked out on views of `sources`, in their library and on their device."""
    if place.library == "jax":  # its default device, which may be a GPU, is for the uncommitted
        devices = (one.device for one in sources if getattr(one, "committed", False))
        return sys.modules["jax"].device_put(result, next(devices, None))
    if isinstance(result, list):
        return [from_numpy(place, part) for part in result]
    return sys.modules["torch"].from_numpy(np.asarray(result))
