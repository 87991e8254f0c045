"""The gamma family's derivatives under PyTorch and JAX."""

from functools import partial

import mpmath
import numpy as np
import pytest
from scipy import special

import xops

X = np.float32([1e-3, 0.5, 1.4616321, 4, 1e20, -0.25, -7.5])


@np.errstate(over="ignore")
def assert_order(result, n, x=X):
    expected = xops.polygamma(n, x.astype("float64")).astype("float32")
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5, atol=1e-37)


class TestTorch:
    @pytest.mark.parametrize("n", [0, 1, 31, np.arange(7)])
    def test_first_and_second_derivatives(self, torch, n):
        x = torch.tensor(X, requires_grad=True)
        (first,) = torch.autograd.grad(xops.polygamma(n, x).sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x)
        assert_order(first.detach(), n + 1)
        assert_order(second, n + 2)

    def test_against_finite_differences_with_broadcasting(self, torch):
        x = torch.tensor([0.7, -1.3, 9.0], dtype=torch.float64, requires_grad=True)
        n = torch.tensor([[0], [2]])
        assert torch.autograd.gradcheck(lambda x: xops.polygamma(n, x), x)

    def test_the_largest_order_of_a_dtype_has_a_next(self, torch):
        x = torch.tensor([90.0], requires_grad=True)
        xops.polygamma(torch.tensor([255], dtype=torch.uint8), x).backward()
        assert_order(x.grad, 256, np.float32([90]))

    @pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
    def test_function_transforms(self, torch):
        x = torch.tensor(X)
        assert_order(torch.func.vmap(torch.func.grad(xops.digamma))(x), 1)
        assert_order(torch.func.jvp(xops.digamma, (x,), (torch.ones(7),))[1], 1)
        rows = torch.func.vmap(lambda x: xops.polygamma(torch.tensor([1, 2]), x))(x)
        assert_order(rows, [1, 2], X[:, None])

    def test_an_order_too_large_for_int64_has_a_next(self, torch):
        x = torch.tensor([0.5, 0.5], requires_grad=True)
        xops.polygamma(np.uint64([2**63 + 2**30, 2**64 - 1]), x).sum().backward()
        assert x.grad.tolist() == [np.inf, -np.inf]

    def test_orders_may_be_overwritten_before_the_backward_pass(self, torch):
        n, x = np.arange(7), torch.tensor(X, requires_grad=True)
        total = xops.polygamma(n, x).sum()
        n[:] = 0
        total.backward()
        assert_order(x.grad, np.arange(1, 8))

    def test_vmap_over_orders(self, torch):
        mapped = torch.func.vmap(xops.polygamma)
        assert_order(mapped(torch.arange(7), torch.tensor(X)), np.arange(7))
        with pytest.raises(xops.DomainError, match="n holds -1"):
            mapped(torch.arange(-1, 6), torch.tensor(X))

    def test_bfloat16(self, torch):
        x = torch.tensor([0.5, 3.0], dtype=torch.bfloat16, requires_grad=True)
        result = xops.digamma(x)
        result.sum().backward()
        assert result.equal(torch.tensor(special.digamma([0.5, 3.0])).bfloat16())
        assert x.grad.equal(torch.tensor(special.polygamma(1, [0.5, 3.0])).bfloat16())


class TestJax:
    @pytest.mark.parametrize("n", [0, 31, np.arange(7)])
    def test_first_and_second_derivatives(self, jax, n):
        first = jax.grad(lambda x: xops.polygamma(n, x).sum())
        assert_order(first(X), n + 1)
        assert_order(jax.grad(lambda x: first(x).sum())(X), n + 2)

    def test_the_largest_order_of_the_device_has_a_next(self, jax):
        n = jax.numpy.asarray([2**31 - 1])
        assert jax.grad(lambda x: xops.polygamma(n, x).sum())(0.5) == -np.inf

    def test_traced_orders_under_jit_and_vmap(self, jax):
        slope = jax.jit(jax.vmap(jax.grad(xops.polygamma, argnums=1)))
        assert_order(slope(np.arange(7), X), np.arange(1, 8))
        with pytest.raises(Exception, match="polygamma: n holds -1"):
            slope(np.arange(-1, 6), X).block_until_ready()

    def test_known_orders_under_jit(self, jax):
        n = jax.numpy.arange(7)
        assert_order(jax.jit(jax.grad(lambda x: xops.polygamma(n, x).sum()))(X), np.arange(1, 8))


class TestGammalnBetalnAndInverse:
    A, B = np.float32([[0.5], [20]]), np.float32([1, 3, 4e3])

    @pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
    @pytest.mark.parametrize("name", ["gammaln", "betaln", "inverse_digamma"])
    def test_torch_against_finite_differences(self, torch, name):
        values = (self.A, self.B) if name == "betaln" else ([-2.5, -0.9, 0.3, 1, 8],)
        inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in values]
        assert torch.autograd.gradcheck(getattr(xops, name), inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(getattr(xops, name), inputs)

    def test_torch_vmap_over_one_argument(self, torch):
        a, b = torch.tensor(self.A), torch.tensor(self.B)
        mapped = torch.vmap(xops.betaln, in_dims=(None, 0), out_dims=1)(a[:, 0], b)
        torch.testing.assert_close(mapped, xops.betaln(a, b))

    @pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
    def test_torch_keeps_float32_beside_a_number(self, torch):
        _, slope = torch.func.jvp(
            partial(xops.betaln, b=1), (torch.tensor(4.0),), (torch.ones(()),)
        )
        torch.testing.assert_close(slope, torch.tensor(-0.25))

    def test_jax_hessian_of_betaln(self, jax):
        hessian = jax.jit(jax.hessian(xops.betaln, (0, 1)))(0.5, 3.0)
        expected = np.diag(special.polygamma(1, [0.5, 3])) - special.polygamma(1, 3.5)
        np.testing.assert_allclose(hessian, expected, rtol=1e-5)

    def test_jax_at_roots_and_extremes(self, jax):
        x = np.float32([1e-30, 1, 2, 8, 1e30, -0.25])
        assert_order(jax.jit(jax.vmap(jax.grad(xops.gammaln)))(x), 0, x)
        x = np.float32([1e-9, 0.5, 1, 1e30])
        slope = jax.jit(jax.vmap(jax.grad(xops.inverse_digamma)))(special.digamma(x))
        np.testing.assert_allclose(slope, 1 / special.polygamma(1, x), rtol=1e-5)

    def test_jax_keeps_float32_beside_a_number(self, jax):
        with jax.enable_x64():
            slope = jax.grad(partial(xops.betaln, b=1.0))(np.float32(4))
        np.testing.assert_allclose(slope, np.float32(-0.25), rtol=1e-6, strict=True)

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_the_slope_of_betaln_keeps_its_digits_for_arguments_far_apart(self, torch, dtype):
        sizes = np.array([1e-12, 0.02, 0.9, 3, 40, 1e7, 1e18], dtype)
        a, b = np.reshape(np.meshgrid(sizes, sizes), (2, -1))
        with mpmath.workdps(60):
            pairs = zip(map(mpmath.mpf, a.tolist()), b.tolist(), strict=True)
            expected = [float(mpmath.digamma(p) - mpmath.digamma(p + q)) for p, q in pairs]
        leaf = torch.tensor(a, requires_grad=True)
        xops.betaln(leaf, torch.tensor(b)).sum().backward()
        np.testing.assert_allclose(leaf.grad, expected, rtol=8 * np.finfo(dtype).eps)
