"""Gradients, `jax.jit`, bfloat16, and the primitives of those two libraries."""

import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.routing.truth import stitched
from xops._backends.device import context_of
from xops._primitives.scatter.portable import last_writers, split_by_sizes

INDICES = [np.int32([0, 3, 0]), np.int32([3, 1])]
WEIGHTS = np.float32([1, 2, 3, 4])
STITCH_GRADIENTS = [[0, 0, 1], [4, 2]]


def test_torch_gives_overwritten_rows_no_gradient(torch):
    data = [torch.ones(3, requires_grad=True), torch.ones(2, requires_grad=True)]
    (xops.dynamic_stitch(INDICES, data) * torch.from_numpy(WEIGHTS)).sum().backward()
    assert [part.grad.tolist() for part in data] == STITCH_GRADIENTS


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_torch_gradients_match_finite_differences(torch, rng):
    data = torch.from_numpy(rng.random((2, 3, 2))).requires_grad_()
    ids = torch.tensor([[2, 0, 2], [2, 0, 3]])
    for route in (
        lambda x: xops.dynamic_stitch([ids], [x], size=5, fill_value=1),
        lambda x: tuple(xops.dynamic_partition(x, ids, 4)),
    ):
        assert torch.autograd.gradcheck(route, data, check_forward_ad=True, check_batched_grad=True)
        assert torch.autograd.gradgradcheck(route, data)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(12_000,), (60, 50, 4)])
def test_torch_gradients_by_kernels_are_the_portable_ones(torch, rng, dtype, shape):
    index = rng.integers(3000, size=shape[:2])
    data = torch.from_numpy(rng.integers(99, size=shape)).to(getattr(torch, dtype))

    def squares(x):
        outputs = xops.dynamic_stitch([index], [x]), *xops.dynamic_partition(x, index % 3, 4)
        return sum((k * out * out).real.sum() for k, out in enumerate(outputs, 1))

    expected, value = torch.func.grad_and_value(squares)(data)  # its tensors have no view
    result = squares(data.requires_grad_())
    index[...] = 0  # the gradient follows the indices as they were
    assert result == value
    torch.testing.assert_close(torch.autograd.grad(result, data)[0], expected)


def test_torch_under_vmap_beside_a_plain_tensor(torch):
    weights = torch.tensor([1.0, 2.0], requires_grad=True)
    scale = torch.func.vmap(lambda x: x * xops.dynamic_stitch([[1, 0]], [weights]))
    scale(torch.tensor([[1.0, 10.0], [2.0, 20.0]])).sum().backward()
    assert weights.grad.tolist() == [30, 3]


def test_torch_views_that_conjugate_or_negate(torch):
    data = torch.tensor([1 + 2j, 3 + 4j], requires_grad=True).conj()
    for view in (data, data.imag):
        assert xops.dynamic_stitch([[1, 0]], [view]).tolist() == view.tolist()[::-1]


def test_torch_takes_any_number_of_empty_rows(torch):
    data = torch.zeros((1, 0), requires_grad=True)
    out = xops.dynamic_stitch([[2**31]], [data])
    out.sum().backward()
    assert (out.shape, data.grad.shape) == ((2**31 + 1, 0), (1, 0))


def test_torch_outputs_may_change_in_place(torch):
    data = torch.ones(3, requires_grad=True)
    first, second = xops.dynamic_partition(data, [1, 0, 1], 2)
    (first.mul_(2).sum() + second.mul_(3).sum()).backward()
    assert data.grad.tolist() == [3, 2, 3]


@pytest.mark.parametrize("jit", [False, True])
def test_jax_gives_overwritten_rows_no_gradient(jax, jit):
    def loss(data, indices):
        return xops.dynamic_stitch(indices, data, size=4 if jit else None) @ WEIGHTS

    gradient = jax.jit(jax.grad(loss)) if jit else jax.grad(loss)
    result = gradient([jax.numpy.ones(3), jax.numpy.ones(2)], jax.device_put(INDICES))
    assert [part.tolist() for part in result] == STITCH_GRADIENTS


def test_jax_gradient_of_a_partition(jax):
    def loss(x):
        return sum(k * part.sum() for k, part in enumerate(xops.dynamic_partition(x, [2, 0, 1], 4)))

    assert jax.grad(loss)(jax.numpy.ones(3)).tolist() == [2, 0, 1]


