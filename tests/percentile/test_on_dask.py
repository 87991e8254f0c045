"""Each strategy against the result in memory, which has tests of its own, on arrays made small."""

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.dask.helpers import steps
from xops._backends import tuning
from xops._ops.quantile.methods import METHODS
from xops._ops.quantile.ranks import Quantiles
from xops._primitives.select.dask.topk import TopK

STRATEGIES = {
    "join": {"dask_select": "join"},
    "merge, then join": {"dask_select": "join", "task_bytes": "1000"},
    "merge, then choose": {"task_bytes": "100"},
    "radix": {"dask_select": "radix"},
    "narrow radix": {"dask_select": "radix", "radix_digits": "narrow"},
    "sketch": {"dask_select": "sketch"},
    "top-k": {"dask_select": "top-k"},
    "transpose": {"dask_select": "transpose"},
}


def force(strategy):
    """Make small arrays take `strategy`, and be read anew for each pass."""
    return tuning.force(**{"recompute": "always", "task_bytes": "0"} | STRATEGIES[strategy])


@pytest.fixture(params=STRATEGIES)
def strategy(request):
    with force(request.param):
        yield request.param


@pytest.fixture(params=["numpy", "cupy"])
def blocks(request):
    """The library of the blocks."""
    return BACKENDS[request.param].require()


def lazy(array, chunks):
    return da.from_array(array, chunks, asarray=False)


def assert_same(result, expected, get=np.asanyarray):
    assert result.dtype == expected.dtype
    actual = get(result.compute(scheduler="sync"))
    np.testing.assert_array_equal(np.ma.getmaskarray(actual), np.ma.getmaskarray(expected))
    actual, expected = np.ma.getdata(actual), np.ma.getdata(expected)
    assert actual.dtype == expected.dtype
    if actual.dtype == ml_dtypes.bfloat16:  # whose NaN NumPy's tests do not know
        actual, expected = actual.astype("float32"), expected.astype("float32")
    np.testing.assert_array_equal(actual, expected, strict=True)
    if result.ndim and not np.isnan(result.size):
        assert result.shape == expected.shape
        for index in list(np.ndindex(result.numblocks))[:: max(1, result.npartitions - 1)]:
            block = result.blocks[index]
            assert block.compute(scheduler="sync").shape == block.shape


def random_chunks(rng, shape):
    """Ragged, and at times empty."""
    cuts = (np.sort(rng.integers(0, size + 1, rng.integers(0, 4))) for size in shape)
    return tuple(tuple(np.diff([0, *at, n]).tolist()) for at, n in zip(cuts, shape, strict=True))


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iumM":
        bounds = np.iinfo(dtype if dtype.kind in "iu" else "int32")
        whole = rng.integers(bounds.min, bounds.max, shape, bounds.dtype.name, endpoint=True)
        values = (whole if rng.random() < 0.5 else whole % 5).astype(dtype)
        if dtype.kind in "mM":
            values[rng.random(shape) < 0.02] = "NaT"
        return values
    values = rng.normal(0, 3, shape).round(rng.choice([0, 9]))
    if dtype.kind == "b":
        return values > 0
    odd = rng.random(shape) < rng.choice([0, 0.01, 0.5])
    return np.where(odd, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), values).astype(dtype)


def test_the_median_of_uneven_blocks(strategy, blocks):
    x = lazy(blocks.put([1, 2, 3, 4, 100, 200, 300, 400, 500]), ((4, 5),))
    assert blocks.get(xops.percentile(x, 50).compute()) == 100


