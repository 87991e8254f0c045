"""Stitch and partition on Dask, against NumPy's assignment and masks."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import xops
from tests.backends import BACKENDS
from tests.dask.helpers import needed, random_chunks, steps, unknown


def stitched(indices, data, size=None, fill=0):
    """One assignment at a time."""
    row = data[0].shape[indices[0].ndim :]
    length = max(index.max(initial=-1) for index in indices) + 1 if size is None else size
    out = np.full((length, *row), fill, data[0].dtype)
    for index, part in zip(indices, data, strict=True):
        for at in np.ndindex(index.shape):
            out[index[at]] = part[at]
    return out


def held_somehow(rng, values, eager=True):
    """As NumPy, or in random chunks whose sizes may be unknown along some axes."""
    if eager and rng.random() < 0.3:
        return values
    x = da.from_array(values, random_chunks(rng, values.shape, 4))
    return unknown(x, [axis for axis in range(x.ndim) if rng.random() < 0.15])


def paired(rng, index, data, eager):
    """Where both have unknown sizes in equally many blocks, Dask takes them to line up."""
    while True:
        a, b = held_somehow(rng, index), held_somehow(rng, data, eager)
        if not (a.ndim and np.isnan(a.shape[0]) and np.isnan(b.shape[0])):
            return a, b
        if a.numblocks[0] != b.numblocks[0]:
            return a, b


def random_shape(rng, most):
    return tuple(rng.choice(7, rng.integers(most + 1), p=[0.04] + [0.16] * 6).tolist())


def assert_equal(result, expected):
    for lazy, computed, wanted in zip(result, dask.compute(*result), expected, strict=True):
        np.testing.assert_array_equal(computed, wanted, strict=True)
        assert lazy.dtype == wanted.dtype
        assert all(a == b or np.isnan(a) for a, b in zip(lazy.shape, wanted.shape, strict=True))


def test_any_stitch(rng, carrier):
    result, expected = [], []
    for _ in range(3 if carrier == "cluster" else 25):
        row, top = random_shape(rng, 2), rng.choice([2, 12, 90])
        size = top if rng.random() < 0.4 else None
        shapes = [random_shape(rng, 3) for _ in range(rng.integers(1, 4))]
        indices = [np.asarray(rng.integers(0, top, shape), "int8") for shape in shapes]
        data = [np.asarray(rng.random(shape + row)) for shape in shapes]
        lazy = [paired(rng, *pair, m > 0) for m, pair in enumerate(zip(indices, data, strict=True))]
        result.append(xops.dynamic_stitch(*zip(*lazy, strict=True), size=size, fill_value=-1))
        expected.append(stitched(indices, data, size, -1))
    assert_equal(result, expected)


@pytest.mark.parametrize("task_bytes", [0, 200, 2**20])
def test_any_partition(rng, force, task_bytes):
    force(task_bytes=str(task_bytes))
    result, expected = [], []
    for _ in range(35):
        ids = np.asarray(rng.integers(0, 3, random_shape(rng, 3)), "uint8")
        data = np.asarray(rng.random(ids.shape + random_shape(rng, 2)))
        result += xops.dynamic_partition(*paired(rng, ids, data, False)[::-1], 4)
        expected += [data[ids == k] for k in range(4)]
    assert_equal(result, expected)


@pytest.mark.usefixtures("carrier")
@pytest.mark.parametrize(
    ("positions", "size"), [(np.arange(60), None), (da.arange(60, chunks=25), 60)]
)
def test_partition_then_stitch_round_trips(rng, positions, size):
    values = rng.random((60, 3))
    x = da.from_array(values, (16, 2))
    ids = (x[:, 0] * 3).astype(int)
    indices, parts = (xops.dynamic_partition(array, ids, 3) for array in (positions, x))
    assert np.isnan(parts[0].shape[0])
    assert_equal([xops.dynamic_stitch(indices, parts, size=size)], [values])


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("dtype", ["M8[s]", ">i4", "U3", "O", "i2,f8", "float16", "T"])
def test_dtypes_are_those_of_the_eager_result(rng, dtype):
    indices, data = rng.integers(0, 30, 24), np.arange(24).astype(dtype)
    lazy = da.from_array(indices, 4), da.from_array(data, 4)
    result = (
        xops.dynamic_stitch([lazy[0]], [lazy[1]]),
        *xops.dynamic_partition(lazy[1], lazy[0] % 2, 2),
    )
    eager = xops.dynamic_stitch([indices], [data]), *xops.dynamic_partition(data, indices % 2, 2)
    assert_equal(result, eager)


def test_eager_indices_leave_out_the_blocks_that_do_not_feed(rng):
    x = da.arange(400, chunks=10)
    indices = np.concatenate([rng.permutation(20) + start for start in range(380, -1, -20)])
    with dask.config.set({"xops.memory-limit": 0}):
        out = xops.dynamic_stitch([indices], [x])
    assert out.chunks == x.chunks
    assert needed(out.blocks[0], x) == {(38,), (39,)}


def test_eager_ids_give_sizes_and_leave_out_blocks():
    x = da.arange(40, chunks=10)
    first, second, third = xops.dynamic_partition(x, np.arange(40) // 25, 3)
    assert (first.chunks, second.chunks, third.chunks) == (((10, 10, 5),), ((5, 10),), ((0,),))
    assert needed(second, x) == {(2,), (3,)}
    assert xops.dynamic_partition(unknown(da.ones(3)), [0, 1, 0], 2)[0].shape == (2,)


@pytest.mark.usefixtures("scratch")
def test_shuffled_eager_indices_spill_too(rng):
    indices = rng.permutation(200)
    out = xops.dynamic_stitch([indices], [da.from_array(indices, 20)])
    assert "spill" in steps(out)
    assert_equal([out], [np.arange(200)])


@pytest.mark.usefixtures("carrier")
def test_parts_of_a_result_may_be_computed_apart(rng):
    order = da.from_array(rng.permutation(40), 10)
    out = xops.dynamic_stitch([order], [order], size=40)
    first = out[:10].persist()
    assert_equal([out[35:], first], [np.arange(35, 40), np.arange(10)])
    assert_equal([out], [np.arange(40)])


def test_changing_the_indices_after_the_call_changes_nothing():
    indices = np.arange(6)
    out = xops.dynamic_stitch([indices], [da.arange(6, chunks=2)])
    indices[:] = 0
    assert_equal([out], [np.arange(6)])


def test_a_result_may_be_far_larger_than_memory():
    out = xops.dynamic_stitch([[3, 2**36]], [da.ones(2, chunks=1, dtype="int8")])
    assert out.shape == (2**36 + 1,)
    assert out[-2:].compute().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("indices", "size", "named"),
    [([0, 2**50], None, r"indices\[0\]\[1\]"), ([0, 1], 2**50, "size")],
)
def test_blocks_larger_than_memory_are_refused_at_the_call(indices, size, named):
    with pytest.raises(xops.DomainError, match=rf"{named} is {2**50}; .*memory"):
        xops.dynamic_stitch([indices], [da.ones(2, chunks=1)], size=size)


def test_small_blocks_share_tasks(force):
    force(task_bytes="1300")
    x, order = da.arange(400, chunks=10), np.arange(400)[::-1]
    assert xops.dynamic_stitch([order], [x]).npartitions == 4
    assert xops.dynamic_partition(x, order % 2, 2)[0].chunks == ((50,) * 4,)
    assert xops.dynamic_partition(x, x % 2, 2)[0].npartitions == 40  # to line up with x[x % 2 == 0]


def test_small_parts_are_promoted_and_named(force):
    force(task_bytes=str(2**20))
    data = da.full(2, -1, dtype="int8"), da.full(2, 200, dtype="uint8")
    indices = np.array([0, 127], "int8"), da.from_array(np.array([0, 300], "uint64"), 1)
    expected = np.zeros(301, "int16")
    expected[[0, 127, 300]] = 200, -1, 200
    assert_equal([xops.dynamic_stitch(indices, data)], [expected])
    with pytest.raises(xops.DomainError, match=r"indices\[1\]\[1\] is 300"):
        xops.dynamic_stitch(indices, data, size=200).compute()


@pytest.mark.parametrize("name", ["dask", "dask-cupy"])
def test_rows_travel_in_their_own_dtype(force, name):
    """CuPy's cast on the way would flush subnormals."""
    force(task_bytes=str(2**20))
    backend, data = BACKENDS[name].require(), [np.float32([1e-40, 3]), np.float64([4])]
    out = xops.dynamic_stitch([[0, 1], [2]], [*map(backend.put, data)])
    sent = dask.get(dict(out.dask), sorted(key for key in out.dask if "-route-" in key[0]))
    assert [shards[0][1].dtype for shards in sent] == ["float32", "float64"]
    np.testing.assert_array_equal(backend.get(out), np.concatenate(data), strict=True)


