"""Where an array lives, and how small arrays travel between there and the host."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, TypeAlias, TypeVar

import array_api_compat
import numpy as np

from xops._backends.cpu.memory import machine_memory
from xops.spec import dtypes

Array: TypeAlias = Any
"""An array of any library."""

T = TypeVar("T")

_NARROWER = {"float64": "float32", "complex128": "complex64", "int64": "int32", "uint64": "uint32"}


@dataclass(frozen=True, eq=False)
class DeviceContext:
    """A library and one of its devices. There is one instance of each, so compare with `is`."""

    library: str
    """The library's top-level module: "numpy", "cupy", "dask", "torch", "jax", ..."""
    xp: Any
    """Its array API namespace."""
    device: Any = None

    @cached_property
    def _dtypes(self) -> dict[str, Any]:
        return self.xp.__array_namespace_info__().dtypes(device=self.device)

    @cached_property
    def has_float64(self) -> bool:
        return "float64" in self._dtypes

    def canonicalize_dtype(self, dtype: str) -> str:
        """`dtype`, or its 32-bit counterpart on a device that lacks it."""
        if dtype == "float16" and self.library != "dask" and not hasattr(self.xp, dtype):
            return "float32"  # the standard has none
        listed = "int64" if dtype == "uint64" else dtype  # PyTorch has uint64 but does not list it
        return dtype if listed in self._dtypes else _NARROWER.get(dtype, dtype)

    def dtype(self, name: str) -> Any:
        """The library's own object for the named dtype, narrowed to what the device has."""
        name = self.canonicalize_dtype(name)
        return self._dtypes.get(name) or getattr(self.xp, name, None) or np.dtype(name)

    def dtype_name(self, dtype: Any) -> str:
        """The name of one of the library's dtypes."""
        return _dtype_name(self, dtype)

    def to_device(self, array: Array) -> Array:
        """`array` here: a NumPy array or scalar is copied over, and narrowed if it must be."""
        if self is HOST or not isinstance(array, np.ndarray | np.generic):
            return array
        plain = np.array(array, self.canonicalize_dtype(dtypes.name_of(array.dtype)), order="C")
        return self.xp.asarray(plain, device=self.device)

    def current(self) -> AbstractContextManager[Any]:
        """A context in which new arrays and kernels go to this device."""
        return self.xp.cuda.Device(self.device.id) if self.library == "cupy" else _ANYWHERE

    @property
    def memory(self) -> int:
        """The bytes of memory that the device has in all."""
        if self.library == "cupy":
            from xops._backends.cuda import driver

            return driver.memory()
        return machine_memory()

    def __str__(self) -> str:
        return self.library if self.device is None else f"{self.library} on {self.device}"


HOST = DeviceContext("numpy", np)
_ANYWHERE = nullcontext()
_contexts: dict[tuple[str, Any], DeviceContext] = {}


@lru_cache(maxsize=256)
def _dtype_name(ctx: DeviceContext, dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return dtypes.name_of(dtype)
    standard = (name for name, known in ctx._dtypes.items() if known == dtype)
    return next(standard, str(dtype).rpartition(".")[2])


def cache_by_type(find: Callable[[type], T]) -> Callable[[type], T]:
    """`functools.cache`, whose annotations take no type for hashable."""
    return cache(find)


@cache_by_type
def library_of(kind: type) -> str:
    """The library that a type of array comes from; a subclass counts as its base."""
    homes = [base.__module__.partition(".")[0] for base in kind.__mro__]
    for library in ("numpy", "torch", "xarray", "dask", "cupy", "jax"):
        if library in homes:
            return library
    return "jax" if homes[0] == "jaxlib" else homes[0]


def context_of(array: Array) -> DeviceContext:
    """Where `array` lives."""
    library = library_of(type(array))
    if library == "numpy":
        return HOST
    # Dask has no device. JAX moves an array that names none to wherever it is needed, and its
    # dtypes follow a switch that users may flip at any time.
    device = None if library in ("dask", "jax") else array.device
    key = library, jax_has_64_bits() if library == "jax" else repr(device)
    if key not in _contexts:
        _contexts.setdefault(
            key, DeviceContext(library, array_api_compat.array_namespace(array), device)
        )
    return _contexts[key]


def jax_has_64_bits() -> bool:
    """Whether JAX, which must be loaded, has its 64-bit dtypes switched on just now."""
    return sys.modules["jax"].config.jax_enable_x64


def common_context(arrays: Iterable[Array]) -> DeviceContext:
    """Where arrays that were accepted together are worked on: on the host only if all are there."""
    places = (context_of(array) for array in arrays if array is not None)
    return next((ctx for ctx in places if ctx is not HOST), HOST)


def is_traced(array: Array) -> bool:
    """Whether `array` is JAX's stand-in for values, as under `jit`, `grad` and `vmap`."""
    return library_of(type(array)) == "jax" and isinstance(array, sys.modules["jax"].core.Tracer)


def has_values(array: Array) -> bool:
    """Whether the values of an array or an `ArraySpec` can be read now, computing nothing."""
    return library_of(type(array)) not in ("dask", "xops") and not is_traced(array)


def to_host(array: Array) -> np.ndarray[Any, Any]:
    """A NumPy array with the values of an eager one. For counts, flags and values to show."""
    ctx = context_of(array)
    if ctx.library == "cupy":
        return array.get()
    if ctx.library == "torch":  # under `torch.func` a tensor has values, but no buffer to show
        dtype = ctx.dtype_name(array.dtype)
        if dtype.startswith(dtypes.FOREIGN):
            dtype = "complex64" if array.is_complex() else "float32"
        return np.array(array.tolist(), dtype).reshape(array.shape)
    if ctx.library in ("numpy", "jax"):
        return np.asanyarray(array)
    return np.from_dlpack(array, device="cpu")
