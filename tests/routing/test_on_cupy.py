"""The CUDA routing kernels against the portable primitives."""

import numpy as np
import pytest

import xops
from xops._backends.device import HOST
from xops._primitives.scatter.checks import Limit
from xops._primitives.scatter.portable import scatter_rows, split_rows

ROWS = [((), "float32"), ((3,), "uint8"), ((2, 4), "float16"), ((5,), "complex128"), ((0,), "f4")]


def numbered(shape, dtype, start=0):
    return (start + np.arange(np.prod(shape, dtype=int)) % 2000).reshape(shape).astype(dtype)


@pytest.mark.parametrize(("row", "dtype"), ROWS)
@pytest.mark.parametrize("shapes", [[(3000,)], [(0,), (40, 30), (), (0,), (900,), (0,)], [(0,)]])
def test_scatter_with_repeats_and_gaps(gpu, rng, row, dtype, shapes):
    indices = [rng.integers(0, 1500, shape) for shape in shapes]
    data = [numbered((*shape, *row), dtype, 7 * m) for m, shape in enumerate(shapes)]
    options = np.dtype(dtype), 1600, 9
    result = scatter_rows(gpu.ctx, [*map(gpu.put, indices)], [*map(gpu.put, data)], *options)
    expected = scatter_rows.portable(HOST, indices, data, *options)
    np.testing.assert_array_equal(gpu.get(result), expected, strict=True)


def test_stitch_of_views_and_mixed_dtypes(gpu, rng):
    def stitched(put):
        indices = [put(np.arange(200, dtype="uint8"))[::-2], put(np.arange(50, dtype="int16"))]
        flat = put(numbered((201,), "float64"))
        data = [put(numbered((4, 100), "float32")).T, flat[1:].reshape(50, 4)]
        return xops.dynamic_stitch(indices, data, fill_value=-1)

    expected = np.full((200, 4), -1, "float64")
    expected[::-2] = numbered((4, 100), "float32").T
    expected[:50] = np.arange(1, 201).reshape(50, 4)
    np.testing.assert_array_equal(gpu.get(stitched(gpu.put)), expected, strict=True)


@pytest.mark.parametrize(("narrow", "wide"), [("f4", "f8"), ("f4", "c16"), ("c8", "f8")])
def test_promotion_keeps_subnormals(gpu, narrow, wide):
    tiny = np.float32([1e-40, -2e-45, 3, 4e-39, 0, 1e-42]).view(narrow)[::-1]
    data = [tiny, tiny[:0], np.ones(1, wide)]
    indices = [np.arange(len(tiny)), np.arange(0), np.array([len(tiny)])]
    result = xops.dynamic_stitch(indices, [gpu.put(tiny[::-1])[::-1], *map(gpu.put, data[1:])])
    np.testing.assert_array_equal(gpu.get(result), np.concatenate(data), strict=True)


@pytest.mark.parametrize(("dtype", "bad"), [("i1", -128), ("u4", 2**32 - 1), ("u8", 2**63)])
def test_stitch_names_a_bad_index(gpu, dtype, bad):
    indices = [np.full(size, 5, dtype) for size in (2500, 0, 1100)]
    indices[2][-1] = bad
    data = [gpu.put(numbered(index.shape, "float32")) for index in indices]
    with pytest.raises(xops.DomainError, match=rf"indices\[2\]\[1099\] is {bad};"):
        xops.dynamic_stitch([*map(gpu.put, indices)], data, size=10)


@pytest.mark.parametrize(("row", "dtype"), ROWS)
@pytest.mark.parametrize(("shape", "count"), [((70, 71), 3), ((333,), 1024)])
def test_split_is_stable(gpu, rng, row, dtype, shape, count):
    ids, data = rng.integers(1, count, shape, "int32"), numbered((*shape, *row), dtype)
    result = split_rows(gpu.ctx, gpu.put(data), gpu.put(ids), Limit(count))
    for k, part in zip(range(count), result, strict=True):
        np.testing.assert_array_equal(gpu.get(part), data[ids == k], strict=True)


@pytest.mark.parametrize(("dtype", "bad"), [("i1", -1), ("i8", -1), ("i4", 3), ("i8", 2**32)])
def test_partition_names_a_bad_id(gpu, dtype, bad):
    ids = (np.arange(1000) % 3).astype(dtype)
    ids[777] = bad
    with pytest.raises(xops.DomainError, match=rf"partitions\[777\] is {bad};"):
        xops.dynamic_partition(gpu.put(numbered((1000,), "float32")), gpu.put(ids), 3)