def test_jit_checks_indices_when_it_runs(jax):
    stitch = jax.jit(lambda index, x: xops.dynamic_stitch([index], [x], size=3, fill_value=-1))
    assert stitch(np.int32([2, 0]), WEIGHTS[:2]).tolist() == [2, -1, 1]
    stitch = jax.jit(lambda index, x: xops.dynamic_stitch([index], [x], size=3))
    with pytest.raises(Exception, match=r"dynamic_stitch: indices\[0\]\[1\] is 3; "):
        stitch(np.int32([2, 3]), WEIGHTS[:2]).block_until_ready()


@pytest.mark.parametrize("row", [(), (33,)])
def test_jit_with_and_without_repeats(jax, rng, row):
    stitch = jax.jit(lambda indices, data: xops.dynamic_stitch(indices, data, size=60))
    data = np.split(rng.random((50, *row), "float32"), [20])
    for line in (rng.permutation(50), rng.integers(50, size=50)):
        indices = np.split(line.astype("int8"), [20])
        np.testing.assert_array_equal(stitch(indices, data), stitched(indices, data, 60))


def test_vmap_over_indices(jax):
    stitch = jax.vmap(lambda index, x: xops.dynamic_stitch([index], [x], size=3))
    result = stitch(*jax.device_put((np.int32([[2, 0], [1, 1]]), WEIGHTS.reshape(2, 2))))
    assert result.tolist() == [[2, 0, 1], [0, 4, 0]]


@pytest.mark.parametrize("constant", [False, True])
def test_jit_refuses_shapes_that_depend_on_values(jax, constant):
    def run(work):
        jax.jit(lambda ids, x: work(INDICES[0] if constant else ids, x))(INDICES[0], WEIGHTS[:3])

    with pytest.raises(xops.DomainError, match=r"size .*jax\.jit"):
        run(lambda ids, x: xops.dynamic_stitch([ids], [x]))
    with pytest.raises(xops.DomainError, match=r"jax\.jit"):
        run(lambda ids, x: xops.dynamic_partition(x, ids, 4))


def test_promotion_to_a_dtype_that_jax_lacks(jax):
    data = jax.device_put([np.int32([-1]), np.uint32([2**31])])
    with pytest.raises(xops.DTypeError, match="int64"):
        xops.dynamic_stitch([[0], [1]], data)
    with pytest.raises(xops.DTypeError, match="int64"):
        xops.infer("dynamic_stitch", [[0], [1]], data)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_bfloat16(library):
    ctx = context_of(BACKENDS[library].require().put(WEIGHTS))
    data = ctx.xp.astype(ctx.to_device(WEIGHTS), ctx.xp.bfloat16)
    out = xops.dynamic_stitch([[4, 0, 1, 2]], [data], fill_value=0.5)
    part = xops.dynamic_partition(data, [0, 1, 1, 0], 2)[1]
    assert (out.tolist(), part.tolist()) == ([2, 3, 4, 0.5, 1], [2, 3])
    assert out.dtype == part.dtype == data.dtype
    with pytest.raises(xops.DomainError, match="fill_value"):
        xops.dynamic_stitch([[4, 0, 1, 2]], [data], fill_value=3.4e38)


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize(("other", "expected"), [("float16", "float32"), ("complex64",) * 2])
def test_bfloat16_promotes(library, other, expected):
    ctx = context_of(BACKENDS[library].require().put(WEIGHTS))
    # bfloat16 cannot hold the second value, nor float16 the first.
    huge = ctx.xp.astype(ctx.to_device(np.float32([2.0**100])), ctx.xp.bfloat16)
    out = xops.dynamic_stitch([[1], [0]], [huge, ctx.to_device(np.array([2047], other))])
    assert (out.tolist(), ctx.dtype_name(out.dtype)) == ([2047, 2.0**100], expected)


def test_dtypes_that_numpy_lacks(torch, capsys):
    data = torch.tensor([1.0, 2.0]).to(torch.float8_e4m3fn)
    out = xops.print_variable(xops.dynamic_stitch([[2, 0]], [data]))
    assert out.dtype == data.dtype
    assert capsys.readouterr().out == "float8_e4m3fn (3,), torch on cpu\n[2. 0. 1.]\n"


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_primitives_match_the_portable_ones(library, rng):
    ctx = context_of(BACKENDS[library].require().put(WEIGHTS))
    flat, sizes = ctx.to_device(rng.integers(40, size=50)), [0, 20, 0, 30, 0]
    assert last_writers(ctx, flat, 45).tolist() == last_writers.portable(ctx, flat, 45).tolist()
    tuned, portable = split_by_sizes(ctx, flat, sizes), split_by_sizes.portable(ctx, flat, sizes)
    assert [part.tolist() for part in tuned] == [part.tolist() for part in portable]
