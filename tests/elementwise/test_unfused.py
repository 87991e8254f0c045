"""Formulas that call functions which the fuser has no code for, against the plain call."""

import numpy as np
import pytest
from scipy import special, stats

import xops
from tests.backends import BACKENDS

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

ELEMENTWISE = {
    "ufunc": lambda xp, x: special.erf(x) + 1,
    "sinc": lambda xp, x: xp.sinc(x),
    "nan_to_num": lambda xp, x: np.nan_to_num(xp.log(x - 1), nan=-1.0),
    "methods": lambda xp, x: x.astype("float32").clip(1, 2).round(1).real,
    "complex": lambda xp, x: xp.angle(x + 1j),
    "digamma": lambda xp, x: xops.digamma(x) * 2,
    "formula": lambda xp, x: xops.elementwise(lambda xp, x: 2 * x)(x) + 1,
}
WHOLE = {
    "softmax": lambda xp, x: special.softmax(x),
    "converted mean": lambda xp, x: x - np.asarray(x).mean(),
    "mean": lambda xp, x: x - xp.mean(x),
    "mean, then converted": lambda xp, x: xp.mean(x) * stats.rankdata(x).reshape(x.shape),
    "cumsum": lambda xp, x: np.asarray(x).cumsum(axis=0),
    "sort": lambda xp, x: np.sort(x, axis=0),
    "percentile": lambda xp, x: x / np.percentile(x.ravel(), 30),
    "shape": lambda xp, x: x / x.shape[0],
    "on rare values only": lambda xp, x: x if np.asarray(x).max() < 2.9 else -x,
    "elementwise, but converted": lambda xp, x: stats.norm.cdf(x),
}


@pytest.fixture
def x(rng):
    return rng.permutation(np.linspace(0.5, 3, 60)).reshape(10, 6)


@pytest.mark.parametrize("case", ELEMENTWISE | WHOLE)
def test_numpy_and_dask_give_what_the_plain_call_gives(case, x):
    function, lazy = (ELEMENTWISE | WHOLE)[case], da.from_array(x, chunks=(3, 4))
    op = xops.elementwise(function)
    with np.errstate(all="ignore"):
        expected = function(np, x)
    with BACKENDS["dask"].computing_nothing():
        result = op(lazy)
    assert result.chunks == lazy.chunks
    np.testing.assert_array_equal(op(x), expected, strict=True)
    np.testing.assert_array_equal(result.compute(), expected, strict=True)


def test_threads_do_not_cut_up_what_is_not_elementwise():
    x = np.arange(300_000.0)
    np.testing.assert_array_equal(xops.elementwise(WHOLE["converted mean"])(x), x - x.mean())


def test_whole_arrays_broadcast_and_keep_their_masks(x):
    op = xops.elementwise(lambda xp, x, y, gain: gain * (x - x.mean()) + y.cumsum())
    masked, row = np.ma.masked_greater(x, 2.5), np.arange(6)
    expected = op.__wrapped__(np, masked, row, 2.0)
    result = op(da.from_array(masked, chunks=4, asarray=False), row, 2.0).compute()
    assert result.tolist() == expected.tolist()


@pytest.mark.parametrize("case", ELEMENTWISE)
def test_elementwise_functions_run_block_by_block_at_any_size(case):
    vast = da.full(10**12, 2.0, chunks=((5, 10**12 - 5),))
    result = xops.elementwise(ELEMENTWISE[case])(vast).blocks[0]
    np.testing.assert_array_equal(result.compute(), ELEMENTWISE[case](np, np.full(5, 2.0)))


def test_what_one_task_cannot_hold_is_refused_with_advice_that_works(x):
    op, lazy = xops.elementwise(WHOLE["elementwise, but converted"]), da.from_array(x, chunks=3)
    with pytest.raises(xops.DomainError, match="are of unknown size"):
        op(lazy[lazy > 1])
    with dask.config.set({"xops.memory-limit": 1000}):
        with pytest.raises(xops.DomainError, match=r"take 0.94 kiB.* allows 500 B.*map_blocks"):
            op(lazy)
        np.testing.assert_array_equal(da.map_blocks(op, lazy).compute(), stats.norm.cdf(x))


def test_a_lazy_call_on_whole_arrays_sees_its_variables_as_they_were(x):
    settings, results = {}, []
    op = xops.elementwise(lambda xp, x: settings["gain"] * x / xp.max(x))
    for gain in 2, 5:
        settings["gain"] = gain
        results.append(op(da.from_array(x, chunks=3)).max())
    assert dask.compute(*results) == (2, 5)


def test_other_libraries_use_their_own_version_of_a_function(torch):
    x = torch.tensor([0.5, 1.5], requires_grad=True)
    result = xops.elementwise(ELEMENTWISE["sinc"])(x)
    assert result.requires_grad
    assert result.equal(torch.sinc(x))
