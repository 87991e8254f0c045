"""Every op reads its inputs in place. It must leave them as they were, and survive their change."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import prod

import numpy as np
import pytest

import xops
from tests import processes
from tests.backends import BACKENDS
from tests.contract.samples import collect, listed, one_of_each_form
from xops._backends import tuning

GOOD = collect("GOOD")
# Enough values for the algorithms of large arrays, and for a write to fall within a kernel.
SIZE = 2**16
CALLS = 10


@pytest.mark.parametrize("name", ["torch", "torch-grad"])
@pytest.mark.parametrize("sample", one_of_each_form(GOOD), ids=str)
def test_a_tensor_can_still_be_resized(sample, name):
    backend, tensors = BACKENDS[name].require(), []

    def move(array):
        tensors.append(backend.put(array).clone())  # one that shares NumPy's memory never could be
        return tensors[-1]

    outputs = listed(sample.function(**sample.with_arrays(move)))
    outputs = [output for output in outputs if not any(output is tensor for tensor in tensors)]
    before = backend.get(outputs)
    for tensor in tensors:
        tensor.untyped_storage().resize_(2**16)
        tensor.detach().zero_()
    np.testing.assert_equal(backend.get(outputs), before)


def test_a_writer_in_another_thread_crashes_nothing():
    processes.run(f"import {__name__} as tests; tests.race_with_a_writer()")


def race_with_a_writer():
    """Call every op on large inputs while they change. A crash ends the process."""
    raced = set()
    for sample in large_calls():
        arguments, arrays = sample.arguments, sample.arrays()
        print(sample, [array.shape for array in arrays], flush=True)
        for jit in "never", "always":
            with tuning.force(jit=jit):
                sample.function(**arguments)  # compiles, with no writer to slow it
                with overwriting(arrays):
                    for _ in range(CALLS):
                        with suppress(xops.XopsError):
                            sample.function(**arguments)
        raced.add(sample.op)
    assert raced == set(xops.list_ops())


def large_calls():
    """Yield the samples, made large in each way that their op takes, one of each form."""
    seen = set()
    for sample in GOOD:
        if not all(a.size and a.dtype in ("float32", "int32", "bool") for a in sample.arrays()):
            continue
        for axis, with_indices in (0, True), (-1, True), (-1, False):
            large = enlarged(sample, axis, with_indices)
            long_axes = tuple(tuple(size > 100 for size in array.shape) for array in large.arrays())
            form = sample.op, *sample.arguments, long_axes
            with suppress(xops.ShapeError):
                specs = listed(xops.infer(large.op, **large.arguments))
                if form not in seen and sum(prod(spec.shape) for spec in specs) <= 16 * SIZE:
                    seen.add(form)
                    yield large


def enlarged(sample, axis, with_indices):
    """Return a copy of a sample, its arrays repeated along `axis` if as long as the largest."""
    largest = np.atleast_1d(max(sample.arrays(), key=np.size))

    def repeat(array):
        fits = array.ndim and array.shape[axis] == largest.shape[axis]
        return array.repeat(SIZE // largest.size, axis) if fits else array

    large = replace(sample, arguments=sample.with_arrays(np.copy))
    for name, declared in xops.get_op(sample.op).inputs.items():
        if with_indices or not declared.index_like:
            large.arguments = large.with_arrays(repeat, only=name)
    return large


@contextmanager
def overwriting(arrays):
    """Let another thread write valid and invalid values to `arrays`, and restore them at last."""
    rng, done = np.random.default_rng(0), threading.Event()

    def versions(array):
        invalid = np.nan if array.dtype.kind == "f" else -(2**30)
        return [
            array.flat[0],
            rng.choice(array.ravel(), array.shape),
            np.where(rng.random(array.shape) < 0.01, invalid, array).astype(array.dtype),
            array.flat[-1],
            (array * rng.random(array.shape)).astype(array.dtype),
            array.copy(),
        ]

    writes = [(array, version) for array in arrays for version in versions(array)]

    def write():
        while not done.is_set():
            for array, version in writes:
                array[...] = version

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()