def test_calls_before_and_after_the_sizes_are_found_do_not_mix(force):
    force(task_bytes=str(2**20))
    x = unknown(da.arange(8, chunks=2))
    before = xops.dynamic_partition(x, x, 8)[5]
    x.compute_chunk_sizes()
    assert_equal([before, xops.dynamic_partition(x, x, 8)[5]], [np.array([5])] * 2)


def test_many_small_parts_make_few_blocks():
    parts = [da.full(2, m, chunks=2) for m in range(300)]
    out = xops.dynamic_stitch([[m, m + 300] for m in range(300)], parts)
    assert out.npartitions <= 256
    assert_equal([out], [np.arange(600) % 300])


@pytest.mark.usefixtures("carrier")
def test_a_lazy_index_out_of_range_is_never_dropped():
    indices = da.from_array(np.array([0, 1, 2, 0, 1, 2, 1, 50]), 2)
    with pytest.raises(xops.DomainError, match=r"dynamic_stitch: indices\[0\]\[7\] is 50"):
        xops.dynamic_stitch([indices], [da.ones(8, chunks=2)], size=3).compute()


def test_with_unknown_sizes_an_error_names_the_block():
    ids = unknown(da.from_array(np.array([0, 1, 1, -4]), 2))
    with pytest.raises(xops.DomainError, match=r"partitions.blocks\[1\]\[1\] is -4"):
        xops.dynamic_partition(ids, ids, 2)[0].compute()


