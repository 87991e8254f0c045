"""The tuned primitives, on data large enough for kernels and threads."""

import subprocess
import sys
import weakref

import numpy as np
import pytest

import xops
from tests.contract.test_every_op import (
    big_endian,
    fortran,
    misaligned,
    reversed_in_memory,
    strided,
)
from tests.routing.truth import assert_same_bits, noise, partitioned, stitched
from xops._backends import cpu
from xops._backends.device import HOST
from xops._backends.tiling import split_range
from xops._primitives.scatter import portable
from xops._primitives.scatter.cpu import costs, plain, stitching, tiles

LARGE = 700_001
"""So many rows of four bytes make more than one piece."""

ROWS = [
    ("uint8", ()),
    ("float32", ()),
    ("float16", (3,)),
    ("complex128", (2,)),
    ("S11", (3,)),
    ("datetime64[s]", (2, 9)),
    ([("a", "i1"), ("b", "<f8")], (50,)),
]

ORDERS = {
    "shuffled": lambda rng, n: rng.permutation(n),
    "ascending": lambda rng, n: np.arange(n),
    "descending": lambda rng, n: np.arange(n)[::-1],
    "repeats and gaps": lambda rng, n: rng.integers(2 * n, size=n),
    "sorted repeats": lambda rng, n: np.sort(rng.integers(n, size=n)),
    "periodic": lambda rng, n: np.arange(n) % 4099 * (n // 4099),
    "ascending but for one": lambda rng, n: np.where(np.arange(n) == n - 99, 9, np.arange(n)),
    "constant": lambda rng, n: np.full(n, n),
}


def every_other_row(array):
    return np.repeat(array, 2, axis=0)[::2]


def rows_reversed(array):
    return array[::-1].copy()[::-1]


def broadcast(array):
    return np.broadcast_to(array[:1], array.shape)


LAYOUTS = [
    big_endian,
    fortran,
    misaligned,
    reversed_in_memory,
    strided,
    every_other_row,
    rows_reversed,
    broadcast,
]


def portable_stitch(indices, data, length, fill):
    return portable.scatter_rows.portable(HOST, indices, data, length, fill)


@pytest.fixture(params=["plain", "compiled"])
def path(request, monkeypatch):
    """Each way of the tuned primitives, whatever the size, with many blocks and no joining."""
    monkeypatch.setattr(cpu.tiering, "_FEWEST", 1 if request.param == "compiled" else np.inf)
    monkeypatch.setattr(plain, "SMALL_PART", 0)
    monkeypatch.setattr(costs, "_SHARE_BYTES", 500)
    monkeypatch.setattr(tiles, "_REPACK_BYTES", 5000)
    monkeypatch.setattr(
        stitching, "_blocks", lambda length, *_: split_range(length, length // 5 + 1)
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("count", "row"), [(LARGE, ()), (40_001, (33,))])
def test_the_last_write_wins_on_any_number_of_threads(threads, rng, order, count, row):
    cuts = [0, count // 7, count // 2]
    indices = np.split(ORDERS[order](rng, count), cuts)
    data = np.split(noise(rng, (count, *row), "float32"), cuts)
    found = xops.dynamic_stitch(indices, data, fill_value=-1)
    length = max(index.max(initial=0) for index in indices) + 1
    assert_same_bits(found, portable_stitch(indices, data, length, np.array(-1, "float32")))


@pytest.mark.parametrize("row", [(), (33,)])
def test_repeats_in_a_result_too_large_for_the_cache(threads, rng, row):
    length = 7_000_000 if row == () else 100_000
    targets = rng.choice(length, 30_000, replace=False)
    index, data = rng.choice(targets, 90_001), noise(rng, (90_001, *row), "int32")
    assert_same_bits(xops.dynamic_stitch([index], [data]), stitched([index], [data]))


@pytest.mark.parametrize(
    ("count", "ordered"), [(1, 0), (2, 0), (8, 0), (8, 1), (9, 0), (10_000, 0)]
)
def test_partition_is_stable_on_any_number_of_threads(threads, rng, count, ordered):
    data, ids = noise(rng, LARGE, "float32"), rng.integers(count, size=LARGE)
    ids = np.sort(ids) if ordered else ids
    found = xops.dynamic_partition(data, ids, count)
    assert_same_bits(found, portable.split_rows.portable(HOST, data, ids, count))


@pytest.mark.parametrize(("dtype", "row"), ROWS, ids=str)
def test_rows_of_any_width(path, rng, dtype, row):
    index, data = rng.integers(11, 500, size=600), noise(rng, (600, *row), dtype)
    blank = np.zeros((), dtype)
    assert_same_bits(
        portable.scatter_rows(HOST, [index], [data], 505, blank),
        stitched([index], [data], 505, blank),
    )
    for count in (3, 11):
        found = xops.dynamic_partition(data, index % count, count)
        assert_same_bits(found, partitioned(data, index % count, count))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", [(), (3, 4)])
def test_any_layout(path, rng, layout, row):
    index = layout(rng.integers(5, size=5000) * rng.integers(900, size=5000))
    data = layout(rng.random((5000, *row), "float32"))
    assert_same_bits(xops.dynamic_stitch([index], [data]), stitched([index], [data]))
    ids = layout(index % 7)
    assert_same_bits(xops.dynamic_partition(data, ids, 7), partitioned(data, ids, 7))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_any_index_dtype_up_to_its_ends(path, rng, dtype):
    top = min(np.iinfo(dtype).max, 300)
    index, data = np.arange(top, -1, -1).astype(dtype), rng.random(top + 1, "float32")
    assert_same_bits(xops.dynamic_stitch([index], [data]), data[::-1])
    assert_same_bits(xops.dynamic_partition(data, index, 400), partitioned(data, index, 400))
    index[70] = bad = np.iinfo(dtype).min or np.iinfo(dtype).max
    index[:70] = 0
    with pytest.raises(xops.DomainError, match=rf"indices\[0\]\[70\] is {bad};"):
        xops.dynamic_stitch([index], [data], size=top)
    with pytest.raises(xops.DomainError, match=rf"partitions\[70\] is {bad};"):
        xops.dynamic_partition(data, index, top)


def test_random_calls(path, threads, rng):
    for _ in range(60):
        row = [(), (10,), (0,)][rng.integers(3)]
        shapes = [tuple(rng.integers(6, size=rng.integers(4))) for _ in range(rng.integers(1, 5))]
        indices = [
            np.asarray(rng.integers(40, size=shape), rng.choice(["int32", "uint64"]))
            for shape in shapes
        ]
        data = [noise(rng, shape + row, "int32") for shape in shapes]
        size = [None, 40][rng.integers(2)]
        found = xops.dynamic_stitch(indices, data, size=size, fill_value=7)
        assert_same_bits(found, stitched(indices, data, size, 7))
        found = xops.dynamic_partition(data[0], indices[0], 40)
        assert_same_bits(found, partitioned(data[0], indices[0], 40))


@pytest.mark.parametrize("row", [(), (3,), (2, 9)])
def test_layouts_may_differ_between_parts_and_calls(path, rng, row):
    layouts = [np.copy, *LAYOUTS[1:]]
    for _ in range(40):
        indices = [rng.integers(150, size=shape) for shape in [(70,), (5, 14), (1,)]]
        data = [noise(rng, index.shape + row, "float32") for index in indices]
        indices, data = ([rng.choice(layouts)(one) for one in both] for both in (indices, data))
        found = xops.dynamic_stitch(indices, data, fill_value=-1)
        assert_same_bits(found, stitched(indices, data, fill=-1))


@pytest.mark.parametrize("fill", [0, 7])
@pytest.mark.parametrize("row", [(), (20,)])
def test_mostly_gaps(path, rng, fill, row):
    index, data = rng.integers(9000, size=100), noise(rng, (100, *row), "float32")
    found = xops.dynamic_stitch([index], [data], fill_value=fill)
    assert_same_bits(found, stitched([index], [data], fill=fill))


def test_headers_are_read_as_numpy_reports_them():
    whole = np.zeros((4, 6, 5), "int16")
    indices, data = (np.arange(2), np.array(7)), (whole[3:0:-2, 1], whole[1, :5, 2])
    table, _, kept = tiles.Tiler(indices, data, 3, whole.dtype).cut(indices, data, 8)
    assert kept == (indices, data)
    assert table[:, : tiles.LEAST].tolist() == [
        [indices[0].ctypes.data, data[0].ctypes.data, -120, 2, 2],
        [indices[1].ctypes.data, data[1].ctypes.data, 0, 10, 1],
    ]


@pytest.mark.parametrize("op", ["stitch", "partition"])
def test_work_for_threads_keeps_the_arrays_that_it_reads(monkeypatch, op):
    """After Ctrl-C a thread may still be in a kernel when the caller lets go of them."""
    given = []

    def spread(work, pieces):
        given[:] = [work]
        return [*map(work, pieces)]

    monkeypatch.setattr(cpu.threads, "parallel_map", spread)
    index, data = np.arange(LARGE), np.ones(LARGE, "float32")
    if op == "stitch":
        xops.dynamic_stitch([index], [data])
    else:
        xops.dynamic_partition(data, np.minimum(index, 1, out=index), 2)
    watched = weakref.ref(index), weakref.ref(data)
    del index, data
    assert all(one() is not None for one in watched)
    given.clear()
    assert all(one() is None for one in watched)


def test_promotion_of_a_signalling_nan_warns_of_nothing(path):
    nans = np.full(2000, 0x7F800001, "uint32").view("float32")
    assert np.isnan(xops.dynamic_stitch([np.arange(2000), 0], [nans, np.float64("nan")])).all()


def test_thousands_of_small_parts(rng):
    index, data = rng.integers(50_000, size=60_000), rng.random(60_000, "float32")
    found = xops.dynamic_stitch(np.split(index, 3000), np.split(data, 3000))
    assert_same_bits(found, stitched([index], [data]))
    parts = np.split(data.astype(">f4"), 3000)
    assert_same_bits(xops.dynamic_stitch(np.split(index, 3000), parts), found)


def test_promotion_in_kernels(path):
    found = xops.dynamic_stitch([[2], [0]], [np.int16([-3]), np.uint16([60_000])])
    assert_same_bits(found, np.int32([60_000, 0, -3]))


@pytest.mark.parametrize("bad", [-1, 2**40])
def test_a_bad_value_in_a_late_piece(threads, bad):
    index, data = np.zeros(LARGE, "int64"), np.zeros(LARGE, "float32")
    index[-2:] = bad
    with pytest.raises(xops.DomainError, match=rf"indices\[1\]\[{LARGE - 2}\] is {bad};"):
        xops.dynamic_stitch([index[:9], index], [data[:9], data], size=5)
    with pytest.raises(xops.DomainError, match=rf"partitions\[{LARGE - 2}\] is {bad};"):
        xops.dynamic_partition(data, index, 4)


def test_a_stray_among_indices_that_ascend_too_far_for_the_cache(threads):
    index, data = np.arange(12_000) * 600, np.ones(12_000, "float32")
    index[100] = 8_000_000
    assert_same_bits(xops.dynamic_stitch([index], [data]), stitched([index], [data]))


@pytest.mark.parametrize("row", [(), (33,)])
def test_a_stray_among_ascending_indices(row):
    index, data = np.arange(50_000), np.ones((50_000, *row), "float32")
    index[100] = 60_000
    assert_same_bits(xops.dynamic_stitch([index], [data]), stitched([index], [data]))
    with pytest.raises(xops.DomainError, match=r"indices\[0\]\[100\] is 60000;"):
        xops.dynamic_stitch([index], [data], size=50_000)
    index[100] = -1
    with pytest.raises(xops.DomainError, match=r"indices\[0\]\[100\] is -1;"):
        xops.dynamic_stitch([index], [data])


def test_references_are_not_moved_as_bytes(path):
    item = object()
    data = np.full(10, item)
    before = sys.getrefcount(item)
    kept = xops.dynamic_stitch([np.arange(10)], [data]), xops.dynamic_partition(data, [0] * 10, 1)
    assert sys.getrefcount(item) == before + 20
    assert kept[0][9] is item


def test_counts_and_bounds_match_the_portable_ones(rng):
    ids = rng.integers(-3, 9, size=(20, 5)).astype("int8")
    for count in (4, 300):
        assert portable.count_ids(HOST, ids, count) == portable.count_ids.portable(HOST, ids, count)
    for indices in ([ids], [ids[:0]], [ids[:0], np.uint16([5, 7])], [np.array(-4)]):
        assert portable.index_bounds(HOST, indices) == portable.index_bounds.portable(HOST, indices)


def test_without_numba(monkeypatch, rng):
    monkeypatch.setattr(cpu.tiering, "has_numba", lambda: False)
    monkeypatch.delattr(stitching, "Stitcher")
    index, data = rng.permutation(100_000), rng.random(100_000)
    assert_same_bits(xops.dynamic_stitch([index], [data])[index], data)


def test_small_calls_do_not_load_numba():
    script = """if True:
        import sys, numpy as np, xops
        line = np.arange(9_999)
        xops.dynamic_stitch([line], [line])
        xops.dynamic_partition(line, line % 4, 4)
        sys.exit("numba" in sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
