"""Ranks and results that come from fused kernels have the bits that NumPy's calls give."""

from dataclasses import replace

import numpy as np
import pytest

import xops
from xops import _fusion as fusion
from xops._backends.device import HOST
from xops._ops.quantile.methods import METHODS
from xops._ops.quantile.plan import make_plan
from xops._ops.quantile.ranks import Quantiles, _gammas, _ranks
from xops._primitives.select.arithmetic import rank_tolerance
from xops._primitives.select.portable import Selected, select

Q = 0, 0.28, 1 / 3, 1
SOME_METHODS = ["nearest", "averaged_inverted_cdf", "median_unbiased"]


@pytest.fixture
def only_kernels(monkeypatch):
    """A formula that the fuser cannot take would quietly run as plain calls."""
    monkeypatch.delattr("xops._fusion.evaluation.call_unfused")


@pytest.fixture(autouse=True)
def long_running(monkeypatch):
    monkeypatch.setattr("xops._ops.quantile.ranks.has_compiled", lambda: True)


def test_the_tolerance_is_four_ulps(rng):
    powers = 2.0 ** np.arange(-1, 60)
    ranks = np.r_[powers, np.nextafter(powers, 0), rng.integers(1, 10**9, 999) / 2]
    np.testing.assert_array_equal(rank_tolerance(ranks), 4 * np.spacing(ranks))


@pytest.mark.parametrize("method", SOME_METHODS)
def test_ranks_and_gammas_by_a_kernel_on_the_host(method):
    plain, counts = Quantiles((*Q, 0.5), method), np.arange(3000) ** 3
    fused = replace(plain, fuse=True)
    np.testing.assert_array_equal(fused(counts), plain(counts), strict=True)
    np.testing.assert_array_equal(fused.gammas(HOST, counts), plain.gammas(HOST, counts))


@pytest.mark.parametrize("method", METHODS)
def test_one_count_at_a_time_gives_the_same(method):
    quantiles, counts = Quantiles(Q, method), np.r_[:60, 2**40 + 1]
    for rule in quantiles, lambda count: quantiles.gammas(HOST, count):
        one_by_one = np.hstack([rule(count) for count in counts[:, None]])
        np.testing.assert_array_equal(one_by_one, rule(counts), strict=True)


@pytest.mark.usefixtures("only_kernels")
@pytest.mark.parametrize("method", SOME_METHODS)
def test_ranks_and_gammas(gpu, method):
    quantiles, counts = Quantiles((*Q, 0.5), method), np.arange(60)
    for rule in [_ranks, _gammas] if quantiles.interpolates else [_ranks]:
        on_gpu = gpu.get(rule(gpu.ctx, quantiles, gpu.put(counts)))
        np.testing.assert_array_equal(on_gpu, rule(HOST, quantiles, counts), strict=True)


def test_a_table_of_ranks_for_the_gpu_needs_no_host_kernel(gpu, rng, monkeypatch):
    evaluate = fusion.evaluate

    def only_on_the_gpu(ctx, *args, **kwargs):
        assert ctx is gpu.ctx
        return evaluate(ctx, *args, **kwargs)

    monkeypatch.setattr(fusion, "evaluate", only_on_the_gpu)
    x, q = rng.random((130, 300), "float32"), np.arange(65) / 64
    result = gpu.get(xops.quantile(gpu.put(x), q, 1, method="lower"))
    np.testing.assert_array_equal(result, np.quantile(x, q, 1, method="lower"))


EDGES = np.float32([np.nan, np.nan, -np.inf, np.inf, -3e38, 3e38, 1e-40, 3e-40, 0.1, 0.7])
CALLS = [(0.3, "linear", False), ([0, 0.3], "linear", True), ([0.3, 1], "lower", False)]


@np.errstate(all="ignore")
def finalized(x, q, method, skip_nan):
    """A finalizer, what it is given for the columns of `x`, and what NumPy's calls make of that."""
    spec = xops.ArraySpec(x.shape, x.dtype)
    plan = make_plan(
        **xops.quantile.op.bind(spec, q, 0, method=method, fill_value=-1),
        q_max=1,
        skip_nan=skip_nan,
    )
    selected = select(HOST, x, (0,), None, plan.reduction.ranks)
    return plan.finalizer, selected, plan.finalizer(HOST, selected, False)


@pytest.mark.usefixtures("only_kernels")
@pytest.mark.parametrize("call", CALLS)
def test_finalize(gpu, call, rng):
    finalizer, selected, expected = finalized(rng.choice(EDGES, (2, 300)), *call)
    result = finalizer(gpu.ctx, Selected(*map(gpu.put, selected)), False)
    np.testing.assert_array_equal(gpu.get(result), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("call", CALLS[:2])
def test_finalize_by_a_kernel_on_the_host(call, dtype, rng):
    with np.errstate(all="ignore"):
        x = rng.choice(np.r_[EDGES, rng.random(40)], (2, 3000)).astype(dtype)
        finalizer, selected, expected = finalized(x, *call)
        assert not finalizer.quantiles.fuse
        fused = replace(finalizer, quantiles=replace(finalizer.quantiles, fuse=True))
        np.testing.assert_array_equal(fused(HOST, selected, False), expected, strict=True)