@pytest.mark.parametrize("indices", [np.arange(5), np.arange(7), unknown(da.arange(6, chunks=4))])
def test_unknown_sizes_that_do_not_match_are_refused(indices):
    out = xops.dynamic_stitch([indices], [unknown(da.ones(6, chunks=3))])
    with pytest.raises(xops.ShapeError, match=r"data\[0\].blocks.*compute_chunk_sizes"):
        out.compute()


def test_unknown_rows_that_differ_are_refused():
    out = xops.dynamic_stitch([[0], [1]], [unknown(da.ones((1, n)), [1]) for n in (1, 3)])
    with pytest.raises(xops.ShapeError, match="all rows must have one shape"):
        out.compute()


@pytest.mark.parametrize("masked", [0, 1])
def test_masks_that_the_meta_hides_are_refused(masked):
    pair = [da.zeros(4, chunks=2, dtype=int)] * 2
    pair[masked] = pair[masked].map_blocks(np.ma.masked_array, meta=np.empty(0, int))
    for out in xops.dynamic_stitch(pair[:1], pair[1:]), xops.dynamic_partition(*pair, 1)[0]:
        with pytest.raises(xops.DTypeError, match=r"\.filled\(\)"):
            out.compute()


def test_large_indices_are_read_again_and_must_not_change(force):
    force(recompute="always")
    reads, data = [], da.arange(8, chunks=2)

    def read(block, drift):
        reads.append(1)
        return block + drift * len(reads)

    steady, drifting = (data.map_blocks(read, drift, meta=data._meta) for drift in (0, 1))
    assert_equal([xops.dynamic_stitch([steady], [data])], [np.arange(8)])
    assert len(reads) == 8
    with pytest.raises(xops.DomainError, match=r"persist\(\)"):
        xops.dynamic_stitch([drifting], [data]).compute(scheduler="sync")


@pytest.mark.parametrize("indices", [np.arange(4000), da.arange(4000, chunks=2)], ids=type)
def test_graphs_are_linear(indices):
    x = da.ones(4000, chunks=2)
    assert len(xops.dynamic_stitch([indices], [x]).dask) < 8 * x.npartitions
    assert len(xops.dynamic_partition(x, indices % 3, 3)[0].dask) < 8 * x.npartitions


