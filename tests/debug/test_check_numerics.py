import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

import xops
from tests.contract.test_every_op import big_endian, fortran, misaligned, reversed_in_memory
from xops._backends import tuning
from xops._backends.device import HOST
from xops._primitives.scan import cpu as scan_cpu
from xops._primitives.scan import portable as scan

nan, inf = np.nan, np.inf
CHOICES = [scan.Criteria(*flags) for flags in [(True, True), (True, False), (False, True)]]


def failure(*args, **kwargs):
    with pytest.raises(xops.NumericsError) as caught:
        xops.check_numerics(*args, **kwargs)
    return caught.value


def facts(error):
    return error.nan_count, error.posinf_count, error.neginf_count, error.index


@pytest.fixture(params=["always", "never"])
def tiny_tiles(request, monkeypatch):
    """Small arrays are cut up as large ones are, for the kernel and then for NumPy's calls."""
    monkeypatch.setattr(scan, "HOST_TILE", 50)
    monkeypatch.setattr(scan, "_DEVICE_TILE", 50)
    monkeypatch.setattr(scan_cpu, "HOST_TILE", 50)
    monkeypatch.setattr(scan_cpu, "_KERNEL_TILE_BYTES", 1024)
    with tuning.force(jit=request.param):
        yield


def test_returns_the_very_object(backend):
    x = backend.put([1, 2], "float32")
    assert backend.lazy or xops.check_numerics(x) is x


@pytest.mark.parametrize("x", [[1.0, 2.0], 3.0, np.float32(1), np.ma.masked])
def test_returns_lists_and_scalars_as_they_came(x):
    assert xops.check_numerics(x) is x


def test_error_text_and_attributes():
    x = np.zeros((512, 1024), "float32")
    x[17, 900:903], x[400, 0] = nan, -inf
    error = failure(x, "after log")
    assert str(error) == (
        "check_numerics: after log: 3 NaN and 1 -inf in float32 (512, 1024); "
        "the first is at (17, 900)"
    )
    assert isinstance(error, FloatingPointError)
    assert facts(error) == facts(pickle.loads(pickle.dumps(error))) == (3, 0, 1, (17, 900))


def test_allowed_values_are_counted_but_not_pointed_at():
    error = failure([nan, -inf, inf], allow_nan=True)
    assert "1 NaN (allowed), 1 +inf and 1 -inf" in str(error)
    assert facts(error) == (1, 1, 1, (1,))
    xops.check_numerics([nan, inf], allow_nan=True, allow_inf=True)


def test_each_part_of_a_complex_value_counts():
    x = np.array([1, complex(nan, nan), complex(nan, inf), complex(inf, -inf)])
    assert facts(failure(x)) == (2, 2, 1, (1,))
    assert failure(x, allow_nan=True).index == (2,)


def test_counts_and_position_across_tiles(backend, tiny_tiles):
    x = np.ones((4, 6, 20), "float32")
    x[0, 1, 2], x[1, 2, 3], x[1, 2, 9], x[0, 2, 9] = inf, nan, nan, -inf  # all in one Dask block
    with pytest.raises(xops.NumericsError) as caught:
        backend.get(xops.check_numerics(backend.put(x), allow_inf=True))
    assert facts(caught.value) == (2, 1, 1, (1, 2, 3))


@pytest.mark.parametrize("dtype", [*"efdgFDG", ml_dtypes.bfloat16])
def test_scan_at_the_borders_of_each_format(dtype, tiny_tiles):
    info = ml_dtypes.finfo(dtype)
    for value in info.max, info.min, info.smallest_subnormal, -0.0, inf, -inf, nan, -nan:
        x = np.zeros(131, dtype)
        (x.imag if x.dtype.kind == "c" else x)[77] = value
        for choice in CHOICES:
            expected = (choice.nan and np.isnan(value)) or (choice.inf and np.isinf(value))
            assert scan.has_bad(HOST, x, None, choice) == expected


@pytest.mark.parametrize("bits", [0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF])
def test_every_nan_pattern_is_a_nan(bits, tiny_tiles):
    x = np.array([0, bits], "uint32").view("float32")
    assert facts(failure(x)) == (1, 0, 0, (1,))
    xops.check_numerics(x, allow_nan=True)


