"""The calls that need CuPy itself. Tests with no GPU stand in for these, and for nothing else."""

from functools import cache, lru_cache
from typing import Any

from xops._backends.device import Array

_OPTIONS = ("--std=c++17",)


def function(code: str, name: str, subnormals: bool) -> Any:
    """Return a kernel to call as `(grid, block, arguments)` on the current device and stream."""
    return _function(code, name, subnormals, _current_device())


def address(array: Array) -> int:
    """Return where the first element of `array` lies on its device."""
    return array.data.ptr


def multiprocessors() -> int:
    """Return the number of multiprocessors of the current device."""
    return _properties(_current_device())["multiProcessorCount"]


def memory() -> int:
    """Return the bytes of memory that the current device has."""
    return _properties(_current_device())["totalGlobalMem"]


def wait() -> None:
    """Wait for the work on the current stream."""
    import cupy

    cupy.cuda.get_current_stream().synchronize()


def _current_device() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


@lru_cache(maxsize=512)
def _function(code: str, name: str, subnormals: bool, device: int) -> Any:
    import cupy

    if not subnormals:
        return cupy.RawKernel(code, name, options=_OPTIONS)
    # Whatever CuPy keeps on disk it compiles with -ftz=true, which no option of ours overrides.
    module = cupy.cuda.Module()
    module.load(cupy.cuda.compiler.compile_using_nvrtc(code, _OPTIONS)[0])
    return module.get_function(name)


@cache
def _properties(device: int) -> dict[str, Any]:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(device)
