from importlib import import_module

import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.cuda.devices import gpu  # noqa: F401
from xops._core.op import OPS


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Each array library in turn."""
    return BACKENDS[request.param].require()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[1, 3])
def threads(request):
    """One thread, then several."""
    before = xops.get_num_threads()
    xops.set_num_threads(request.param)
    yield request.param
    xops.set_num_threads(before)


@pytest.fixture
def torch():
    BACKENDS["torch"].require()
    return import_module("torch")


@pytest.fixture
def jax():
    BACKENDS["jax"].require()
    return import_module("jax")


@pytest.fixture(autouse=True)
def unstaged(request):
    """A test that patches a threshold must neither meet staged calls nor leave any behind."""
    ops = OPS.values() if "monkeypatch" in request.fixturenames else ()
    for op in ops:
        op._staged.clear()
    yield
    for op in ops:
        op._staged.clear()
