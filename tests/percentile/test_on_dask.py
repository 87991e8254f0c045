"""Each plan against the result in memory, which has tests of its own, on arrays made small."""

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.dask.helpers import steps
from xops._backends.dask import recompute, settings
from xops._backends.device import HOST
from xops._ops.quantile.methods import METHODS
from xops._ops.quantile.ranks import Quantiles
from xops._primitives.select import dask as on_dask
from xops._primitives.select.dask import radix, sketch, tails, whole_lanes
from xops._primitives.select.dask.counting import count_digits
from xops._primitives.select.dask.ends import Ends

PLANS = {
    "joined": [],
    "merged": [(settings, "TASK_BYTES", 1000)],
    "merged, then searched": [(on_dask, "JOINED_BYTES", 0), (settings, "TASK_BYTES", 500)],
    "digits": [(on_dask, "JOINED_BYTES", 0), (on_dask, "FEW_LANES", 10**6)],
    "narrow digits": [
        (on_dask, "JOINED_BYTES", 0),
        (on_dask, "FEW_LANES", 10**6),
        (radix, "_WIDTHS", {4: [(16, 8, 8)]}),
    ],
    "brackets": [
        (on_dask, "JOINED_BYTES", 0),
        (on_dask, "FEW_LANES", 10**6),
        (radix, "MOST_CELLS", 0),
        (sketch.ByBrackets, "stretch", 50),
        (sketch, "FEW_BRACKETS", 2),
    ],
    "tails": [
        (on_dask, "JOINED_BYTES", 0),
        (on_dask, "FEW_LANES", 1),
        (tails, "LARGEST_SHARE", 2),
        (tails, "SLAB_BYTES", 40),
    ],
    "transposed": [
        (on_dask, "JOINED_BYTES", 0),
        (on_dask, "FEW_LANES", 1),
        (tails, "LARGEST_SHARE", 0),
        (whole_lanes, "TRANSPOSED_BYTES", 1),
        (whole_lanes, "PIECE_BYTES", 1),
    ],
}


def force(monkeypatch, plan):
    """Move the thresholds so that small arrays take `plan`, and are read anew for each pass."""
    large = (
        (recompute, "HELD_BYTES", 0),
        (recompute, "SHARED_BYTES", 0),
        (settings, "TASK_BYTES", 0),
    )
    for setting in [*large, (on_dask, "is_in_memory", lambda _: False), *PLANS[plan]]:
        monkeypatch.setattr(*setting)


@pytest.fixture(params=PLANS)
def plan(request, monkeypatch):
    force(monkeypatch, request.param)
    return request.param


@pytest.fixture(params=["numpy", "cupy"])
def blocks(request):
    """The library of the blocks."""
    return BACKENDS[request.param].require()


def lazy(array, chunks):
    return da.from_array(array, chunks, asarray=False)


def assert_same(result, expected, get=np.asanyarray):
    assert result.dtype == expected.dtype
    found = get(result.compute(scheduler="sync"))
    np.testing.assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    found, expected = np.ma.getdata(found), np.ma.getdata(expected)
    assert found.dtype == expected.dtype
    if found.dtype == ml_dtypes.bfloat16:  # whose NaN NumPy's tests do not know
        found, expected = found.astype("float32"), expected.astype("float32")
    np.testing.assert_array_equal(found, expected, strict=True)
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


def test_the_median_of_uneven_blocks(plan, blocks):
    x = lazy(blocks.put([1, 2, 3, 4, 100, 200, 300, 400, 500]), ((4, 5),))
    assert blocks.get(xops.percentile(x, 50).compute()) == 100


@pytest.mark.parametrize(
    "dtype",
    [*"?bBhHiIqQefdg", ">f4", ">i2", ">f8", "M8[s]", "m8[ns]", ml_dtypes.bfloat16],
    ids=lambda dtype: str(np.dtype(dtype)),
)
def test_every_dtype(plan, blocks, dtype, rng):
    if blocks.name == "cupy" and not np.dtype(dtype).isnative:
        pytest.skip("CuPy has one byte order")
    x = random_values(rng, (60, 2), dtype)
    for function, method in (xops.percentile, "linear"), (xops.nanpercentile, "lower"):
        result = function(lazy(blocks.put(x), (25, 2)), [0, 30, 100], 0, method=method)
        assert_same(result, function(x, [0, 30, 100], 0, method=method), blocks.get)