def misdeclared(values, dtype):
    return da.from_array(np.array(values), 1).map_blocks(np.asarray, dtype=dtype)


@pytest.mark.parametrize(("values", "dtype"), [([1, 300], "i1"), ([0.5], "i8"), (["abc"], "U1")])
def test_data_of_a_dtype_that_was_not_declared_is_not_cut_off(values, dtype):
    out = xops.dynamic_stitch([np.arange(len(values))], [misdeclared(values, dtype)])
    with pytest.raises(xops.DTypeError, match="Dask was told"):
        out.compute()


def test_float_indices_that_the_meta_hides_are_refused():
    index = misdeclared([0.5, 0.0], "i8")
    for out in (
        xops.dynamic_stitch([index], [[1, 2]]),
        *xops.dynamic_partition([1, 2], index, 1),
    ):
        with pytest.raises(xops.DTypeError, match="has dtype float64"):
            out.compute()


def test_blocks_may_be_python_scalars():
    one = da.from_delayed(dask.delayed(int)(1), (), int)
    assert xops.dynamic_stitch([one], [one]).compute().tolist() == [0, 1]
    assert xops.dynamic_partition(one, one, 2)[1].compute().tolist() == [1]


@pytest.mark.parametrize("size", [None, 40])
def test_indices_that_cannot_be_read_again_may_be_the_data_too(client, scratch, force, size):
    force(recompute="always")
    order = da.from_array(np.arange(40)[::-1].reshape(8, 5), (8, 1)).rechunk((2, 5), method="p2p")
    out = xops.dynamic_stitch([order], [order], size=size)
    assert client.compute(out).result(timeout=10).tolist() == list(range(40))


def on_file(values, chunks, kind, path):
    """`values` as Dask reads them from a Zarr store or a NetCDF file."""
    if kind == "zarr":
        da.from_array(values, chunks).to_zarr(str(path))
        return da.from_zarr(str(path))
    xr.DataArray(values).to_netcdf(path)
    stored = xr.open_dataarray(path)
    return stored.chunk(dict(zip(stored.dims, chunks, strict=True))).data


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("kind", ["zarr", "netcdf"])
def test_arrays_from_files(rng, force, scratch, kind, recompute):
    """Dask fuses a file's reader with its consumer, in an order that depends on their names."""
    if recompute:
        force(recompute="always")
    values, order = rng.random((24, 4)), rng.integers(30, size=24).astype("int16")
    x = on_file(values, (8, 2), kind, scratch / "x")
    lazy_order = on_file(order, (6,), kind, scratch / "order")
    for size, index in itertools.product([None, 30, 31], [order, lazy_order]):
        stitch = xops.dynamic_stitch([index], [x], size=size) + 1
        parts = xops.dynamic_partition(x, index % 2, (size or 29) - 27)[:2]
        expected = [values[order % 2 == k] for k in range(2)]
        assert_equal([stitch, *parts], [stitched([order], [values], size) + 1, *expected])


def test_data_that_differ_for_the_users_own_read_are_refused(force, scratch):
    force(recompute="always")
    x = da.zeros(8, chunks=2).map_blocks(lambda block: np.random.default_rng().random(block.shape))
    with pytest.raises(xops.DomainError, match=r"persist\(\)"):
        (xops.dynamic_stitch([np.arange(8) * 3 % 8], [x]) + x).compute()


def test_a_hidden_mask_does_not_hang_a_cluster(client):
    """Its workers cannot send masked int16, so the mask must be seen before a block moves."""
    workers = list(client.nthreads())
    with dask.annotate(workers=workers[:1]):
        masked = da.ones(8, chunks=2, dtype="int16")
        masked = masked.map_blocks(np.ma.masked_equal, 0, meta=masked._meta)
    with dask.annotate(workers=workers[1:]):
        index = da.arange(8, chunks=2)
    for out in xops.dynamic_stitch([index], [masked]), xops.dynamic_partition(masked, index, 8)[0]:
        with pytest.raises(xops.DTypeError, match=r"\.filled\(\)"):
            client.compute(out, optimize_graph=False).result(timeout=20)
