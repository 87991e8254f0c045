"""The CUDA scan and print kernels."""

import numpy as np
import pytest

import xops
from xops._backends.device import HOST
from xops._primitives.scan.portable import Criteria, has_bad


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[1:], lambda x: x[2::2].reshape(-1, 50).T]
)
def test_scan_agrees_with_the_portable_one(gpu, dtype, view):
    for at, bad in [(0, np.nan), (2, np.inf), (3, np.nan), (2500, -np.inf), (2500, -np.nan)]:
        x = np.full(2501, np.finfo(dtype).max, dtype)
        (x.imag if x.dtype.kind == "c" else x)[at] = bad
        for criteria in Criteria(True, True), Criteria(True, False), Criteria(False, True):
            expected = has_bad.portable(HOST, view(x), None, criteria)
            assert has_bad(gpu.ctx, view(gpu.put(x)), None, criteria) == expected


def test_scan_of_no_value_and_of_one(gpu):
    assert not has_bad(gpu.ctx, gpu.put(np.empty((0, 3), "float32")), None, Criteria(True, True))
    assert has_bad(gpu.ctx, gpu.put(np.array(np.nan, "float32")), None, Criteria(True, True))


@pytest.mark.parametrize(
    ("values", "body"),
    [
        (np.array([[0.5, np.inf], [-3, 2**-140]], "float32"), "[[0.5 inf]\n [-3 7.1746481e-43]]"),
        (np.arange(2000) - 2**62, None),
        (np.array([2**64 - 1], "uint64"), "[18446744073709551615]"),
        (np.array(True), "True"),
        (np.array([1 - 2j]), "[1-2j]"),
        (np.zeros(0, "int8"), "[]"),
    ],
)
def test_a_kernel_prints_the_message_as_typed(gpu, capfd, values, body):
    message = '100%s %n "é" {x} \\n'
    xops.print_variable(gpu.put(values), message, on_device=True)
    header, printed = capfd.readouterr().out.split("\n", 1)
    assert header.startswith(f"{message}: {values.dtype} {values.shape}, cupy")
    assert printed.split() == (body or str(values)).split()


def test_a_long_print_loses_nothing(gpu, capfd):
    with np.printoptions(threshold=10**6):
        xops.print_variable(gpu.put(np.arange(20_000)), on_device=True)
    printed = capfd.readouterr().out.split("\n", 1)[1]
    assert [*map(int, printed.strip("[]\n").split())] == list(range(20_000))
