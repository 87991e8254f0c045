"""The quick part of the stress tests, and that their tools can tell right from wrong."""

import signal
import sys
from fractions import Fraction

import numpy as np
import pytest

from tests import processes
from tests.percentile.truth import METHODS, exact_quantile, exact_weighted
from tests.stress import conditions, ranks
from tests.stress.series import FAMILIES, run_series

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, mmap and /proc")


@pytest.mark.parametrize("threads", [1], indirect=True)  # cases set the count, and this restores it
@pytest.mark.parametrize("family", FAMILIES)
def test_generated_cases(family, threads):
    for series in range(8):
        run_series(0, series, family, narrow=True)


@pytest.mark.parametrize("method", METHODS)
def test_ranks_in_whole_numbers_agree_with_fractions(method, rng):
    lanes, counts = rng.integers(100, size=(9, 9)), np.tri(9, dtype=bool)
    low, high, share, _ = ranks.neighbors(lanes, counts, np.arange(25), 24, method)
    due = [
        [float(exact_quantile(lane[kept].tolist(), Fraction(k, 24), method)) for k in range(25)]
        for lane, kept in zip(lanes, counts, strict=True)
    ]
    np.testing.assert_allclose((low + share * (high - low)).T, due, rtol=1e-14)


def test_ranks_by_weight_agree_with_fractions(rng):
    lanes, weights = rng.integers(100, size=(9, 9)), rng.integers(4, size=(9, 9))
    qs = [Fraction(k, 24) for k in range(25)]
    due = [exact_weighted(*pair, qs) for pair in zip(lanes.tolist(), weights.tolist(), strict=True)]
    assert ranks.by_weight(lanes, weights, np.arange(25), 24).T.tolist() == due


@linux
def test_a_step_over_a_fence_is_fatal():
    code = """
        import ctypes
        from tests.stress.fences import fenced

        for side, step in ("after", 99), ("after", 100), ("before", 0), ("before", -1):
            with fenced(side):
                array = np.empty(100, "uint8")
            if os.fork() == 0:
                os._exit(ctypes.c_uint8.from_address(array.ctypes.data + step).value)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    ends = processes.run(code, PYTHONFAULTHANDLER="", OPENBLAS_NUM_THREADS=1).split()
    assert [*map(int, ends)] == [0xA5, -signal.SIGSEGV] * 2


@linux
@pytest.mark.parametrize("name", ["threads", "fork", "spawn", "no-numba"])
def test_every_op_under_a_condition(name):
    conditions.run(name)


@linux
def test_absurd_requests_are_answered_or_refused():
    pytest.importorskip("dask")
    processes.run("""
        from tests.stress.absurd import REQUESTS, failures
        assert not (failed := list(failures(REQUESTS))), failed
    """)
