"""Ranks and results that come from fused kernels have the bits that NumPy's calls give."""

import numpy as np
import pytest

import xops
from xops._backends.device import HOST
from xops._ops.quantile import quantiles
from xops._ops.quantile.finishing import finish
from xops._ops.quantile.methods import METHODS, slack
from xops._ops.quantile.plan import make_plan
from xops._primitives.select.portable import Selected, select


@pytest.fixture
def only_kernels(monkeypatch):
    """A formula that the fuser cannot take would quietly run as plain calls."""
    monkeypatch.delattr("xops._fusion.evaluation.call_plainly")


def test_slack_is_four_ulps(rng):
    powers = 2.0 ** np.arange(-1, 60)
    ranks = np.r_[powers, np.nextafter(powers, 0), rng.integers(1, 10**9, 999) / 2]
    np.testing.assert_array_equal(slack(np, ranks), 4 * np.spacing(ranks))


@pytest.mark.parametrize("method", ["nearest", "averaged_inverted_cdf", "median_unbiased"])
def test_ranks_and_shares_by_a_loop_on_the_host(method):
    asked, counts = quantiles.Quantiles((0, 0.28, 1 / 3, 0.5, 1), method), np.arange(3000) ** 3
    for rule in quantiles._ranks, quantiles._shares:
        found = rule(HOST, asked, counts, compiled=True)
        np.testing.assert_array_equal(found, rule(HOST, asked, counts), strict=True)


@pytest.mark.parametrize("method", METHODS)
def test_ranks_and_shares_as_numbers_of_python(method):
    asked, counts = quantiles.Quantiles((0, 0.28, 1 / 3, 1), method), np.r_[:60, 2**40 + 1]
    for rule in quantiles._ranks, quantiles._shares:
        found = np.hstack([rule(HOST, asked, count) for count in counts[:, None]])
        np.testing.assert_array_equal(found, rule(HOST, asked, counts), strict=True)


@pytest.mark.usefixtures("only_kernels")
@pytest.mark.parametrize("method", ["nearest", "averaged_inverted_cdf", "median_unbiased"])
def test_ranks_and_shares(gpu, method):
    asked, counts = quantiles.Quantiles((0, 0.28, 1 / 3, 0.5, 1), method), np.arange(60)
    for rule in [quantiles._ranks] if asked.picks else [quantiles._ranks, quantiles._shares]:
        found = gpu.get(rule(gpu.ctx, asked, gpu.put(counts)))
        np.testing.assert_array_equal(found, rule(HOST, asked, counts), strict=True)


def test_a_table_of_ranks_for_the_gpu_loads_no_numba(gpu, rng, monkeypatch):
    monkeypatch.delattr("xops._backends.cpu.tiering.has_numba")
    x, q = rng.random((3, 300), "float32"), np.arange(65) / 64
    found = gpu.get(xops.quantile(gpu.put(x), q, 1, method="lower"))
    np.testing.assert_array_equal(found, np.quantile(x, q, 1, method="lower"))


@pytest.mark.usefixtures("only_kernels")
@pytest.mark.parametrize(
    ("q", "method", "skip_nan"),
    [(0.3, "linear", False), ([0, 0.3], "linear", True), ([0.3, 1], "lower", False)],
)
def test_finish(gpu, q, method, skip_nan, rng):
    edges = [np.nan, np.nan, -np.inf, np.inf, -3e38, 3e38, 1e-40, 3e-40, 0.1, 0.7]
    x = rng.choice(np.float32(edges), (2, 300))
    spec = xops.ArraySpec(x.shape, x.dtype)
    plan = make_plan(spec, q, 0, False, None, -1, method, top=1, skip_nan=skip_nan)
    with np.errstate(all="ignore"):
        found = select(HOST, x, (0,), None, plan.quantiles)
        expected = finish(HOST, plan, found, plan.shape)
    result = finish(gpu.ctx, plan, Selected(*map(gpu.put, found)), plan.shape)
    np.testing.assert_array_equal(gpu.get(result), expected, strict=True)
