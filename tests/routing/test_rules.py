"""The rules for dtypes, fills, sizes and mixed arguments."""

import datetime
from decimal import Decimal

import numpy as np
import pytest

import xops
from tests.backends import BACKENDS
from tests.routing.truth import partitioned, stitched
from xops import ArraySpec, DomainError, DTypeError
from xops._backends.device import context_of

RECORD = np.dtype([("a", "i4"), ("b", "U2")])


def gap(dtype, **options):
    return xops.dynamic_stitch([[]], [np.empty(0, dtype)], size=1, **options)


def test_random_calls_follow_the_definitions(backend, rng):
    indices = [rng.integers(30, size=shape).astype("int32") for shape in [(4, 5), (), (0,), (13,)]]
    data = [rng.random((*index.shape, 2), "float32") for index in indices]
    result = xops.dynamic_stitch([*map(backend.put, indices)], [*map(backend.put, data)])
    np.testing.assert_array_equal(backend.get(result), stitched(indices, data), strict=True)
    ids = indices[0] % 9
    parts = xops.dynamic_partition(backend.put(data[0]), backend.put(ids), 10)
    for part, expected in zip(backend.get(parts), partitioned(data[0], ids, 10), strict=True):
        np.testing.assert_array_equal(part, expected, strict=True)


def test_host_indices_join_the_data(backend):
    data = backend.put([1, 2, 3], "float32")
    result = xops.dynamic_stitch([np.uint64([2, 0, 1]), backend.put(3, "int32")], [data, data[0]])
    assert backend.get(result).tolist() == [2, 3, 1, 1]
    parts = backend.get(xops.dynamic_partition(data, [1, 0, 1], 2))
    assert [part.tolist() for part in parts] == [[2], [1, 3]]


def test_host_indices_are_checked_before_they_are_narrowed(backend):
    data, index = backend.put([1, 2], "float32"), np.int64([0, 2**32 + 1])
    with pytest.raises(DomainError, match=f"is {2**32 + 1};"):
        backend.get(xops.dynamic_stitch([index], [data], size=2))
    with pytest.raises(DomainError, match=f"is {2**32 + 1};"):
        backend.get(xops.dynamic_partition(data, index, 2))


@pytest.mark.parametrize(
    ("dtype", "blank"),
    [
        ("bool", False),
        ("longdouble", 0),
        ("complex64", 0),
        ("U3", ""),
        ("S3", b""),
        ("T", ""),
        ("datetime64[D]", "NaT"),
        ("timedelta64[s]", 0),
        (RECORD, (0, "")),
        (object, 0),
    ],
    ids=str,
)
def test_default_fill(dtype, blank):
    np.testing.assert_array_equal(gap(dtype), np.array([blank], dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("bool", 1),
        ("uint8", 255.0),
        ("uint64", 2**64 - 1),
        ("int64", np.array(-(2**63))),
        ("float16", 0.1),
        ("float32", -np.inf),
        ("complex64", 1 + 2j),
        ("complex128", complex(1.7e308, 1.7e308)),
        ("float32", Decimal("NaN")),
        ("U3", "abc"),
        ("T", "of any length at all, even a long one"),
        ("datetime64[s]", datetime.date(2020, 2, 29)),
        ("timedelta64[s]", np.timedelta64(2, "m")),
        (RECORD, (1, "ab")),
        (object, {"a": 1}),
    ],
    ids=str,
)
def test_fills_that_fit(dtype, fill):
    expected = np.array([fill], dtype)
    np.testing.assert_array_equal(gap(dtype, fill_value=fill), expected, strict=True)


def test_a_subnormal_fill_is_kept(backend):
    result = xops.dynamic_stitch([[1]], [backend.put([1], "float32")], fill_value=1e-40)
    assert backend.get(result).tobytes() == np.float32([1e-40, 1]).tobytes()


@pytest.mark.parametrize("fill", [0.0, False, "", None])
def test_an_object_fill_keeps_its_type(fill):
    assert repr(gap(object, fill_value=fill)[0]) == repr(0 if fill is None else fill)


def test_a_negative_zero_fill_keeps_its_sign():
    assert np.signbit(gap("float32", fill_value=-0.0)[0])


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("bool", 2),
        ("uint8", -1),
        ("uint8", np.int64(256)),
        ("int32", 1.5),
        ("int64", np.inf),
        ("float16", 1e6),
        ("float32", 1j),
        ("complex64", complex(np.nan, 1e300)),
        ("float32", "1"),
        ("float32", [1, 2]),
        ("U3", "abcd"),
        ("U3", 1),
        ("datetime64[D]", "2020-01-01T12"),
        ("datetime64[ns]", "3000-01-01"),
        (RECORD, (1, 2, 3)),
    ],
    ids=str,
)
def test_fills_that_do_not(dtype, fill):
    with pytest.raises(DomainError, match="fill_value"):
        gap(dtype, fill_value=fill)
    with pytest.raises(DomainError, match="fill_value"):
        xops.infer("dynamic_stitch", [[]], [np.empty(0, dtype)], fill_value=fill)


def test_fills_from_pandas_and_xarray():
    import pandas as pd
    import xarray as xr

    assert gap("M8[ns]", fill_value=pd.Timestamp(1001)).view("i8") == 1001
    assert gap("m8[ns]", fill_value=pd.Timedelta(1001)).view("i8") == 1001
    assert np.isnat(gap("m8[ns]", fill_value=pd.NaT))
    assert np.isnat(gap("m8[s]", fill_value="NaT"))
    assert gap("m8[s]", fill_value=5) == np.timedelta64(5, "s")
    assert gap("float32", fill_value=xr.DataArray([1, 2]).mean()) == 1.5