@pytest.mark.parametrize("seed", range(24))
def test_random_calls(plan, blocks, seed):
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
        name: lazy(blocks.put(one), random_chunks(rng, one.shape)) if rng.random() < 0.6 else one
        for name, one in arrays.items()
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
def test_awkward_orders(plan, blocks, make, dtype):
    x, q = make(1000).astype(dtype), [0, 0.1, 49.9, 50, 99.9, 100]
    result = xops.percentile(lazy(blocks.put(x), 130), q, method="lower")
    assert_same(result, np.percentile(x, q, method="lower"), blocks.get)


@pytest.mark.parametrize("spread", [0, 1, 300])
def test_weights_of_any_range(plan, spread, rng):
    x, weights = rng.normal(size=900), 0.3 * 10 ** rng.uniform(-spread, spread, 900)
    options = {"q": np.linspace(0, 1, 10), "method": "inverted_cdf"}
    result = xops.quantile(lazy(x, 200), weights=lazy(weights, 350), **options)
    assert_same(result, xops.quantile(x, weights=weights, **options))


def test_a_bad_weight_is_found(plan):
    weights = np.r_[np.ones(19), -1]
    result = xops.quantile(da.ones(20, chunks=7), 0.5, method="inverted_cdf", weights=weights)
    with pytest.raises(xops.DomainError, match=r"^quantile: weights holds -1"):
        result.compute()


@pytest.mark.parametrize("meta_tells", [True, False])
def test_masked_blocks(plan, meta_tells, rng):
    x = np.ma.masked_less(rng.integers(0, 100, (30, 4)), 30)
    x[:, 1] = np.ma.masked
    chunked = lazy(x, (7, 3))
    if not meta_tells:
        chunked = chunked.map_blocks(np.ma.copy, meta=np.empty((0, 0), x.dtype))
    result = xops.percentile(chunked, 90, 0, method="lower")
    assert np.ma.isMaskedArray(result._meta) == meta_tells
    assert_same(result, xops.percentile(x, 90, 0, method="lower"))


def test_an_empty_lane_needs_a_fill_value(plan):
    x = da.ones((20, 2), chunks=(7, 2), dtype="int32")
    with pytest.raises(xops.DomainError, match=r"^percentile: .*fill_value"):
        xops.percentile(x, 90, 0, method="lower", where=np.array([True, False])).compute()


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(("shape", "q"), [((0, 4), 50), ((4, 0), 50), ((6, 4), [])])
def test_nothing_to_do(plan, shape, q, axis):
    x = np.ones(shape)
    assert_same(xops.percentile(lazy(x, 2), q, axis), xops.percentile(x, q, axis))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("least", [0, 1.5, 9])
def test_unknown_chunk_sizes(plan, axis, least, rng):
    x = rng.normal(size=(50, 6)).astype("float32")
    chunked = lazy(x, (8, 4))
    x, chunked = x[x[:, 0] > least], chunked[chunked[:, 0] > least]
    assert_same(xops.median(chunked, axis), xops.median(x, axis))
    expected = xops.median(x, axis, where=x < 1)
    assert_same(xops.median(chunked, axis, where=chunked < 1), expected)
    assert_same(xops.median(chunked, axis, where=x < 1), expected)
    assert_same(xops.median(x, axis, where=chunked < 1), expected)


def test_unknown_chunk_sizes_must_match(plan):
    x = da.arange(12, chunks=6)
    with pytest.raises(xops.ShapeError, match=r"^median: a block of where .*compute_chunk_sizes"):
        xops.median(x[x < 7], where=x[x > 4] > 0).compute()


def test_a_numpy_array_beside_a_lazy_mask(plan, rng):
    x = rng.normal(size=(30, 3))
    assert_same(xops.median(x, 0, where=lazy(x > 0, 7)), xops.median(x, 0, where=x > 0))


@pytest.mark.parametrize("plan", [one for one in PLANS if one != "merged"], indirect=True)
def test_the_result_has_the_chunks_of_x(plan):
    x = da.ones((20, 9, 4), chunks=(2, 5, 3))
    assert xops.percentile(x, [90, 95], 0).chunks == ((2,), *x.chunks[1:])


