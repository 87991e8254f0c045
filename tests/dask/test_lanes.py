"""A function of whole lanes, whatever the chunks."""

import dask
import dask.array as da
import numpy as np
import pytest

import xops
from tests.dask.helpers import random_chunks, unknown
from xops._backends.dask.settings import TASK_BYTES
from xops._backends.device import HOST, context_of
from xops._primitives.lanes.portable import LaneFunction, map_lanes


def count_below(ctx, x, absent, values):
    """For each of `values`, how many of its lane's along axis 1 are less, and how many greater."""
    assert absent is None
    pairs = x[:, :, None], values[:, None]
    return np.stack([np.less(*pairs).sum(1), np.greater(*pairs).sum(1)])


def counts(x, values):
    function = LaneFunction(
        apply=count_below, axes=(1,), lengths=(values.shape[1],), dtype="int64", leading_shape=(2,)
    )
    ctx = context_of(x) if isinstance(x, da.Array) else context_of(values)
    return map_lanes(ctx, function, {"x": x, "absent": None, "values": values})


def test_any_chunks_give_the_eager_result(carrier):
    rng = np.random.default_rng(0)
    for shape in (5, 3, 6), (1, 20, 6), (5, 1, 1), (5, 0, 6):
        x, values = rng.random((5, 8, 6)), rng.random(shape)
        lazy_x, lazy_values = (
            da.from_array(a, random_chunks(rng, a.shape, 4)) for a in (x, values)
        )
        results = [
            counts(*pair) for pair in [(lazy_x, lazy_values), (lazy_x, values), (x, lazy_values)]
        ]
        for result, computed in zip(results, dask.compute(*results), strict=True):
            assert result.shape == computed.shape
            np.testing.assert_array_equal(computed, count_below(HOST, x, None, values), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_sizes_may_be_unknown(axis):
    rng = np.random.default_rng(0)
    x, values = rng.random((6, 8, 2)), rng.random((6, 9, 2))
    lazy = (unknown(da.from_array(array, (3, 4, 2)), [axis]) for array in (x, values))
    np.testing.assert_array_equal(counts(*lazy).compute(), count_below(HOST, x, None, values))


def test_unknown_sizes_that_differ_are_refused():
    x, values = (unknown(da.ones((4, 4, 1), chunks=(rows, 2, 1))) for rows in [(3, 1), (1, 3)])
    with pytest.raises(xops.ShapeError, match="compute_chunk_sizes"):
        counts(x, values).compute()


def test_a_result_that_is_larger_than_its_lanes_comes_in_small_blocks(force):
    force(task_bytes=str(TASK_BYTES))
    result = counts(da.ones((1000, 8, 100), chunks=(-1, 1, -1)), np.ones((1, 1000, 1)))
    assert np.prod(result.chunksize) * result.itemsize <= 2**25 < result.nbytes / 40


def test_a_lane_beyond_the_limit_is_refused(scratch):
    with pytest.raises(xops.DomainError, match=r"xops\.memory-limit"):
        counts(da.ones((1, 2**25, 1), chunks=2**22), np.ones((1, 1, 1)))
