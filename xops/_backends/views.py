"""NumPy views of PyTorch and JAX arrays, through which they share the host's tuned kernels."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from xops._backends.device import Array, DeviceContext, cache_by_type, is_traced, library_of

LIBRARIES = ("torch", "jax")


class NoView(Exception):
    """The array is not in host memory, or its library must see every step, as for a gradient."""


def as_numpy(array: Array) -> np.ndarray[Any, Any]:
    """A view of `array` that shares its memory."""
    return all_as_numpy((array,))[0]


def all_as_numpy(arrays: Sequence[Array]) -> list[np.ndarray[Any, Any]]:
    """The same for arrays of one type, which may be thousands."""
    try:
        return _viewer(type(arrays[0]))(arrays)
    except (RuntimeError, TypeError):  # the library's word that it cannot
        raise NoView from None


@cache_by_type
def _viewer(kind: type) -> Callable[[Sequence[Array]], list[Array]]:
    library = library_of(kind)
    if library == "numpy":
        return list
    if library == "torch" and issubclass(kind, sys.modules["torch"].Tensor):
        return _of_torch
    return _of_jax if library == "jax" and hasattr(kind, "devices") else _of_other


def _of_torch(tensors: Sequence[Array]) -> list[Array]:
    torch, first = sys.modules["torch"], tensors[0]
    # PyTorch would refuse these itself, but takes longer over that than over most ops.
    if (first.requires_grad and torch.is_grad_enabled()) or first.dtype is torch.bfloat16:
        raise NoView
    if not first.is_cpu or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack():
        raise NoView
    if any(map(torch._is_functional_tensor, tensors)):  # whose buffer does not hold its values
        raise NoView
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and any(
        forward.unpack_dual(tensor).tangent is not None for tensor in tensors
    ):
        raise NoView
    return [tensor.numpy() for tensor in tensors]


def _of_jax(arrays: Sequence[Array]) -> list[Array]:
    if is_traced(arrays[0]) or not all(_is_one_cpu(array.sharding) for array in arrays):
        raise NoView
    return [*map(np.asarray, arrays)]


@lru_cache(maxsize=16)
def _is_one_cpu(sharding: Any) -> bool:
    return [device.platform for device in sharding.device_set] == ["cpu"]


def _of_other(arrays: Sequence[Array]) -> NoReturn:
    raise NoView


def from_numpy(ctx: DeviceContext, result: Any, sources: Iterable[Array] = ()) -> Array:
    """A result that was worked out on views of `sources`, in their library and on their device."""
    if ctx.library == "jax":  # its default device, which may be a GPU, is for the uncommitted
        devices = (one.device for one in sources if getattr(one, "committed", False))
        return sys.modules["jax"].device_put(result, next(devices, None))
    wrap = sys.modules["torch"].from_numpy
    return [*map(wrap, result)] if isinstance(result, list) else wrap(np.asarray(result))