def test_small_columns_share_a_task():
    x = da.ones((2**10, 2**12), chunks=(2**6, 2**6))
    assert xops.median(x, 0).chunks == ((2**9,) * 8,)
    assert xops.median(x.rechunk((-1, 2**6)), 0).chunks == x.chunks[1:]


@pytest.mark.parametrize(
    ("dtype", "known", "width"),
    [("u1", 0, 8), ("u2", 0, 16), ("u4", 0, 16), ("u4", 16, 16), ("u4", 16, 8), ("u4", 24, 8)],
)
@pytest.mark.parametrize("many", [1, 9])
def test_the_kernels_count_as_the_portable_code(dtype, known, width, many, rng):
    words = (rng.integers(0, 2**32, 20_000) & 0x8103_83FF).astype(dtype)
    prefixes = np.unique(words[:many] >> (32 - known)) if known else np.zeros(1, dtype)
    expected = count_digits.portable(HOST, words, prefixes, known, width)
    assert expected.sum() == np.isin(words.astype(int) >> (32 - known), prefixes).sum()
    found = count_digits(HOST, words, prefixes, known, width)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("limit", "blocks"), [(0, 512), (2**40, 128)])
def test_a_transposition_avoids_small_pieces_as_far_as_the_limit_allows(limit, blocks):
    x = da.ones((2**12, 2**19), chunks=(8, -1))
    with dask.config.set({"xops.memory-limit": limit}):
        graph = xops.median(x, 0).dask
    assert sum(dask.utils.key_split(key) == "median-turn" for key in graph) == blocks


@pytest.mark.parametrize(("limit", "folds"), [("1 GB", False), (20_000, True)])
def test_an_array_in_memory_is_moved_while_it_fits_the_limit(monkeypatch, limit, folds):
    for setting in (recompute, "HELD_BYTES", 0), (on_dask, "JOINED_BYTES", 0):
        monkeypatch.setattr(*setting)
    x = np.arange(8000.0).reshape(200, 40)
    with dask.config.set({"xops.memory-limit": limit}):
        result = xops.percentile(lazy(x, (5, 40)), 99, 0)
    assert ("fold" in steps(result)) == folds
    assert_same(result, xops.percentile(x, 99, 0))


def test_a_scalar():
    assert_same(xops.median(da.asarray(3.0), where=True), np.float64(3))


@pytest.mark.parametrize("limit", [0, 300, "1 GB"])
@pytest.mark.parametrize("q", [3, 97, [3, 97], 50])
@pytest.mark.parametrize("thickness", [1, 7, 60])
def test_many_lanes_under_any_limit(monkeypatch, tmp_path, limit, q, thickness, rng):
    force(monkeypatch, "tails")
    x = rng.normal(size=(120, 2, 3)).astype("float32")
    x[rng.random(x.shape) < np.linspace(0, 1, 6).reshape(2, 3)] = np.nan
    with dask.config.set({"xops.memory-limit": limit, "temporary-directory": str(tmp_path)}):
        result = xops.nanpercentile(lazy(x, (thickness, 2, 3)), q, 0)
    assert_same(result, xops.nanpercentile(x, q, 0))


@pytest.mark.parametrize("method", METHODS)
def test_the_ends_hold_every_rank_among_fewer_values(method, rng):
    for length, q in zip(rng.integers(2, 300, 200).tolist(), rng.integers(0, 41, 200), strict=True):
        quantiles, counts = Quantiles((q / 40,), method, length), np.arange(1, length + 1)
        ends, ranks = Ends.holding(quantiles, length), quantiles(counts)
        assert ((ranks < ends.low) | (ranks >= counts - ends.high)).all()


def test_calls_that_differ_have_different_names(plan):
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


def test_blocks_of_a_dtype_that_was_not_declared_are_rounded_or_refused(plan, rng):
    values = rng.random((20, 3)) * 1000
    x = lazy(values, (5, 3))
    rounded = xops.percentile(x.map_blocks(np.asarray, dtype="float32"), 90, axis=0)
    assert_same(rounded, xops.percentile(values.astype("float32"), 90, axis=0))
    with pytest.raises(xops.DTypeError, match="Dask was told uint8"):
        xops.percentile(x.map_blocks(np.asarray, dtype="uint8"), 90, axis=0).compute()


def test_a_masked_scalar_may_stand_for_an_integer():
    nothing = lazy(np.ma.masked_all(4, "int32"), 2).max()
    assert xops.median(nothing).compute() is np.ma.masked