@pytest.mark.parametrize(
    "layout",
    [
        np.asarray,
        big_endian,
        fortran,
        misaligned,
        reversed_in_memory,
        lambda x: x[::2, 1:, ::-3],
        lambda x: x.transpose(1, 0, 2),
        lambda x: np.broadcast_to(x[:, :1], (2, *x.shape)),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_scan_and_position_in_any_layout(layout, dtype, rng, threads, tiny_tiles):
    for _ in range(12):
        base = np.ones(rng.integers(2, 14, 3), dtype)
        base.flat[rng.integers(base.size, size=2)] = rng.choice([nan, inf, -inf], 2)
        x = layout(base)
        for choice in CHOICES:
            portable = scan.has_bad.portable(HOST, x, None, choice)
            assert scan.has_bad(HOST, x, None, choice) == portable
        if len(bad := np.argwhere(~np.isfinite(x))):
            counts = np.isnan(x).sum(), (x == inf).sum(), (x == -inf).sum()
            assert facts(failure(x)) == (*counts, tuple(bad[0]))


def test_masked_values_are_skipped(tiny_tiles):
    x = np.ma.masked_invalid(np.tile([1, nan, inf], 100))
    assert xops.check_numerics(x) is x
    x.mask[200] = False
    assert facts(failure(x)) == (0, 1, 0, (200,))
    assert facts(failure(np.ma.array([1, nan]))) == (1, 0, 0, (1,))


@pytest.mark.parametrize("dtype", ["float32", "complex64", "longdouble", "clongdouble"])
@pytest.mark.parametrize("layout", [np.asarray, fortran, reversed_in_memory, lambda x: x[..., ::2]])
def test_a_mask_in_another_layout_than_its_values(layout, dtype, rng, threads, tiny_tiles):
    for _ in range(20):
        values = layout(np.ones((5, 6, 14), dtype))
        values[tuple(rng.integers(values.shape))] = nan
        values = np.broadcast_to(values, (2, *values.shape))
        for mask in rng.random(values.shape) < 0.7, np.ma.nomask:
            shown = (np.isnan(values) & ~mask).any()
            assert scan.has_bad(HOST, np.ma.array(values, mask=mask), None, CHOICES[0]) == shown


@pytest.mark.parametrize(("jit", "limit"), [("always", 2**16), ("never", 2**21)])
def test_a_clean_array_costs_no_copy(jit, limit, threads):
    x = np.ones(2**23, "float32")
    with tuning.force(jit=jit):
        xops.check_numerics(x)
        tracemalloc.start()
        xops.check_numerics(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < limit


@pytest.mark.parametrize("jit", ["always", "never"])
def test_a_value_that_another_thread_mends_between_the_reads(jit, monkeypatch):
    x, tally_if = np.array([1, nan]), scan.tally_if.portable
    monkeypatch.setattr(scan.tally_if, "portable", lambda *args: (x.fill(1), tally_if(*args)))
    with tuning.force(jit=jit):
        assert xops.check_numerics(x) is x
    assert x[1] == 1


def test_another_thread_may_write_throughout():
    x, stop = np.ones(300_000), threading.Event()

    def write():
        while not stop.is_set():
            x.fill(nan)
            x.fill(1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write)
        try:
            for _ in range(100):
                with suppress(xops.NumericsError):
                    assert xops.check_numerics(x) is x
        finally:
            stop.set()


def test_a_new_message_is_not_planned_anew():
    x, op = np.array([1, nan]), xops.get_op("check_numerics")
    failure(x, "first")
    cached = len(op._plans), len(op._specialized)
    assert "second: 1 NaN" in str(failure(x, "second"))
    assert (len(op._plans), len(op._specialized)) == cached


def test_position_past_two_to_the_31():
    rows = np.zeros((2**11 + 1, 1), "float32")
    rows[-1] = nan
    error = failure(np.broadcast_to(rows, (len(rows), 2**20)))
    assert facts(error) == (2**20, 0, 0, (2**11, 0))


def test_infer_checks_the_values_that_it_is_given():
    with pytest.raises(xops.NumericsError):
        xops.infer("check_numerics", [nan])


def test_a_small_check_does_not_load_numba():
    code = "import sys, xops; xops.check_numerics([1.0] * 9999); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