@pytest.mark.parametrize(
    "dtype",
    [*"?bBhHiIqQefdg", ">f4", ">i2", ">f8", "M8[s]", "m8[ns]", ml_dtypes.bfloat16],
    ids=lambda dtype: str(np.dtype(dtype)),
)
def test_every_dtype(strategy, blocks, dtype, rng):
    if blocks.name == "cupy" and not np.dtype(dtype).isnative:
        pytest.skip("CuPy has one byte order")
    x = random_values(rng, (60, 2), dtype)
    for function, method in (xops.percentile, "linear"), (xops.nanpercentile, "lower"):
        result = function(lazy(blocks.put(x), (25, 2)), [0, 30, 100], 0, method=method)
        assert_same(result, function(x, [0, 30, 100], 0, method=method), blocks.get)


@pytest.mark.parametrize("seed", range(24))
def test_random_calls(strategy, blocks, seed):
    rng = np.random.default_rng(seed)
    shape = [(200,), (40, 3), (2, 30), (9, 2, 7)][seed % 4]
    x = random_values(rng, shape, rng.choice(["float32", "float64", "int16", "int64"]))
    options = {
        "q": [rng.random(), [0.02, 0.97], [[0, 1], [0.5, 0.5]]][rng.integers(3)],
        "axis": [None, int(np.argmax(shape)), tuple({0, x.ndim - 1})][rng.integers(3)],
        "method": str(rng.choice(list(METHODS))),
        "keepdims": rng.random() < 0.3,
        "fill_value": 7,
    }
    arrays = {}
    if rng.random() < 0.5:
        broadcast = [size if rng.random() < 0.7 else 1 for size in shape[rng.integers(2) :]]
        arrays["where"] = np.asarray(rng.random(broadcast) < rng.choice([0.05, 0.8]))
    if rng.random() < 0.3:
        arrays["weights"] = rng.integers(0, 4, shape) * rng.choice([1, 0.1, 1e307])
        options["method"] = "inverted_cdf"
    function = [xops.quantile, xops.nanquantile][rng.integers(2)]
    given = {
        name: lazy(blocks.put(a), random_chunks(rng, a.shape)) if rng.random() < 0.6 else a
        for name, a in arrays.items()
    }
    with BACKENDS["dask"].computing_nothing():
        result = function(lazy(blocks.put(x), random_chunks(rng, shape)), **options, **given)
    assert type(result._meta) is type(result.compute(scheduler="sync")) or result.ndim == 0
    assert_same(result, function(x, **options, **arrays), blocks.get)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.arange(n),
        lambda n: -np.arange(n),
        lambda n: np.full(n, 3),
        lambda n: np.arange(n) % 7,
        lambda n: 1 + np.arange(n) * 1e-7,
        lambda n: (np.arange(n) - n // 2) * 1e-45,
    ],
    ids=["rising", "falling", "constant", "periodic", "narrow", "subnormal"],
)
def test_awkward_orders(strategy, blocks, make, dtype):
    x, q = make(1000).astype(dtype), [0, 0.1, 49.9, 50, 99.9, 100]
    result = xops.percentile(lazy(blocks.put(x), 130), q, method="lower")
    assert_same(result, np.percentile(x, q, method="lower"), blocks.get)


@pytest.mark.parametrize("spread", [0, 1, 300])
def test_weights_of_any_range(strategy, spread, rng):
    x, weights = rng.normal(size=900), 0.3 * 10 ** rng.uniform(-spread, spread, 900)
    options = {"q": np.linspace(0, 1, 10), "method": "inverted_cdf"}
    result = xops.quantile(lazy(x, 200), weights=lazy(weights, 350), **options)
    assert_same(result, xops.quantile(x, weights=weights, **options))


def test_a_bad_weight_is_found(strategy):
    weights = np.r_[np.ones(19), -1]
    result = xops.quantile(da.ones(20, chunks=7), 0.5, method="inverted_cdf", weights=weights)
    with pytest.raises(xops.DomainError, match=r"^quantile: weights holds -1"):
        result.compute()


