"""top_k, rankdata, ecdf and quantile_along_axis on chunks of every kind."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xops
from tests.order import truth

CHUNKS = [(-1, -1), (70, 2), (7, 3), ((0, 1, 0, 150, 49), (5,))]


@pytest.fixture(autouse=True)
def as_if_large(scratch, force):
    force(recompute="always", task_bytes="40")
    with dask.config.set({"xops.memory-limit": 1000, "scheduler": "sync"}):
        yield


def counting(x, reads):
    def note(block, block_id):
        reads[block_id] += 1
        return block

    return x.map_blocks(note, meta=x._meta)


@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
@pytest.mark.parametrize(("k", "masked"), [(0, False), (2, False), (2, True), (180, True)])
def test_top_k_in_one_read(chunks, k, masked, rng):
    x, reads = truth.sample(rng, (200, 5), "int8" if masked else "float32"), Counter()
    where = rng.random(x.shape) < 0.8 if masked else None
    lazy = da.from_array(np.ma.MaskedArray(x, ~where) if masked else x, chunks, asarray=False)
    values, indices = dask.compute(*xops.top_k(counting(lazy, reads), k, axis=0))
    assert_array_equal(indices, truth.best_indices(x, k, 0, where=where), strict=True)
    assert_array_equal(np.asarray(values), np.take_along_axis(x, indices, 0), strict=True)
    if masked:
        assert_array_equal(np.ma.getmaskarray(values), ~np.take_along_axis(where, indices, 0))
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
def test_ranks_and_quantile_mapping(chunks, rng):
    x, values = truth.sample(rng, (200, 5), "float32"), truth.sample(rng, (30, 5), "float32")
    observed, where = rng.random((9, 5)), rng.random(5) < 0.8
    lazy = da.from_array(x, chunks)
    assert_array_equal(xops.rankdata(lazy, 0, where=where), truth.ranks(x, 0, where=where))
    assert_array_equal(xops.rankdata(lazy, method="dense"), truth.ranks(x, method="dense"))
    mapped = xops.quantile_along_axis(observed, xops.ecdf(lazy, da.from_array(values, 4), 0), 0)
    assert_allclose(mapped, truth.quantiles(observed, truth.shares(x, values, 0), 0), rtol=1e-14)


def test_queries_of_a_short_lane_keep_their_chunks(rng):
    x, values = rng.random(9), da.from_array(rng.random(100), 10)
    shares = xops.ecdf(x, values, where=x < 0.9)
    assert shares.chunks == values.chunks
    assert_array_equal(shares, truth.shares(x, values.compute(), where=x < 0.9))


def test_both_arguments_broadcast_and_keep_their_masks(rng):
    x, values = rng.random((1, 3, 8)), np.ma.masked_less(rng.random((4, 1, 2)), 0.3)
    lazy = xops.ecdf(da.from_array(x, 2), da.from_array(values, 3, asarray=False))
    assert_array_equal(lazy.compute().filled(np.nan), truth.shares(x, values.filled(np.nan)))


def test_unknown_sizes(rng):
    x = rng.integers(0, 50, 200)
    lazy, x = (array[array > 10] for array in (da.from_array(x, 30), x))
    assert_array_equal(xops.top_k(lazy, 40).indices.compute(), truth.best_indices(x, 40))
    assert_array_equal(xops.rankdata(lazy).compute(), truth.ranks(x))
    assert_array_equal(xops.ecdf(lazy, lazy).compute(), truth.shares(x, x))
    with pytest.raises(xops.DomainError, match=f"k is 200; .* length, {len(x)}"):
        xops.top_k(lazy, 200).values.compute()


def test_only_top_k_takes_a_lane_beyond_the_limit():
    x = da.zeros(2**28, chunks=2**24)
    assert xops.top_k(x, 2**23).values.shape == (2**23,)
    for call in xops.rankdata, lambda x: xops.ecdf(x, 0), lambda x: xops.quantile_along_axis(x, 0):
        with pytest.raises(xops.DomainError, match="exceeds the limit of 134,217,728"):
            call(x)


def test_an_eager_q_is_checked_at_the_call():
    with pytest.raises(xops.DomainError, match="q holds 50"):
        xops.quantile_along_axis(da.ones(4), [0.5, 50])


def test_top_k_of_big_endian_blocks_declares_what_it_gives():
    values, _ = xops.top_k(da.from_array(np.array([3, 9, 4], ">f4"), 2), 2)
    assert values.dtype == values.compute().dtype == np.float32


def test_arrays_that_broadcast_to_each_other(rng):
    x, values = rng.random((3, 1, 5)), rng.random((1, 2, 4))
    lazy, queries = da.from_array(x, 2), da.from_array(values, ((0, 1, 0), 1, 3))
    assert_array_equal(xops.ecdf(lazy, queries).compute(), truth.shares(x, values))
    with pytest.raises(xops.ShapeError, match=r"along axis 0 must be known"):
        xops.ecdf(lazy[lazy[:, 0, 0] < 2], queries)
