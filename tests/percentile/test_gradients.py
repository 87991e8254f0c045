"""PyTorch's and JAX's own functions: gradients, tracing and bfloat16."""

from functools import partial

import numpy as np
import pytest
from numpy import inf, nan

import xops
from xops._backends import views
from xops._primitives.select import portable as selection
from xops._primitives.select.cpu import positions
from xops._primitives.weighted import portable as weights

GRADIENTS = {
    "shared by neighbors": ([5, 1, 3, 9], partial(xops.quantile, q=0.25), [0, 0.25, 0.75, 0]),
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


@pytest.mark.parametrize("length", [25, 5000])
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


def test_jit_weighs_under_strict_promotion(jax):
    function = jax.jit(partial(xops.quantile, q=0.5, method="inverted_cdf"))
    with jax.numpy_dtype_promotion("strict"):
        assert function(np.float32([3, 1, 2]), weights=np.float32([5, 1, 1])) == 3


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


def with_holes(rng, shape):
    """Distinct values, so that each gradient has one place to go; some NaN, and a lane of them."""
    x = rng.permutation(np.prod(shape)).reshape(shape).astype("float32") - 999
    x[rng.random(shape) < 0.1] = x[:, 0] = nan
    return x


@pytest.mark.parametrize("axis", [None, 0, 2, (0, 2)])
@pytest.mark.parametrize("rows", [1, 30], ids=["scan", "table"])
@pytest.mark.parametrize("given", ["nothing", "where", "weights"])
def test_torch_kernels_give_the_gradient_of_the_sort(torch, axis, rows, given, rng, monkeypatch):
    x = torch.tensor(with_holes(rng, (20, 3, 200)), requires_grad=True)
    options = {
        "nothing": {},
        "where": {"where": rng.random((20, 1, 200)) < 0.7},
        "weights": {"weights": rng.integers(0, 3, x.shape), "method": "inverted_cdf"},
    }[given]
    function = partial(xops.nanquantile, q=rng.random(rows), axis=axis, **options)
    monkeypatch.setattr(positions, "_TILE", 1500)
    found = function(x)
    pull = torch.tensor(rng.integers(1, 9, found.shape), dtype=x.dtype)
    expected, pull_back = torch.func.vjp(function, x)  # here a tensor has no NumPy view
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(torch.autograd.grad(found, x, pull), pull_back(pull))


@pytest.mark.parametrize("rows", [1, 30], ids=["scan", "table"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize("by", ["where", "weights"])
def test_torch_gradient_skips_an_equal_value_that_is_left_out(torch, dtype, rows, by):
    x = torch.zeros(10_000, dtype=getattr(torch, dtype))
    x[::2] = -0.0
    options = {by: torch.arange(10_000) >= 7, "method": "inverted_cdf"}
    found = xops.quantile(x.requires_grad_(), np.linspace(0.1, 1, rows), **options)
    found.sum().backward()
    assert found.dtype == x.dtype
    assert (x.grad.nonzero().tolist(), x.grad.sum()) == ([[7]], rows)


def test_torch_second_derivative_of_a_large_tensor(torch, rng):
    x = torch.tensor(rng.permutation(10_002), dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(xops.median(x) ** 2, x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x)
    assert torch.equal(curvature, ((x == 5000) | (x == 5001)).double())


@pytest.mark.parametrize("rows", [1, 20], ids=["scan", "table"])
def test_nan_is_found_nowhere(rows):
    sought = np.tile([[np.nan], [np.nan], [7]], (rows, 1))
    found = positions.positions(np.array([[np.nan, 7, 5, 5]]), None, sought)
    assert found[:, 0].tolist() == [3, 3, 1] * rows


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
@pytest.mark.filterwarnings("ignore:The .grad attribute:UserWarning")
def test_torch_transforms_of_a_large_tensor(torch, rng):
    x = torch.tensor(rng.permutation(20_002).reshape(2, -1), dtype=torch.float32)
    expected = x.median(1).values
    assert torch.equal(torch.vmap(xops.median)(x), expected)
    with torch.autograd.forward_ad.dual_level():
        dual = xops.median(torch.autograd.forward_ad.make_dual(x, 3 * x), 1)
        assert torch.equal(torch.autograd.forward_ad.unpack_dual(dual).tangent, 3 * expected)
    compiled = torch.compile(lambda x: xops.median(2 * x, 1), backend="aot_eager")
    compiled(x.requires_grad_()).sum().backward()
    assert torch.equal(x.grad, 2.0 * (x == expected[:, None]))


@pytest.mark.parametrize("rows", [1, 40], ids=["bisection", "sort"])
@pytest.mark.parametrize("given", ["nothing", "weights"])
def test_jit_gives_the_gradient_of_the_sort(jax, rows, given, rng, monkeypatch):
    x = with_holes(rng, (50, 3))
    x[1, 1] = -inf
    weighted = {"weights": rng.integers(0, 3, x.shape), "method": "inverted_cdf"}
    options = {"q": np.linspace(0.4, 1, rows), "axis": 0} | (weighted if given == "weights" else {})

    def differentiate():
        def both(x):
            found, pull_back = jax.vjp(partial(xops.nanquantile, **options), x)
            return found, *pull_back(np.arange(1, 3 * rows + 1, dtype="f4").reshape(rows, 3))

        return jax.jit(both)(x)

    found = differentiate()
    monkeypatch.setattr(selection, "at_ranks", selection.at_ranks.portable)
    monkeypatch.setattr(weights, "at_targets", weights.at_targets.portable)
    for ours, plain in zip(found, differentiate(), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-6)


@pytest.mark.parametrize("rows", [1, 60], ids=["bisection", "sort"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "bfloat16", "float64"])
def test_jit_orders_every_dtype(jax, dtype, rows, rng):
    function = partial(xops.quantile, q=np.linspace(0, 1, rows), axis=1, method="lower")
    with jax.enable_x64(True):
        x = jax.numpy.asarray(rng.integers(-99, 99, (2, 20))).astype(dtype)
        assert jax.jit(function)(x).tolist() == function(x).tolist()


def test_jit_leaves_other_devices_their_own_sort(jax):
    traced = jax.jit(xops.median).trace(np.zeros(100, "float32"))
    for platform, sorts in ("cpu", False), ("cuda", True):
        assert ("stablehlo.sort" in traced.lower(lowering_platforms=(platform,)).as_text()) == sorts


def test_an_empty_lane_with_a_gradient_keeps_the_sign_of_its_fill(torch):
    x = torch.empty(0, requires_grad=True)
    signs = [xops.median(x, fill_value=fill).signbit().item() for fill in (0.0, -0.0)]
    assert signs == [False, True]