@pytest.mark.parametrize("meta_tells", [True, False])
def test_masked_blocks(strategy, meta_tells, rng):
    x = np.ma.masked_less(rng.integers(0, 100, (30, 4)), 30)
    x[:, 1] = np.ma.masked
    chunked = lazy(x, (7, 3))
    if not meta_tells:
        chunked = chunked.map_blocks(np.ma.copy, meta=np.empty((0, 0), x.dtype))
    result = xops.percentile(chunked, 90, 0, method="lower")
    assert np.ma.isMaskedArray(result._meta) == meta_tells
    assert_same(result, xops.percentile(x, 90, 0, method="lower"))


def test_an_empty_lane_needs_a_fill_value(strategy):
    x = da.ones((20, 2), chunks=(7, 2), dtype="int32")
    with pytest.raises(xops.DomainError, match=r"^percentile: .*fill_value"):
        xops.percentile(x, 90, 0, method="lower", where=np.array([True, False])).compute()


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(("shape", "q"), [((0, 4), 50), ((4, 0), 50), ((6, 4), [])])
def test_nothing_to_do(strategy, shape, q, axis):
    x = np.ones(shape)
    assert_same(xops.percentile(lazy(x, 2), q, axis), xops.percentile(x, q, axis))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("least", [0, 1.5, 9])
def test_unknown_chunk_sizes(strategy, axis, least, rng):
    x = rng.normal(size=(50, 6)).astype("float32")
    chunked = lazy(x, (8, 4))
    x, chunked = x[x[:, 0] > least], chunked[chunked[:, 0] > least]
    assert_same(xops.median(chunked, axis), xops.median(x, axis))
    expected = xops.median(x, axis, where=x < 1)
    assert_same(xops.median(chunked, axis, where=chunked < 1), expected)
    assert_same(xops.median(chunked, axis, where=x < 1), expected)
    assert_same(xops.median(x, axis, where=chunked < 1), expected)


@pytest.mark.parametrize("lazy_mask", [False, True])
def test_lanes_of_unknown_number_are_not_joined_in_one_block(lazy_mask, rng):
    x = rng.normal(size=(40, 60))
    kept = x[0] > -1
    chunked, x = lazy(x, (4, 60))[:, lazy(kept, 60)], x[:, kept]
    result = xops.median(chunked, 0, where=chunked < 1 if lazy_mask else x < 1)
    assert_same(result, xops.median(x, 0, where=x < 1))
    assert "split" in steps(result)


def test_blocks_of_unknown_size_count_as_large_whatever_they_come_from():
    seeds = da.arange(8, chunks=1)
    x = seeds.map_blocks(np.repeat, 5, chunks=((np.nan,) * 8,), dtype=seeds.dtype)
    result = xops.median(x)
    assert result.compute() == 3.5
    assert "tally" in steps(result)


def test_unknown_chunk_sizes_must_match(strategy):
    x = da.arange(12, chunks=6)
    with pytest.raises(xops.ShapeError, match=r"^median: a block of where .*compute_chunk_sizes"):
        xops.median(x[x < 7], where=x[x > 4] > 0).compute()


def test_a_numpy_array_beside_a_lazy_mask(strategy, rng):
    x = rng.normal(size=(30, 3))
    assert_same(xops.median(x, 0, where=lazy(x > 0, 7)), xops.median(x, 0, where=x > 0))


@pytest.mark.parametrize(
    "strategy", [name for name in STRATEGIES if "merge" not in name], indirect=True
)
def test_the_result_has_the_chunks_of_x(strategy):
    x = da.ones((20, 9, 4), chunks=(2, 5, 3))
    assert xops.percentile(x, [90, 95], 0).chunks == ((2,), *x.chunks[1:])


def test_small_columns_share_a_task():
    x = da.ones((2**10, 2**12), chunks=(2**6, 2**6))
    assert xops.median(x, 0).chunks == ((2**9,) * 8,)
    assert xops.median(x.rechunk((-1, 2**6)), 0).chunks == x.chunks[1:]


