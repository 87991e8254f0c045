"""PyTorch's and JAX's own functions: gradients, tracing and bfloat16."""

from functools import partial

import numpy as np
import pytest
from numpy import inf, nan

import xops
from xops._backends import views

GRADIENTS = {
    "shared by neighbours": ([5, 1, 3, 9], partial(xops.quantile, q=0.25), [0, 0.25, 0.75, 0]),
    "whole on a value": ([5, 1, 3, inf, -inf], xops.median, [0, 0, 1, 0, 0]),
    "picked": ([5, 1, 3, 9], partial(xops.quantile, q=0.5, method="higher"), [1, 0, 0, 0]),
    "past NaN": (
        [[5, nan, 3], [nan] * 3],
        partial(xops.nanmedian, axis=1),
        [[0.5, 0, 0.5], [0] * 3],
    ),
    "none from a spoilt lane": ([5, nan, 3, 9], xops.median, [0, 0, 0, 0]),
    "past where": ([5, 1, 3, 9], partial(xops.median, where=[True] * 3 + [False]), [0, 0, 1, 0]),
    "huge": ([3e38, -3e38], xops.median, [0.5, 0.5]),
    "weighted": (
        [5, 1, 3, 9],
        partial(xops.quantile, q=0.5, weights=[1, 1, 1, 7], method="inverted_cdf"),
        [0, 0, 0, 1],
    ),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_torch_gradient(torch, case):
    values, function, expected = GRADIENTS[case]
    x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == expected


@pytest.mark.parametrize("case", GRADIENTS)
def test_jax_gradient(jax, case):
    values, function, expected = GRADIENTS[case]
    gradient = jax.jit(jax.grad(lambda x: function(x).sum()))
    assert gradient(np.float32(values)).tolist() == expected


def test_torch_gradient_matches_differences(torch, rng):
    x = torch.tensor(rng.normal(size=(3, 4, 5)), requires_grad=True)
    function = partial(xops.percentile, q=[10, 62], axis=(0, 2), method="hazen")
    assert torch.autograd.gradcheck(function, x, check_forward_ad=False)


@pytest.mark.parametrize("gradient", [False, True])
def test_torch_bfloat16(torch, gradient):
    x = torch.tensor([4, nan, 1], dtype=torch.bfloat16, requires_grad=gradient)
    found = xops.nanmedian(x)
    assert (found.dtype, found.item()) == (torch.bfloat16, 2.5)


def test_jax_bfloat16(jax):
    x = jax.numpy.array([4, nan, 1], "bfloat16")
    for found in xops.nanmedian(x), jax.jit(xops.nanmedian)(x):
        assert (found.dtype, found.item()) == (x.dtype, 2.5)


@pytest.mark.parametrize("length", [25, 5000], ids=["table", "callback"])
@pytest.mark.parametrize("x64", [False, True])
def test_jit_works_out_ranks_in_float64(jax, length, x64):
    x = np.full((2, length), nan, "float32")
    x[0, :25], x[1, :3] = np.arange(1, 26), [0, 8, inf]

    def both(x):
        picked = xops.nanpercentile(x, [28, 28.000001], method="inverted_cdf")
        return picked, xops.nanpercentile(x, [25, 50 + 1e-9])

    with jax.enable_x64(x64):
        picked, between = jax.jit(jax.vmap(both))(x)
    assert picked.tolist() == [[7, 8], [0, 0]]
    assert between.tolist() == [[7, 13], [4, inf]]


def test_jit_does_not_call_the_host_when_all_values_count(jax):
    assert "callback" not in str(jax.make_jaxpr(xops.median)(np.zeros(5000, "float32")))


def test_jit_needs_a_static_q(jax):
    with pytest.raises(xops.DTypeError, match=r"static under jax\.jit"):
        jax.jit(xops.quantile)(np.float32([1, 2]), 0.5)


@pytest.mark.parametrize(
    ("weights", "match"), [([1, -1], "weights holds -1"), ([0, 0], "fill_value")]
)
def test_checks_hold_under_jit(jax, weights, match):
    function = jax.jit(partial(xops.quantile, q=0.5, method="inverted_cdf"))
    with pytest.raises(Exception, match=f"quantile: .*{match}"):
        function(np.int32([1, 2]), weights=np.float32(weights)).block_until_ready()


@pytest.mark.parametrize(("shape", "q"), [((0, 3), 0.5), ((3, 0), 0.5), ((2, 3), [])])
def test_torch_gradient_of_nothing(torch, shape, q):
    x = torch.ones(shape, requires_grad=True)
    xops.quantile(x, q, 1).sum().backward()
    assert torch.equal(x.grad, torch.zeros(shape))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
@pytest.mark.parametrize("options", [{}, {"where": [True] * 3}, {"weights": [1, 1, 1]}])
def test_torch_unsigned_with_no_numpy_view(torch, dtype, options, monkeypatch):
    monkeypatch.setattr(views, "LIBRARIES", ())
    top = np.iinfo(dtype).max
    x = torch.from_numpy(np.array([top, 0, 5], dtype))
    found = xops.quantile(x, [0, 0.5, 1], method="inverted_cdf", **options)
    assert found.dtype == x.dtype
    assert found.tolist() == [0, 5, top]
