"""The `gpu` fixture: the CuPy path on a real GPU, and on the host through the shim."""

import importlib.util
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from tests.backends import BACKENDS
from tests.cuda import shim
from xops._backends.cuda import driver
from xops._backends.device import DeviceContext, context_of, to_host
from xops._core import op


@dataclass
class Gpu:
    ctx: DeviceContext
    put: Callable
    get: Callable = to_host


@pytest.fixture(params=["shim", "cupy"])
def gpu(request, monkeypatch):
    """Primitives called with `gpu.place`, and public functions, take the CuPy path."""
    if request.param == "cupy":
        put = BACKENDS["cupy"].require().make
        return Gpu(context_of(put(np.zeros(1))), put)
    if not (shutil.which("g++") and importlib.util.find_spec("cuda")):
        named = "shim" in os.environ.get("XOPS_TEST_BACKENDS", "").split(",")
        (pytest.fail if named else pytest.skip)("the CUDA shim needs g++ and cuda-bindings")
    for name in ("function", "address", "multiprocessors", "memory", "wait"):
        monkeypatch.setattr(driver, name, getattr(shim, name))
    convert_inputs = op.convert_inputs
    monkeypatch.setattr(
        op, "convert_inputs", lambda *a, **k: (shim.PLACE, convert_inputs(*a, **k)[1])
    )
    return Gpu(shim.PLACE, np.array)