@pytest.mark.parametrize(("limit", "blocks"), [(0, 512), (2**40, 128)])
def test_a_transposition_avoids_small_shards_as_far_as_the_limit_allows(limit, blocks):
    x = da.ones((2**12, 2**19), chunks=(8, -1))
    with dask.config.set({"xops.memory-limit": limit}):
        graph = xops.median(x, 0).dask
    assert sum(dask.utils.key_split(key) == "median-turn" for key in graph) == blocks


@pytest.mark.parametrize(("limit", "folds"), [("1 GB", False), (20_000, True)])
def test_an_array_in_memory_is_moved_while_it_fits_the_limit(limit, folds):
    x = np.arange(8000.0).reshape(200, 40)
    large = tuning.force(recompute="always", task_bytes="0")
    with large, dask.config.set({"xops.memory-limit": limit}):
        result = xops.percentile(lazy(x, (5, 40)), 99, 0)
    assert ("fold" in steps(result)) == folds
    assert_same(result, xops.percentile(x, 99, 0))


def test_a_scalar():
    assert_same(xops.median(da.asarray(3.0), where=True), np.float64(3))


@pytest.mark.parametrize("limit", [0, 300, "1 GB"])
@pytest.mark.parametrize("q", [3, 97, [3, 97], 50])
@pytest.mark.parametrize("thickness", [1, 7, 60])
def test_many_lanes_under_any_limit(tmp_path, limit, q, thickness, rng):
    x = rng.normal(size=(120, 2, 3)).astype("float32")
    x[rng.random(x.shape) < np.linspace(0, 1, 6).reshape(2, 3)] = np.nan
    options = {"xops.memory-limit": limit, "temporary-directory": str(tmp_path)}
    with force("top-k"), dask.config.set(options):
        result = xops.nanpercentile(lazy(x, (thickness, 2, 3)), q, 0)
    assert_same(result, xops.nanpercentile(x, q, 0))


@pytest.mark.parametrize("method", METHODS)
def test_the_top_k_holds_every_rank_among_fewer_values(method, rng):
    for length, q in zip(rng.integers(2, 300, 200).tolist(), rng.integers(0, 41, 200), strict=True):
        quantiles, counts = Quantiles((q / 40,), method, length), np.arange(1, length + 1)
        top_k, ranks = TopK.covering(quantiles, length), quantiles(counts)
        assert ((ranks < top_k.low) | (ranks >= counts - top_k.high)).all()


def test_calls_that_differ_have_different_names(strategy):
    x = da.ones((20, 2), chunks=(7, 2))
    flags, options = x > 0, {"axis": 0, "method": "inverted_cdf"}

    def names():
        return [
            xops.quantile(x, 0.9, **options).name,
            xops.quantile(x, 0.8, **options).name,
            xops.nanquantile(x, 0.9, **options).name,
            xops.quantile(x, 0.9, where=flags, **options).name,
            xops.quantile(x, 0.9, weights=flags, **options).name,
            xops.quantile(x, 0.9, keepdims=True, **options).name,
        ]

    assert names() == names()
    assert len(set(names())) == 6
    assert all("quantile-" in name for name in names())


def test_blocks_of_a_dtype_that_was_not_declared_are_rounded_or_refused(strategy, rng):
    values = rng.random((20, 3)) * 1000
    x = lazy(values, (5, 3))
    rounded = xops.percentile(x.map_blocks(np.asarray, dtype="float32"), 90, axis=0)
    assert_same(rounded, xops.percentile(values.astype("float32"), 90, axis=0))
    with pytest.raises(xops.DTypeError, match="Dask was told uint8"):
        xops.percentile(x.map_blocks(np.asarray, dtype="uint8"), 90, axis=0).compute()


def test_a_masked_scalar_may_stand_for_an_integer():
    nothing = lazy(np.ma.masked_all(4, "int32"), 2).max()
    assert xops.median(nothing).compute() is np.ma.masked
