"""A stand-in for the CUDA driver: NVRTC must accept each kernel, and the host then runs it."""

import ctypes
import subprocess
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import array_api_compat.numpy
import numpy as np

from xops._backends.device import DeviceContext

_ENTRY = """
extern "C" int launch(unsigned blocks, unsigned threads, char **given, size_t *sizes, size_t n) {
    return shim::launch(%s, blocks, threads, given, sizes, n);
}
"""


class _Shim(DeviceContext):
    def current(self):
        return nullcontext()

    def to_device(self, array):
        return np.array(array, order="C")


PLACE = _Shim("cupy", array_api_compat.numpy)
"""Dispatches as CuPy does, on arrays that are NumPy's."""


@cache
def compile_for_gpu(code):
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    options = [b"--std=c++17", b"--gpu-architecture=sm_90", b"-Ofc=max"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@cache
def function(code, name, subnormals):
    compile_for_gpu(code)
    with tempfile.TemporaryDirectory() as folder:
        header, built = Path(__file__).with_suffix(".h"), f"{folder}/kernel.so"
        flags = "-std=c++17 -O1 -shared -fPIC -fno-gnu-unique -fno-strict-aliasing -x c++ -"
        command = ["g++", *flags.split(), "-include", header, "-o", built]
        subprocess.run(command, input=code + _ENTRY % name, text=True, check=True)
        library = ctypes.PyDLL(built)

    def launch(grid, block, arguments):
        assert 0 < grid[0] < 2**31
        assert 0 < block[0] <= 1024
        packed = [_by_value(argument) for argument in arguments]
        given = (ctypes.c_char_p * len(packed))(*packed)
        sizes = (ctypes.c_size_t * len(packed))(*map(len, packed))
        status = library.launch(grid[0], block[0], given, sizes, ctypes.c_size_t(len(packed)))
        assert status == 0, f"{name}: {['', 'arguments do not fit', 'deadlock'][status]}"

    return launch


def _by_value(argument):
    if isinstance(argument, np.generic) or argument.dtype.names == ("numbers",):
        return argument.tobytes()
    return np.uint64(address(argument)).tobytes()


def address(array):
    return array.ctypes.data


def multiprocessors():
    return 1


def memory():
    return 2**33


def wait():
    """Launches have finished when they return."""
