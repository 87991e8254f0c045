"""Weighted percentiles, against exact fractions and against repeating values."""

import tracemalloc
from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np
import pytest

import xops
from tests.percentile.truth import exact_weighted
from xops._backends.cpu.threads import single_threaded
from xops._backends.device import HOST
from xops._ops.quantile.plan import make_plan
from xops._primitives.select.cpu.locating import unround
from xops._primitives.weighted import cpu, fixed_point, portable
from xops._primitives.weighted.cpu import buckets, quickselect

QS = [Fraction(k, 20) for k in range(21)]
Q = [float(q) for q in QS]
quantile = partial(xops.quantile, method="inverted_cdf")
nanquantile = partial(xops.nanquantile, method="inverted_cdf")


@pytest.mark.parametrize("spread", [0, 8, 60])
def test_against_fractions(backend, spread, rng):
    x = rng.integers(0, 30, (4, 50)).astype("float32")
    w = (rng.random(x.shape) * 2.0 ** rng.uniform(-spread, spread, x.shape)).astype("float32")
    w[rng.random(x.shape) < 0.2] = 0
    found = backend.get(quantile(backend.put(x), Q, 1, weights=backend.put(w)))
    expected = [exact_weighted(*lane, QS) for lane in zip(x.tolist(), w.tolist(), strict=True)]
    assert found.T.tolist() == expected


def test_whole_weights_repeat_values(backend, rng):
    x = rng.random(50).astype("float32")
    w = rng.multinomial(100, np.ones(50) / 50, 4).astype("int32")
    q = np.arange(101) / 100
    found = backend.get(quantile(backend.put(np.tile(x, (4, 1))), q, 1, weights=w))
    np.testing.assert_array_equal(found.T, [quantile(np.repeat(x, row), q) for row in w])


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 5e-324, 1.7e308])
@pytest.mark.parametrize("length", [20, 1000, 70_000])
def test_equal_weights_give_the_unweighted_result(weight, length, rng):
    x = rng.permutation(length)
    q = np.clip(np.c_[Q] * (1 + np.arange(-9, 10) * 2.0**-53), 0, 1)
    np.testing.assert_array_equal(quantile(x, q, weights=np.full(length, weight)), quantile(x, q))


@pytest.mark.parametrize("length", [20, 4000])
def test_equal_weights_beside_unequal_ones(length, rng):
    x, w = np.tile(rng.permutation(length), (3, 1)), np.full((3, length), [[3], [7], [1]])
    w[2, 0] = 2
    q = np.clip(np.c_[Q] * (1 + np.arange(-12, 13) * 2.0**-53), 0, 1)
    np.testing.assert_array_equal(quantile(x, q, 1, weights=w)[..., :2], quantile(x[:2], q, 1))


@pytest.mark.parametrize("scale", [5e-324, 0.1, 5e307])
def test_the_scale_does_not_show(scale):
    assert quantile([1, 2, 3], [0.16, 0.5, 0.51], weights=scale * np.r_[1, 2, 3]).tolist() == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("w", [[1e-60, 5e-60, 1e-300], [1e60, 5e60, 1], [1, 2**32, 5]])
def test_host_weights_keep_their_range_on_any_device(backend, w):
    found = quantile(backend.put([1, 2, 3], "float32"), [0, 0.5, 1], weights=w)
    assert backend.get(found).tolist() == [1, 2, 3]


def test_the_slightest_weight_counts_at_the_ends():
    found = quantile([0, 1, 2, 3, 4], [0, 0.5, 1], weights=[0, 1e-300, 1e300, 1e-300, 0])
    assert found.tolist() == [1, 2, 3]


def test_many_slight_weights_add_up():
    w = np.r_[np.full(10**6, 1e-15), 1]
    assert abs(quantile(np.arange(w.size), 0.5e-9, weights=w) - 500_000) <= 1


def test_weights_broadcast(backend, rng):
    x, w = rng.random((4, 50), "float32"), rng.random((1, 50), "float32")
    expected = np.quantile(x, 0.3, weights=np.broadcast_to(w, x.shape), method="inverted_cdf")
    assert backend.get(quantile(backend.put(x), 0.3, weights=w)) == expected


