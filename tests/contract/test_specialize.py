"""A specialized call serves the calls that are like its first, and no others."""

import numpy as np
import pytest

import xops
from tests.contract.test_every_op import big_endian, fortran, misaligned, reversed_in_memory
from xops._core import Input, Op, dims
from xops.spec.dtypes import REAL


@pytest.fixture
def echo():
    """An op that returns a copy of `x`, and in `specialized` where it was specialized each time."""

    def specialize(ctx, plan, result, x):
        specialized.append(ctx.library)
        return lambda x, note: x + 0

    def call(x, option=None, note=""):
        return op.call({"x": x, "option": option, "note": note})

    op = Op(
        name="echo",
        inputs={"x": Input(REAL)},
        dynamic_options=("note",),
        plan=lambda x, option, note: x,
        outputs=lambda plan: plan,
        specialize=specialize,
        dims=dims.BROADCAST,
    )
    call.specialized = specialized = []
    return call


def test_new_values_do_not_specialize_again(echo, rng):
    for x in rng.random((3, 4, 5)):
        np.testing.assert_array_equal(echo(x), x)
    assert len(echo.specialized) == 1


def test_each_layout_is_specialized_for_itself(echo):
    x = np.ones((4, 5))
    read_only = x.copy()
    read_only.flags.writeable = False
    twins = [x, read_only, x.astype("int64"), np.ma.array(x), np.ones((5, 4))]
    twins += [layout(x) for layout in (big_endian, fortran, misaligned, reversed_in_memory)]
    for twin in twins * 2:
        echo(twin)
    assert len(echo.specialized) == len(twins)


def test_options_that_only_compare_equal_are_specialized_apart(echo):
    options = [0, False, 0.0, -0.0, np.float32(0), np.zeros(()), (0,), [0], (False,), None, ""]
    for option in options * 2:
        echo(np.ones(3), option)
    assert len(echo.specialized) == len(options)


def test_an_option_with_no_key_is_specialized_for_every_call(echo):
    for option in [object()] * 2:
        assert echo(np.ones(3), option).tolist() == [1, 1, 1]
    assert len(echo.specialized) == 2


def test_a_dynamic_option_counts_by_its_type_alone(echo):
    for note in "a", "b", 1, 2:
        echo(np.ones(3), note=note)
    assert len(echo.specialized) == 2


def test_a_tensor_that_needs_a_gradient_leaves_the_specialized_way(echo, torch):
    x = torch.ones(3)
    assert isinstance(echo(x), torch.Tensor)
    assert echo(x.requires_grad_()).grad_fn is not None
    assert echo.specialized == ["numpy", "torch"]


def test_jax_arrays_follow_the_switch_for_64_bits(jax):
    x = jax.numpy.arange(4, dtype="int32")
    for wide in False, True, False:
        with jax.enable_x64(wide):
            assert xops.median(x).dtype == ("float64" if wide else "float32")


def test_a_mix_of_libraries_is_refused_after_its_twin_was_specialized(torch):
    indices, data = [np.array([0]), np.array([1])], [np.ones(1), np.ones(1)]
    xops.dynamic_stitch(indices, data)
    with pytest.raises(xops.DTypeError, match="move them to one library and device"):
        xops.dynamic_stitch(indices, [torch.from_numpy(data[0]), data[1]])


def test_errors_of_a_specialized_call_name_the_op():
    x = np.ones(20_000)
    xops.check_numerics(x)
    x[7] = np.nan
    with pytest.raises(xops.NumericsError, match=r"^check_numerics: 1 NaN .* at \(7,\)"):
        xops.check_numerics(x)


TRACED = [
    xops.median,
    lambda x: xops.dynamic_stitch([[2, 1, 0]], [x]),
    xops.elementwise(lambda xp, x: 2 * x),
]


@pytest.mark.parametrize("call", TRACED)
def test_a_functionalized_tensor_is_not_read_through_its_buffer(torch, call):
    x = torch.tensor([9.0, 5.0, 3.0])
    torch.testing.assert_close(torch.func.functionalize(lambda x: call(x + 0))(x), call(x))


@pytest.mark.parametrize("call", TRACED)
def test_a_traced_graph_holds_the_steps_and_not_the_result(torch, call):
    from torch.fx.experimental.proxy_tensor import make_fx

    first, second = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([9.0, 5.0, 3.0])
    torch.testing.assert_close(make_fx(lambda x: call(x))(first)(second), call(second))


@pytest.mark.parametrize("dtype", ["int8", ">i8", "float16", "float32", "float64"])
def test_vectors_of_changing_length_share_one_plan(dtype, rng):
    op = xops.get_op("percentile")
    op._specialized.clear()
    for length in rng.integers(1, 3000, 40):
        x = rng.integers(0, 100, 2 * length).astype(dtype)[:: rng.choice([1, -1, 2])]
        assert xops.percentile(x, 50) == np.median(x.astype(float))
        np.testing.assert_array_equal(xops.percentile(x, [0, 9], axis=()), [x, x])
    assert len(op._specialized) == 2
