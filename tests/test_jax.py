"""Ops under JAX's sharding, export, tracing of q, and search for NaN."""

from functools import partial

import numpy as np
import pytest
from scipy import special

import xops
from xops._ops.quantile.methods import METHODS

X = np.random.default_rng(0).random((4, 6), "float32") + np.float32(0.1)
IDS = np.array([0, 1, 0, 1, 1, 0])
ROW_BY_ROW = {
    "median": lambda x: xops.median(x, 1),
    "many q": lambda x: xops.nanquantile(x, np.linspace(0, 1, 9), 1).T,
    "weights": lambda x: xops.median(x, 1, weights=x),
    "groups": lambda x: xops.median(x, 1, by=IDS),
    "windows": lambda x: xops.rolling_median(x, 3, min_count=1),
    "top_k": lambda x: xops.top_k(x, 2).values,
    "rankdata": lambda x: xops.rankdata(x, 1),
    "mapping": lambda x: xops.quantile_along_axis(x, xops.ecdf(x, x[:, :2] / 2)),
    "orders": lambda x: xops.polygamma((3 * x).astype(int), x),
    "guards": lambda x: xops.print_variable(xops.check_numerics(x, max=2, gradient=True)),
}


@pytest.fixture
def mesh(jax):
    if len(jax.devices("cpu")) < 2:
        pytest.skip("JAX was started with one device")
    return jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])


@pytest.fixture
def sharded(jax, mesh):
    return jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))


@pytest.mark.parametrize("call", ROW_BY_ROW.values(), ids=ROW_BY_ROW)
def test_rows_stay_sharded(jax, mesh, sharded, call):
    in_shards = jax.shard_map(call, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    with jax.set_mesh(mesh):
        results = jax.jit(lambda x: (call(x), in_shards(x)))(sharded)
    for result in results:
        assert result.sharding.spec[0] == "rows"
        np.testing.assert_allclose(result, call(X), rtol=1e-5)


def test_along_the_sharded_axis_and_without_jit(jax, sharded):
    total = jax.jit(jax.grad(lambda x: xops.median(x, 0).sum()))
    expected = jax.grad(lambda x: jax.numpy.median(x, 0).sum())(X)
    np.testing.assert_array_equal(total(sharded), expected)
    assert xops.check_numerics(sharded) is sharded
    with pytest.raises(xops.NumericsError, match=rf"{np.sum(X > 1)} above 1"):
        xops.check_numerics(sharded, max=1)
    order = np.array([3, 1, 0, 2])
    stitched = jax.jit(lambda x: xops.dynamic_stitch([order], [x], size=4))(sharded)
    np.testing.assert_array_equal(np.asarray(stitched)[order], X)


def test_export_with_a_symbolic_batch(jax):
    def everything(x):
        by_row = xops.nanpercentile(x, [10, 50], axis=1)
        across = xops.nanmedian(x, 0), xops.percentile(x, 28, method="lower")
        return by_row, *across, xops.polygamma(2, x), xops.betaln(x, 2.0)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 6"), "float32")
    exported = jax.export.deserialize(jax.export.export(jax.jit(everything))(spec).serialize())
    for x in X[:1], X:
        expected = [np.percentile(x, [10, 50], 1), np.median(x, 0)]
        expected += [np.percentile(x, 28, method="lower"), special.polygamma(2, x)]
        for found, truth in zip(exported.call(x), [*expected, special.betaln(x, 2)], strict=True):
            np.testing.assert_allclose(found, truth, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("x64", [False, True])
def test_a_traced_q_has_exact_ranks_by_every_method(jax, x64):
    x, q = np.arange(1, 26, dtype="float32"), np.float32([0, 0.1, 12.5, 28, 56, 62.5, 99.9, 100])
    methods = [*METHODS][x64::2]
    with jax.enable_x64(x64):
        found = jax.jit(lambda x, q: [xops.percentile(x, q, method=m) for m in methods])(x, q)
    for method, result in zip(methods, found, strict=True):
        np.testing.assert_allclose(result, xops.percentile(x, q, method=method), rtol=2e-7)


@pytest.mark.parametrize(
    "call",
    [
        partial(xops.quantile, axis=1, weights=IDS + 0.5, method="averaged_inverted_cdf"),
        partial(xops.quantile, axis=1, weights=IDS + 1),
        partial(xops.nanquantile, axis=1, by=IDS),
        partial(xops.rolling_quantile, window=3),
    ],
    ids=["weights", "counts", "groups", "windows"],
)
def test_a_traced_q_beside_a_constant_array(jax, call):
    x, q = jax.numpy.asarray(X), np.float32([0.3, 0.5])
    np.testing.assert_allclose(jax.jit(jax.vmap(partial(call, x)))(q), call(X, q), rtol=1e-6)


def test_q_gets_no_gradient(jax):
    x = jax.numpy.arange(5.0)
    assert jax.value_and_grad(lambda q: q * xops.quantile(x, q))(0.5) == (1, 2)


def test_a_bad_traced_q(jax):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"quantile: q is 1\.5; it must be in"):
        jax.jit(xops.quantile)(X, 1.5).block_until_ready()
    with pytest.raises(xops.DTypeError, match="q is traced by jax, and the arrays are of numpy"):
        jax.jit(partial(xops.quantile, X))(0.5)


def test_ranks_by_a_callback_where_there_is_no_float64(jax, monkeypatch):
    monkeypatch.setattr("xops._primitives.select.jax._HAVE_FLOAT64", ())
    function = jax.jit(partial(xops.percentile, method="inverted_cdf"))
    assert function(np.arange(1, 26, dtype="float32"), np.float32([28, 29])).tolist() == [7, 8]


def test_no_false_alarm_from_debug_nans(jax):
    x = np.float32([-2.5, 1, 3])
    with jax.debug_nans(True):
        gradient = jax.grad(lambda x: xops.median(x) + xops.digamma(x).sum())(x)
    np.testing.assert_allclose(gradient, special.polygamma(1, x) + np.array([0, 1, 0]), 1e-5)


def test_subnormals_are_picked_exactly(jax):
    x = np.float32([3e-40, 1e-41, -2e-42, 5e-39, 7e-45])

    def picks(x):
        by_weight = xops.quantile(x, np.linspace(0, 1, 30), weights=IDS[:5] + 1, method="lower")
        return xops.median(x), xops.median(x, by=np.zeros(5, int)), by_weight

    for found, expected in zip(jax.jit(picks)(x), picks(x), strict=True):
        assert np.asarray(found).tobytes() == expected.tobytes()
