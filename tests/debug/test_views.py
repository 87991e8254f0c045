"""Ops read tensors through NumPy views, which must change nothing and miss nothing."""

import numpy as np
import pytest

import xops
from xops._backends import views

CALLS = {
    "check_numerics": lambda x, ids: xops.check_numerics(x),
    "print_variable": lambda x, ids: xops.print_variable(x),
    "weighted": lambda x, ids: xops.percentile(x, 50, weights=ids, method="inverted_cdf"),
    "quantile": lambda x, ids: xops.quantile(x, ids[:1]),
    "polygamma": lambda x, ids: xops.polygamma(ids, x),
    "stitch": lambda x, ids: xops.dynamic_stitch([ids], [x]),
    "partition": lambda x, ids: xops.dynamic_partition(x, ids, 4)[1],
    "formula": xops.elementwise(lambda xp, x, ids: x),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_inputs_can_still_be_resized(torch, call, requires_grad):
    x, ids = torch.tensor([3.0, 1, 2], requires_grad=requires_grad), torch.tensor([1, 1, 2])
    result = call(x, ids)
    expected = result.tolist()
    ids.resize_(10_000).zero_()
    x.untyped_storage().resize_(40_000)
    if result is not x:
        x.detach().zero_()
    assert result.tolist() == expected


def test_a_pending_negation_or_conjugation_is_not_lost(torch):
    z = torch.tensor([1 + 2j, 1 + 4j, complex(1, np.inf)]).conj()
    assert z.imag.is_neg()
    assert xops.median(z.imag) == -4
    assert xops.dynamic_stitch([[0], [1]], [z[:1].clone(), z[1:2]]).tolist() == [1 - 2j, 1 - 4j]
    with pytest.raises(xops.NumericsError, match="1 -inf"):
        xops.check_numerics(z)


def test_a_tensor_without_memory_has_no_view(torch):
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(views.NoView):
        views.as_numpy(freed)
    assert torch.func.functionalize(xops.median)(torch.tensor([1.0, 5, 2])) == 2
    assert views.as_numpy(torch.ones(0, 3)).shape == (0, 3)


def test_a_gradient_anywhere_in_a_list_is_seen(torch):
    with pytest.raises(views.NoView):
        views.all_as_numpy([torch.ones(2), torch.ones(2, requires_grad=True)])


def test_ops_work_without_the_private_interfaces(torch, monkeypatch):
    class Fresh(torch.Tensor):
        """A type whose viewer is not cached yet."""

    monkeypatch.setattr(views.backend_of("torch"), "_HAS_PRIVATE_INTERFACES", False)
    x = torch.tensor([1.0, 5, 2]).as_subclass(Fresh)
    with pytest.raises(views.NoView):
        views.as_numpy(x)
    assert xops.median(xops.check_numerics(x)) == 2
    with pytest.raises(xops.NumericsError):
        torch.vmap(xops.check_numerics)(x / 0)