def test_every_backend_counts_the_bytes_of_a_row(backend):
    if backend.lazy:
        pytest.skip("a lazy result need not fit in memory")
    data = backend.put(np.zeros((1, 1024), "float32"))
    with pytest.raises(DomainError, match="do not fit in memory"):
        xops.dynamic_stitch([[context_of(data).memory // 2048]], [data])


def test_a_lazy_count_is_not_computed():
    dask = BACKENDS["dask"].require()
    ids = dask.put([0, 1])
    with dask.computing_nothing(), pytest.raises(DomainError, match="must be an int"):
        xops.dynamic_partition(ids, ids, ids.max() + 1)


def test_a_field_named_mask_is_no_mask():
    records = np.rec.array([(1, 2), (3, 4)], names="a,mask")
    assert xops.dynamic_stitch([[1, 0]], [records]).tolist() == [(3, 4), (1, 2)]


def test_promotion_is_that_of_the_standard():
    strict = pytest.importorskip("array_api_strict")
    dtypes = strict.__array_namespace_info__().dtypes()
    for a in dtypes:
        for b in dtypes:
            data = [np.ones((), a), np.ones((), b)]
            try:
                expected = strict.result_type(dtypes[a], dtypes[b])
            except TypeError:
                with pytest.raises(DTypeError, match=f"{a} and .* {b},"):
                    xops.dynamic_stitch([0, 1], data)
            else:
                assert dtypes[xops.dynamic_stitch([0, 1], data).dtype.name] == expected


@pytest.mark.parametrize("library", ["numpy", "dask", "torch", "jax"])
def test_float16_is_a_narrower_float(library):
    put = BACKENDS[library].require().put
    data = [put(np.float16([0.1])), put(np.float32([0.1]))]
    out = np.asarray(xops.dynamic_stitch([[1], [0]], data))
    np.testing.assert_array_equal(out, np.float32([0.1, np.float16(0.1)]), strict=True)


@pytest.mark.parametrize("dtype", ["U40", "T", object])
def test_text_there_and_back(dtype):
    words = np.array(["a", "", "long enough to live outside the array", "b"], dtype)
    ids = [1, 0, 1, 0]
    positions, parts = (xops.dynamic_partition(x, ids, 2) for x in (np.arange(4), words))
    np.testing.assert_array_equal(xops.dynamic_stitch(positions, parts), words, strict=True)


def test_results_share_no_memory_with_the_data():
    data = np.arange(3)
    assert not np.shares_memory(xops.dynamic_stitch([data], [data]), data)
    assert not np.shares_memory(xops.dynamic_partition(data, [0, 0, 0], 1)[0], data)


def test_absurd_lengths():
    with pytest.raises(DomainError, match=f"size is {2**50}; .* memory"):
        xops.dynamic_stitch([[0]], [[1.0]], size=2**50)
    with pytest.raises(DomainError, match=rf"indices\[0\] is {2**30}; .* memory"):
        xops.dynamic_stitch([2**30], [np.zeros(2**20, "uint8")])
    with pytest.raises(DomainError, match=rf"is {2**64 - 1}; .* memory"):
        xops.dynamic_stitch([np.uint64([2**64 - 1])], [[1.0]])


def test_views_too_long_to_read():
    zeros = np.broadcast_to(0, (2**50,))
    with pytest.raises(DomainError, match="indices holds a view that repeats"):
        xops.dynamic_stitch([[0], zeros], [[1], zeros])


@pytest.mark.parametrize("count", [2.0, True, "2", -1])
def test_counts_are_ints(count):
    with pytest.raises(DomainError, match="must be an int"):
        xops.dynamic_stitch([[0]], [[1]], size=count)
    with pytest.raises(DomainError, match="must be an int"):
        xops.dynamic_partition([1], [0], count)


def test_masks_are_refused():
    masked = np.ma.masked_array([1, 0], [True, False])
    with pytest.raises(DTypeError, match=r"\.filled\(\)"):
        xops.dynamic_stitch([[0, 1]], [masked])
    with pytest.raises(DTypeError, match=r"\.filled\(\)"):
        xops.dynamic_partition([1, 2], masked, 2)


def test_infer_reads_the_indices_that_it_is_given():
    data, unread = ArraySpec((2, None), "float32"), ArraySpec((None,), "int64")
    assert xops.infer("dynamic_stitch", [[4, 1]], [data]).shape == (5, None)
    known = ArraySpec((None, 3), "float32")
    assert xops.infer("ParallelDynamicStitch", [[4, 1], unread], [data, known]).shape == (None, 3)
    assert xops.infer("dynamic_stitch", [unread], [known], size=2**50).shape == (2**50, 3)
    assert [spec.shape for spec in xops.infer("dynamic_partition", data, [1, 1], 2)] == [
        (0, None),
        (2, None),
    ]
    with pytest.raises(DomainError, match=r"indices\[1\]\[0\] is -1"):
        xops.infer("dynamic_stitch", [unread, [-1, 0]], [data, data])
    with pytest.raises(DomainError, match=r"partitions\[1\] is 2"):
        xops.infer("dynamic_partition", data, [1, 2], 2)