@pytest.mark.parametrize("length", [3, 20_000, 70_000])
@pytest.mark.parametrize("bad", [-2.0, np.inf, -np.inf, np.nan])
def test_a_bad_weight_matters_only_on_a_value_that_counts(bad, length):
    x, w = np.arange(float(length)), np.ones(length)
    x[-1], w[-1], w[0] = np.nan, bad, -0.0
    assert nanquantile(x, 0, weights=w) == 1
    assert quantile(x, 0, weights=w, where=x == x) == 1
    with pytest.raises(xops.DomainError, match=f"weights holds {bad}"):
        quantile(x, 0, weights=w)


def planned(x, q, axis, skip_nan):
    spec = xops.ArraySpec(x.shape, x.dtype)
    return make_plan(
        spec, q, axis, False, None, None, "inverted_cdf", spec, q_max=1, skip_nan=skip_nan
    ).reduction.weighted_query


def bfloat16():
    return pytest.importorskip("ml_dtypes").bfloat16


DATA = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 9, shape).astype(">f4"),
    "constant": lambda rng, shape: np.zeros(shape, "float16"),
    "zeros and infinities": lambda rng, shape: rng.choice([0.0, -0.0, np.inf, -np.inf], shape),
    "holes": lambda rng, shape: np.where(rng.random(shape) < 0.2, np.nan, rng.random(shape)),
    "bool": lambda rng, shape: rng.random(shape) < 0.5,
    "int64": lambda rng, shape: 2**62 + rng.integers(0, 5000, shape),
    "dates": lambda rng, shape: rng.choice(np.array([*range(99), "NaT"], "M8[s]"), shape),
    "bfloat16": lambda rng, shape: DATA["holes"](rng, shape).astype(bfloat16()),
    "uint64": lambda rng, shape: rng.choice(np.uint64([0, 5, 2**63, 2**64 - 1]), shape),
    "longdouble": lambda rng, shape: rng.normal(size=shape).astype("g") / 3,
    "close longdoubles": lambda rng, shape: 1 + rng.integers(9999, size=shape) * np.finfo("g").eps,
    "fortran": lambda rng, shape: np.asfortranarray(rng.normal(size=shape)),
}


WEIGHTS = {
    "random": lambda rng, shape: rng.random(shape, "float32"),
    "whole": lambda rng, shape: rng.integers(0, 4, shape),
    "tenths": lambda rng, shape: rng.integers(0, 4, shape) * 0.1,
    "equal": lambda rng, shape: np.broadcast_to(0.1, shape),
    "equal or none": lambda rng, shape: rng.choice([0.3, -0.0], shape),
    "sparse": lambda rng, shape: rng.random(shape) < 0.01,
    "shared": lambda rng, shape: np.broadcast_to(rng.random(shape[-1]), shape),
    "of any size": lambda rng, shape: 2.0 ** rng.uniform(-1070, 1020, shape),
    "subnormal": lambda rng, shape: rng.integers(0, 4, shape) * 5e-324,
    "slight beside 1024": lambda rng, shape: rng.choice([np.nextafter(1024, 0), 1e-200], shape),
}


def check_against_portable(x, w, q, axis, where, skip_nan):
    plan = planned(x, q, axis, skip_nan)
    with np.errstate(all="ignore"):
        tuned = cpu.weighted_select_cpu(HOST, plan, x, where, w)
        plain = portable.weighted_select.portable(HOST, plan, x, where, w)
    np.testing.assert_array_equal(*np.broadcast_arrays(tuned.count, plain.count))
    np.testing.assert_array_equal(*np.broadcast_arrays(tuned.has_nan, plain.has_nan))
    telling = (plain.count > 0) & (skip_nan | ~plain.has_nan)
    np.testing.assert_array_equal(tuned.values[:, telling], plain.values[:, telling])


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 60, 70)], ids=["floats", "kernels"])
@pytest.mark.parametrize("data", DATA)
def test_the_host_agrees_with_the_portable_code(data, shape, rng, threads, monkeypatch):
    monkeypatch.setattr(cpu, "_LONG", 4000)
    monkeypatch.setattr(buckets, "_TILE", 3000)
    monkeypatch.setattr(quickselect, "_GROUP", 3000)
    for axis, weight in product([None, 0, 1, (0, 2), (1, 2)], WEIGHTS.values()):
        where = rng.random(shape) < 0.9
        where[1] = False
        q = [[0.5], [1, 0.3, 1e-30, 0, 1 - 1e-16], Q][rng.integers(3)]
        where, skip_nan = where if rng.integers(2) else None, bool(rng.integers(2))
        check_against_portable(DATA[data](rng, shape), weight(rng, shape), q, axis, where, skip_nan)


