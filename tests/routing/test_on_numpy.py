"""The tuned primitives, on data large enough for kernels and threads."""

import sys
import weakref

import numpy as np
import pytest

import xops
from tests import processes
from tests.contract.test_every_op import (
    big_endian,
    fortran,
    misaligned,
    reversed_in_memory,
    strided,
)
from tests.routing.truth import assert_same_bits, noise, partitioned, stitched
from xops._backends import cpu, tuning
from xops._backends.device import HOST
from xops._primitives.scatter.checks import Limit, index_bounds
from xops._primitives.scatter.portable import scatter_rows, split_rows

LARGE = 700_001
"""So many rows of four bytes make more than one tile for threads."""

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


@pytest.fixture(autouse=True)
def kernels_at_once():
    with tuning.force(jit="warm"):
        yield


@pytest.fixture(params=["never", "always"], ids=["plain", "compiled"])
def route(request):
    """Each route, whatever the size, with several blocks and no joining."""
    before = xops.get_num_threads()
    xops.set_num_threads(3)
    with tuning.force(jit=request.param, row_tiles="tiny"):
        yield
    xops.set_num_threads(before)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("count", "row"), [(LARGE, ()), (40_001, (33,))])
def test_the_last_write_wins_on_any_number_of_threads(threads, rng, order, count, row):
    cuts = [0, count // 7, count // 2]
    indices = np.split(ORDERS[order](rng, count), cuts)
    data = np.split(noise(rng, (count, *row), "float32"), cuts)
    result = xops.dynamic_stitch(indices, data, fill_value=-1)
    assert_same_bits(result, scatter_rows.portable(HOST, indices, data, result.dtype, None, -1))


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
    result = xops.dynamic_partition(data, ids, count)
    assert_same_bits(result, split_rows.portable(HOST, data, ids, Limit(count)))


@pytest.mark.parametrize(("dtype", "row"), ROWS, ids=str)
def test_rows_of_any_width(route, rng, dtype, row):
    index, data = rng.integers(11, 500, size=600), noise(rng, (600, *row), dtype)
    expected = stitched([index], [data], 505, np.zeros((), dtype))
    assert_same_bits(scatter_rows(HOST, [index], [data], data.dtype, 505), expected)
    for count in (3, 11):
        result = xops.dynamic_partition(data, index % count, count)
        assert_same_bits(result, partitioned(data, index % count, count))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", [(), (3, 4)])
def test_any_layout(route, rng, layout, row):
    index = layout(rng.integers(5, size=5000) * rng.integers(900, size=5000))
    data = layout(rng.random((5000, *row), "float32"))
    assert_same_bits(xops.dynamic_stitch([index], [data]), stitched([index], [data]))
    ids = layout(index % 7)
    assert_same_bits(xops.dynamic_partition(data, ids, 7), partitioned(data, ids, 7))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_any_index_dtype_up_to_its_ends(route, rng, dtype):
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


def test_random_calls(route, threads, rng):
    for _ in range(60):
        row = [(), (10,), (0,)][rng.integers(3)]
        shapes = [tuple(rng.integers(6, size=rng.integers(4))) for _ in range(rng.integers(1, 5))]
        indices = [
            np.asarray(rng.integers(40, size=shape), rng.choice(["int32", "uint64"]))
            for shape in shapes
        ]
        data = [noise(rng, shape + row, "int32") for shape in shapes]
        size = [None, 40][rng.integers(2)]
        result = xops.dynamic_stitch(indices, data, size=size, fill_value=7)
        assert_same_bits(result, stitched(indices, data, size, 7))
        result = xops.dynamic_partition(data[0], indices[0], 40)
        assert_same_bits(result, partitioned(data[0], indices[0], 40))


@pytest.mark.parametrize("row", [(), (3,), (2, 9)])
def test_layouts_may_differ_between_parts_and_calls(route, rng, row):
    layouts = [np.copy, *LAYOUTS[1:]]
    for _ in range(40):
        indices = [rng.integers(150, size=shape) for shape in [(70,), (5, 14), (1,)]]
        data = [noise(rng, index.shape + row, "float32") for index in indices]
        indices, data = ([rng.choice(layouts)(array) for array in both] for both in (indices, data))
        result = xops.dynamic_stitch(indices, data, fill_value=-1)
        assert_same_bits(result, stitched(indices, data, fill=-1))


@pytest.mark.parametrize("fill", [0, 7])
@pytest.mark.parametrize("row", [(), (20,)])
def test_mostly_gaps(route, rng, fill, row):
    index, data = rng.integers(9000, size=100), noise(rng, (100, *row), "float32")
    result = xops.dynamic_stitch([index], [data], fill_value=fill)
    assert_same_bits(result, stitched([index], [data], fill=fill))


@pytest.mark.parametrize("algorithm", ["direct", "gather"])
@pytest.mark.parametrize("row", [(), (33,)])
def test_either_algorithm_takes_any_rows(rng, algorithm, row):
    index, data = rng.integers(300, size=200), noise(rng, (200, *row), "float32")
    with tuning.force(jit="always", scatter=algorithm):
        for size in (300, 301):
            result = xops.dynamic_stitch([index], [data], size=size, fill_value=7)
            assert_same_bits(result, stitched([index], [data], size, 7))


@pytest.mark.parametrize("op", ["stitch", "partition"])
def test_work_for_threads_keeps_the_arrays_that_it_reads(monkeypatch, op):
    """After Ctrl-C a thread may still be in a kernel when the caller lets go of them."""
    given = []

    def parallel_map(work, pieces):
        given.append(work)
        return [*map(work, pieces)]

    monkeypatch.setattr(cpu.threads, "parallel_map", parallel_map)
    index, data = np.arange(LARGE), np.ones(LARGE, "float32")
    if op == "stitch":
        xops.dynamic_stitch([index], [data])
    else:
        xops.dynamic_partition(data, np.minimum(index, 1, out=index), 2)
    watched = weakref.ref(index), weakref.ref(data)
    del index, data, given[0]
    # A partition's second pass reads its own copy of the ids.
    assert [ref() is not None for ref in watched] == [op == "stitch", True]
    given.clear()
    assert all(ref() is None for ref in watched)


def test_promotion_of_a_signaling_nan_warns_of_nothing(route):
    nans = np.full(2000, 0x7F800001, "uint32").view("float32")
    assert np.isnan(xops.dynamic_stitch([np.arange(2000), 0], [nans, np.float64("nan")])).all()


def test_thousands_of_small_parts(rng):
    index, data = rng.integers(50_000, size=60_000), rng.random(60_000, "float32")
    result = xops.dynamic_stitch(np.split(index, 3000), np.split(data, 3000))
    assert_same_bits(result, stitched([index], [data]))
    parts = np.split(data.astype(">f4"), 3000)
    assert_same_bits(xops.dynamic_stitch(np.split(index, 3000), parts), result)


def test_promotion_in_kernels(route):
    result = xops.dynamic_stitch([[2], [0]], [np.int16([-3]), np.uint16([60_000])])
    assert_same_bits(result, np.int32([60_000, 0, -3]))


@pytest.mark.parametrize("bad", [-1, 2**40])
def test_a_bad_value_in_a_late_tile(threads, bad):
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


def test_references_are_not_moved_as_bytes(route):
    item = object()
    data = np.full(10, item)
    before = sys.getrefcount(item)
    kept = xops.dynamic_stitch([np.arange(10)], [data]), xops.dynamic_partition(data, [0] * 10, 1)
    assert sys.getrefcount(item) == before + 20
    assert kept[0][9] is item


@pytest.mark.parametrize("bounds", [index_bounds, index_bounds.portable], ids=["tuned", "portable"])
def test_bounds(bounds):
    assert bounds(HOST, np.int8([])) == (0, -1)
    assert bounds(HOST, np.array([[5, 300], [7, 1]], ">u2").T) == (0, 300)
    assert bounds(HOST, np.int8([127, -3, 0]))[0] < 0
    assert bounds(HOST, np.array(-4))[0] < 0


def test_a_split_by_itself_speaks_in_the_words_of_its_limit(route):
    with pytest.raises(xops.DomainError, match=r"by\[1\] is 12; a year has 12 months"):
        split_rows(HOST, np.ones(2), np.array([0, 12]), Limit(12, "by", "a year has 12 months"))


def test_a_short_script_does_not_load_numba():
    processes.run(
        """
        import xops
        line = np.arange(10**6)
        assert (xops.dynamic_stitch([line[::-1]], [line]) == line[::-1]).all()
        assert (xops.dynamic_partition(line, line % 4, 4)[1] == line[1::4]).all()
        assert "numba" not in sys.modules
        """,
        XOPS_JIT="auto",
    )


def test_structs_at_other_offsets_leave_the_work_to_numpy():
    processes.run(
        """
        import xops
        from xops._backends.cpu import structs
        structs.ARRAY_DATA += 8
        line = np.arange(100)
        assert (xops.dynamic_stitch([line[::-1]], [line]) == line[::-1]).all()
        assert (xops.dynamic_partition(line, line % 4, 4)[1] == line[1::4]).all()
        """,
        XOPS_JIT="always",
    )
