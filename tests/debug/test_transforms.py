"""A guard must not vanish under the transformations of JAX and PyTorch."""

from collections import OrderedDict

import pytest

import xops

TEXT = r"check_numerics: log: 1 NaN in float32 \(2,\); the first is at \(1,\)"


def transformed(function, names, library):
    for name in reversed(names.split()):
        function = getattr(library, name)(function)
    return function


@pytest.mark.parametrize("names", ["jit", "grad", "jit grad", "grad jit", "vmap", "jit vmap grad"])
def test_jax(jax, names, capsys):
    def total(x):  # the guards' results are unused, which invites the compiler to drop them
        xops.check_numerics(jax.numpy.log(x), "log")
        xops.print_variable(x, "x")
        return x.sum()

    function, batched = transformed(total, names, jax), "vmap" in names
    good, bad = (jax.numpy.array([[3.0, 4], x] if batched else x) for x in ([1.0, 2], [1.0, -2]))
    for _ in range(2):
        jax.block_until_ready(function(good))
        assert capsys.readouterr().out.count("x: float32 (2,), jax") == 1 + batched
    with pytest.raises((xops.NumericsError, jax.errors.JaxRuntimeError), match=TEXT):
        jax.block_until_ready(function(bad))
    jax.block_until_ready(function(good))


def test_gradients_pass_through_jax(jax):
    def total(x):
        return (xops.print_variable(xops.check_numerics(x)) ** 2).sum()

    assert jax.jit(jax.grad(total))(jax.numpy.array([1.0, 2])).tolist() == [2, 4]


@pytest.mark.parametrize("names", ["grad", "vmap", "vmap grad"])
def test_torch(torch, names, capsys):
    def total(x):
        return xops.check_numerics(torch.log(xops.print_variable(x)), "log").sum()

    function, batched = transformed(total, names, torch.func), "vmap" in names
    good, bad = (torch.tensor([[3.0, 4], x] if batched else x) for x in ([1.0, 2], [1.0, -2]))
    expected = transformed(lambda x: torch.log(x).sum(), names, torch.func)(good)
    assert torch.equal(function(good), expected)
    assert "float32 (2,), torch on cpu\n[1. 2.]\n" in capsys.readouterr().out
    with pytest.raises(xops.NumericsError, match=TEXT):
        function(bad)


def test_bfloat16(jax, torch, capsys):
    values = [1.5, float("inf")]
    for x in torch.tensor(values, dtype=torch.bfloat16), jax.numpy.array(values, "bfloat16"):
        with pytest.raises(xops.NumericsError, match=r"1 \+inf in bfloat16 \(2,\)"):
            xops.check_numerics(xops.print_variable(x))
        assert "[1.5 inf]" in capsys.readouterr().out


@pytest.mark.parametrize("size", [3, 20_000])
def test_bfloat16_tensors_at_the_border_of_the_format(torch, size):
    x = torch.full((size, 2), torch.finfo(torch.bfloat16).max, dtype=torch.bfloat16).T
    assert xops.check_numerics(x) is x
    x = torch.ones((size, 2), dtype=torch.bfloat16).T
    assert xops.check_numerics(x) is x
    x[1, 2] = -torch.inf
    assert xops.check_numerics(x, allow_inf=True) is x
    with pytest.raises(xops.NumericsError, match=r"1 -inf .* at \(1, 2\)"):
        xops.check_numerics(x)


GRADIENT_TEXT = r"root \[w\] \(gradient\): 1 \+inf in float32 \(2,\); the first is at \(1,\)"


def root_of_checked(x, **options):
    """The values are fine, but at zero the gradient is infinite."""
    checked = xops.check_numerics({"w": x}, "root", gradient=True, min=0, **options)
    return (checked["w"] ** 0.5).sum()


@pytest.mark.parametrize("names", ["grad", "jit grad", "grad jit", "jit vmap grad"])
def test_the_gradient_in_jax(jax, names):
    function, batched = transformed(root_of_checked, names, jax), "vmap" in names
    good, bad = (jax.numpy.array([[1.0, 4], x] if batched else x) for x in ([1.0, 4], [1.0, 0]))
    assert function(good).ravel()[-2:].tolist() == [0.5, 0.25]
    with pytest.raises((xops.NumericsError, jax.errors.JaxRuntimeError), match=GRADIENT_TEXT):
        jax.block_until_ready(function(bad))
    masked = transformed(lambda x: root_of_checked(x, where=x > 0), names, jax)
    assert masked(bad).ravel()[-1] == float("inf")


@pytest.mark.parametrize("names", ["grad", "vmap grad"])
def test_the_gradient_under_torch_func(torch, names):
    function, batched = transformed(root_of_checked, names, torch.func), "vmap" in names
    good, bad = (torch.tensor([[1.0, 4], x] if batched else x) for x in ([1.0, 4], [1.0, 0]))
    assert function(good).ravel()[-2:].tolist() == [0.5, 0.25]
    with pytest.raises(xops.NumericsError, match=GRADIENT_TEXT):
        function(bad)
    masked = transformed(lambda x: root_of_checked(x, where=x > 0), names, torch.func)
    assert masked(bad).ravel()[-1] == torch.inf


def test_only_the_gradient_through_the_call_is_checked(torch):
    x = torch.tensor([1.0, 0], requires_grad=True)
    with pytest.raises(xops.NumericsError, match=GRADIENT_TEXT) as caught:
        root_of_checked(x).backward()
    assert caught.value.path == ("w",)
    (xops.check_numerics(x, gradient=True).relu_() + x.sqrt()).sum().backward()
    assert x.grad.tolist() == [1.5, torch.inf]
    with torch.no_grad():
        assert xops.check_numerics(x, gradient=True) is x


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tree_and_its_gradients_under_torch_compile(torch):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(state):
        xops.check_numerics(state, "state", max=5)
        return root_of_checked(state["layers"][0])

    def state(last):
        x = torch.tensor([1.0, last], requires_grad=True)
        return OrderedDict(layers=[x, None], name="run", step=3, betas=(0.9, 0.99))

    step(good := state(4)).backward()
    assert good["layers"][0].grad.tolist() == [0.5, 0.25]
    with pytest.raises(xops.NumericsError, match=r"state \[layers\]\[0\]: 1 above 5") as caught:
        step(state(9))
    assert caught.value.path == ("layers", 0)
    loss = step(state(0))
    with pytest.raises(xops.NumericsError, match=GRADIENT_TEXT):
        loss.backward()
