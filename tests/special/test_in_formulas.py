"""The gamma family inside a user's formula: one kernel, and its own derivatives."""

import numpy as np
import pytest
from scipy import special

import xops
from tests.backends import BACKENDS
from xops import gammaln
from xops._backends import tuning
from xops._fusion import lowering
from xops._ops.elementwise import planning

X, Y = np.array([[0.3, 1, 2.5, 40, -2.25], [3, 0.01, 7, 1, 0.5]])


def all_five(xp, x, y, of=xops):
    total = of.gammaln(x * y) + of.betaln(xp.abs(x), y) * of.polygamma(2, y)
    return total - of.digamma(x) + of.polygamma(40, y + 15)


def with_inverse(xp, x, y):
    return all_five(xp, x, y) + xops.inverse_digamma(xops.digamma(y))


EXPECTED = all_five(np, X, Y, special) + Y
FORMULA = xops.elementwise(with_inverse)


@pytest.fixture
def kernels(monkeypatch):
    """The graphs that go to a compiler during the test."""
    graphs, trace = [], lowering._trace_for_kernel

    def record(*arguments):
        graphs.append(trace(*arguments))
        return graphs[-1]

    monkeypatch.setattr(lowering, "_trace_for_kernel", record)
    return graphs


def assert_one_kernel(kernels):
    assert len(kernels) == 1
    assert "foreign" not in {node.op for node in kernels[0].nodes.values()}


def test_one_loop_with_the_bits_of_separate_calls(kernels):
    x, y = np.tile([X, Y], 300)
    result = xops.elementwise(lambda xp, x, y: -with_inverse(xp, x, y))(x, y)
    assert_one_kernel(kernels)
    np.testing.assert_array_equal(result, -with_inverse(np, x, y))


def test_one_cuda_kernel(gpu, kernels):
    result = gpu.get(FORMULA(gpu.put(X), gpu.put(Y)))
    assert_one_kernel(kernels)
    np.testing.assert_allclose(result, EXPECTED, rtol=1e-13)


def test_on_every_backend(backend):
    result = backend.get(FORMULA(backend.put(X, "float32"), backend.put(Y, "float32")))
    np.testing.assert_allclose(result, np.float32(EXPECTED), rtol=1e-5, strict=True)


def test_with_no_compiler():
    with tuning.force(jit="never"):
        np.testing.assert_allclose(FORMULA(X, Y), EXPECTED, rtol=1e-13)


def test_a_new_number_takes_no_new_trace_or_kernel(kernels, monkeypatch):
    op = xops.elementwise(lambda xp, k, r: xops.betaln(k, r) + gammaln(k + r))
    op(Y, 1.5)
    monkeypatch.delattr(planning, "trace")
    for r in 0.5, 20.0:
        np.testing.assert_allclose(op(Y, r), special.gammaln(Y) + special.gammaln(r), atol=1e-13)
    assert_one_kernel(kernels)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_narrow_dtypes_are_fused_too(kernels, dtype):
    x = np.array([1, 3, 200], dtype)
    result = xops.elementwise(lambda xp, x: 2 * xops.betaln(x, 0.5))(x)
    assert_one_kernel(kernels)
    np.testing.assert_array_equal(result, 2 * xops.betaln(x, 0.5), strict=True)


def test_one_value_for_all_elements():
    op = xops.elementwise(lambda xp, x, r: x + gammaln(r))
    for r in np.float64(-2.5), 30.0:
        np.testing.assert_allclose(op(X, r), X + special.gammaln(r), rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, n: 2 * xops.polygamma(n, x),
        lambda xp, x, n: 2 * xops.polygamma(n + 0, x),  # which is not fused
    ],
)
@pytest.mark.parametrize("name", ["numpy", "dask", "torch-grad"])
@pytest.mark.parametrize("orders", [3, np.array([0, 1, 2, 3, 50])])
def test_orders_as_arguments_are_checked(function, name, orders):
    backend, op = BACKENDS[name].require(), xops.elementwise(function)
    x, n = backend.put(Y), backend.put(orders) if np.ndim(orders) else orders
    np.testing.assert_allclose(backend.get(op(x, n)), 2 * special.polygamma(orders, Y), rtol=1e-13)
    with pytest.raises(xops.DomainError, match=r"n holds -\d"):
        backend.get(op(x, -n))


def test_an_array_of_orders_is_fused(kernels):
    result = xops.elementwise(lambda xp, n, x: -xops.polygamma(n, x))(np.arange(5), X)
    np.testing.assert_allclose(result, -special.polygamma(np.arange(5), X), rtol=1e-12)
    assert "foreign" not in {node.op for graph in kernels for node in graph.nodes.values()}


def test_a_bad_dtype_is_the_functions_own_error():
    with pytest.raises(xops.DTypeError, match="gammaln: x has dtype bool"):
        xops.elementwise(lambda xp, x: gammaln(x > 0))(X)


def test_dask_maps_blocks():
    x = pytest.importorskip("dask.array").from_array(X, chunks=2)
    assert not any("rechunk" in name for name in FORMULA(x, 1.0).dask.layers)


def test_torch_gradients(torch):
    inputs = [torch.tensor(x, requires_grad=True) for x in (X, Y + 0.25)]
    assert torch.autograd.gradcheck(FORMULA, inputs)


def test_jax_gradients_under_jit(jax):
    op = xops.elementwise(lambda xp, x, y: gammaln(x) + xops.betaln(y, 1) * xops.digamma(2.0))
    slopes = jax.jit(jax.vmap(jax.grad(op, (0, 1))))(X, Y)
    np.testing.assert_allclose(slopes, [special.digamma(X), -special.digamma(2) / Y], rtol=1e-5)