@pytest.mark.parametrize("precision", [64, 100], ids=["two digits", "three, as in a vast lane"])
def test_a_long_lane_in_any_order(precision, rng, monkeypatch):
    monkeypatch.setattr(fixed_point, "_PRECISION", precision)
    x, w = rng.integers(0, 500, 70_000).astype(float), rng.integers(0, 9, 70_000) / 8
    expected = exact_weighted(x.tolist(), w.tolist(), QS)
    for order in (np.argsort(x), np.argsort(-w), slice(None)):
        assert quantile(x[order], Q, weights=w[order]).tolist() == expected
    x[w.argmax()] = np.nan
    assert np.isnan(quantile(x, 0.5, weights=w))


def test_floats_settle_no_tie_more_finely_than_the_digits_of_a_long_lane(monkeypatch):
    monkeypatch.setattr("xops._backends.cpu.tiering.has_numba", lambda: False)
    x, w = np.arange(2**20), np.zeros(2**20)
    w[:2] = 1, 2**31
    q = (1 + np.r_[0, 6, 99] * 2.0**-52) / w.sum()
    assert quantile(x, q, weights=w).tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", [np.float64, np.longdouble])
def test_each_lane_of_host_weights_has_its_own_scale(backend, dtype):
    x, w = backend.put([[1, 2, 3]] * 2, "float32"), np.array([[9e60, 1, 1], [1, 1, 9]], dtype)
    assert backend.get(quantile(x, 0.5, 1, weights=w)).tolist() == [1, 3]


def test_the_slightest_negative_weight_is_refused(backend):
    with pytest.raises(xops.DomainError, match="weights holds -"):
        backend.get(quantile(backend.put([1, 2, 3], "float32"), 0.5, weights=[1, -1e-300, 1]))


LONG = {
    "both signs": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.choice([0, 1e-9, 1], n),
    "a cluster and a marker": lambda rng, n: np.where(
        rng.random(n) < 0.4, -9999, 1e6 + rng.random(n)
    ),
    "longdouble": lambda rng, n: rng.normal(size=n).astype("g") / 3,
}


@pytest.mark.parametrize("data", LONG)
def test_a_long_lane_takes_little_memory(data, rng):
    x, w = LONG[data](rng, 2**21), rng.integers(1, 3, 2**21)
    with single_threaded():
        assert quantile(x, Q, weights=w).tolist() == quantile(np.repeat(x, w), Q).tolist()
        tracemalloc.start()
        quantile(x, Q, weights=w)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < (x.nbytes + w.nbytes) / 10


@pytest.mark.parametrize("rows", [1, 20], ids=["scan", "table"])
@pytest.mark.parametrize("apart", [1, 70_000], ids=["in one tile", "in two"])
def test_only_longdoubles_that_differ_leave_doubt(rows, apart):
    limits = np.finfo(np.longdouble)
    lanes = np.full((3, 70_001), 5, np.longdouble)
    lanes[:, [0, apart]] = np.array([[0, -0.0], [1, 1], [1, 1 + limits.eps]], np.longdouble)
    values, in_doubt = unround(lanes, np.tile([0.0, 1, 1], (rows, 1)))
    assert in_doubt.tolist() == [False, False, limits.nmant > 52]
    assert (values[:, :2] == [0, 1]).all()
