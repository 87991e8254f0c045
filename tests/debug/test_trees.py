"""Guards on nested dicts, lists and tuples."""

import pickle
from collections import OrderedDict, namedtuple
from types import MappingProxyType

import dask.array as da
import numpy as np
import pytest

import xops
from tests.debug.test_check_numerics import failure
from xops import ArraySpec

nan = np.nan
Moments = namedtuple("Moments", "count mean")


def test_the_error_says_which_array(backend):
    good, bad = backend.put([1, 2], "float32"), backend.put([[1, nan]], "float32")
    tree = {"name": "run", "layers": [good, None, {"w": good, "b": bad}], "step": 3}
    with pytest.raises(xops.NumericsError, match=r"save \[layers\]\[2\]\[b\]: 1 NaN") as caught:
        backend.get(xops.check_numerics(tree, "save")["layers"][2]["b"])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.path, error.index) == (("layers", 2, "b"), (0, 1))


def test_an_eager_tree_comes_back_itself():
    tree = {"a": (np.ones(2), [], {}), "names": ["x", None, np.array(["y"])], 3: Moments(1, 2.0)}
    assert xops.check_numerics(tree) is tree
    assert failure(np.array([nan])).path == ()


def test_a_list_of_numbers_is_one_array():
    for x, path, index in [
        ([[1, 2], (3, nan)], (), (1, 1)),
        ({"betas": (0.9, nan)}, ("betas",), (1,)),
        ([np.ones(3), np.array([nan])], (1,), (0,)),
        ([1.0, None, nan], (2,), ()),
        (Moments(1, nan), (1,), ()),
    ]:
        error = failure(x)
        assert (error.path, error.index) == (path, index)


def test_lazy_leaves_are_replaced_in_the_same_structure():
    lazy, eager = da.ones(3), [np.ones(2)]
    tree = OrderedDict(a=Moments(None, lazy), b=MappingProxyType({"c": (lazy, "text")}), d=eager)
    tree._metadata = "kept"
    result = xops.check_numerics(tree)
    assert (type(result), result._metadata, [*result]) == (OrderedDict, "kept", [*"abd"])
    assert (type(result["b"]), result["b"]["c"][1]) == (MappingProxyType, "text")
    assert result["a"].mean.name.startswith("check_numerics")
    assert result["d"] is eager
    assert tree["a"].mean is lazy


def test_the_first_bad_array_of_many_small_ones(backend, rng):
    if backend.lazy:
        pytest.skip("the scheduler decides")
    tree = {at: backend.put(np.ones(at % 3), "float32" if at % 2 else "int32") for at in range(30)}
    assert xops.check_numerics(tree, min=1) is tree
    tree[20], tree[23] = backend.put([1, 0], "int32"), backend.put([nan], "float32")
    assert (failure(tree).path, failure(tree, min=1).path) == ((23,), (20,))


def test_masks_in_a_tree_count():
    assert xops.check_numerics([np.ma.masked_invalid([1, nan])] * 3)
    assert failure([np.array([nan, 1]), np.array([1, nan])], where=[False, True]).path == (1,)


def test_the_states_of_a_model_and_its_optimizer(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.eye(2)).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    assert xops.check_numerics(state) is state
    model[1].bias.data[2] = nan
    assert failure(state).path == ("model", "1.bias")
    assert failure(dict(model.bfloat16().named_parameters())).path == ("1.bias",)


def test_a_refusal_names_the_leaf():
    with pytest.raises(xops.DTypeError, match=r"^check_numerics: at \[a\]\[1\]: x has dtype datet"):
        xops.check_numerics({"a": [np.ones(2), np.zeros(2, "M8[s]")]})


def test_infer_gives_a_tree_of_specs():
    spec = ArraySpec((None, 2), "float8_e5m2")
    for op in "check_numerics", "print_variable":
        inferred = xops.infer(op, {"a": [spec, None], "b": np.ones(3, "int8")})
        assert inferred == {"a": [spec, None], "b": ArraySpec((3,), "int8")}


def test_each_array_is_printed_with_its_keys(capsys):
    tree = {"w": np.arange(2, dtype="int8"), "more": [None, "text", np.array(["a"])]}
    assert xops.print_variable(tree, "s") is tree
    xops.print_variable(["a", "b"])
    assert capsys.readouterr().out.replace(", numpy on cpu", "").splitlines() == [
        *("s [w]: int8 (2,)", "[0 1]"),
        *("s [more][2]: <U1 (1,)", "['a']"),
        *("<U1 (2,)", "['a' 'b']"),
    ]
