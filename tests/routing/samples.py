"""Calls of stitch and partition for the contract suite."""

import numpy as np

from tests.contract.samples import Bad, Good
from xops import DomainError, DTypeError, ShapeError


def i32(values):
    return np.array(values, "int32")


def f32(values):
    return np.array(values, "float32")


def stitch(title, indices, data, **options):
    return "dynamic_stitch", title, {"indices": indices, "data": data, **options}


def partition(title, data, partitions, count):
    arguments = {"data": data, "partitions": partitions, "num_partitions": count}
    return "dynamic_partition", title, arguments


PAIR, NONE = f32([1, 2]), i32([])

GOOD = [
    Good(*stitch("interleaved", [i32([0, 2]), i32([3, 1])], [PAIR, -PAIR]), f32([1, -2, 2, -1])),
    Good(
        *stitch(
            "ranks differ",
            [i32(4), i32([[3, 0], [1, 2]])],
            [PAIR, f32([[[3, 4], [5, 6]], [[7, 8], [9, 10]]])],
        ),
        f32([[5, 6], [7, 8], [9, 10], [3, 4], [1, 2]]),
    ),
    Good(
        *stitch(
            "last wins", [i32([[1, 0], [0, 2]]), i32([2, 2])], [i32([[1, 2], [3, 4]]), i32([5, 6])]
        ),
        i32([3, 1, 6]),
    ),
    Good(*stitch("gaps", [i32([3, 1])], [PAIR]), f32([0, 2, 0, 1])),
    Good(
        *stitch("size and fill", [i32([2, 0])], [PAIR], size=4, fill_value=np.nan),
        f32([2, np.nan, 1, np.nan]),
    ),
    Good(*stitch("no index", [NONE], [np.ones((0, 3), "float32")]), np.ones((0, 3), "float32")),
    Good(*stitch("only fill", [NONE], [NONE], size=2, fill_value=-1), i32([-1, -1])),
    Good(*stitch("empty lists", [i32([1]), []], [i32([7]), []]), i32([0, 7])),
    Good(*stitch("empty rows", [i32([2])], [f32([[]])]), f32([[], [], []])),
    Good(
        *stitch("promoted", [np.uint8([0]), np.int16([1])], [np.int8([-1]), np.uint8([255])]),
        np.int16([-1, 255]),
    ),
    Good(
        *stitch("bool", [np.int8([0])], [np.array([False])], size=200, fill_value=True),
        np.arange(200) > 0,
    ),
    Good(
        *partition("scalars", f32([1, 2, 3, 4, 5]), i32([2, 0, 2, 2, 0]), 4),
        [f32([2, 5]), f32([]), f32([1, 3, 4]), f32([])],
    ),
    Good(
        *partition("rows", i32(range(8)).reshape(2, 2, 2), np.uint8([[1, 0], [1, 1]]), 2),
        [i32([[2, 3]]), i32([[0, 1], [4, 5], [6, 7]])],
    ),
    Good(*partition("one id", PAIR, i32(1), 2), [np.ones((0, 2), "float32"), f32([[1, 2]])]),
    Good(*partition("nothing", f32([]), NONE, 2), [f32([]), f32([])]),
]

BAD = [
    Bad(
        *stitch("negative", [i32([0, 1]), i32([[0, 1], [-2, 3]])], [PAIR, f32([PAIR, PAIR])]),
        DomainError,
        r"indices\[1\]\[1, 0\] is -2; indices must be 0 or more",
        in_values=True,
    ),
    Bad(
        *stitch("past size", [i32([0, 3])], [PAIR], size=3),
        DomainError,
        r"indices\[0\]\[1\] is 3; indices must be less than size, which is 3",
        in_values=True,
    ),
    Bad(
        *stitch("larger than memory", [np.int64([0, 2**50])], [PAIR]),
        DomainError,
        rf"indices\[0\]\[1\] is {2**50}; .*memory",
        in_values=True,
    ),
    Bad(*stitch("bare array", i32([0, 1]), [PAIR]), DTypeError, "must be a list of arrays"),
    Bad(*stitch("float indices", [PAIR], [PAIR]), DTypeError, r"indices\[0\] has dtype float32"),
    Bad(*stitch("unpaired", [i32([0, 1])], [PAIR, PAIR]), ShapeError, "length 1 and data 2"),
    Bad(*stitch("no pair", [], []), ShapeError, "at least one"),
    Bad(*stitch("too few rows", [i32([0, 1, 2])], [PAIR]), ShapeError, r"data\[0\] has shape"),
    Bad(*stitch("rows differ", [i32([0, 1]), i32(2)], [PAIR, PAIR]), ShapeError, "one shape"),
    Bad(*stitch("mixed", [i32(0), i32(1)], [i32(1), f32(1)]), DTypeError, "int32 and .* float32"),
    Bad(*stitch("negative size", [NONE], [NONE], size=-1), DomainError, "size is -1"),
    Bad(*stitch("NaN in integers", [NONE], [NONE], fill_value=np.nan), DomainError, "fill_value"),
    Bad(
        *partition("id too large", f32([PAIR, PAIR]), i32([[0, 1], [1, 2]]), 2),
        DomainError,
        r"partitions\[1, 1\] is 2; partitions must be less than num_partitions, which is 2",
        in_values=True,
    ),
    Bad(
        *partition("negative id", PAIR, i32([0, -1]), 2),
        DomainError,
        r"partitions\[1\] is -1; partitions must be 0 or more",
        in_values=True,
    ),
    Bad(*partition("float ids", PAIR, PAIR, 3), DTypeError, "partitions has dtype float32"),
    Bad(*partition("too many ids", PAIR, i32([0, 0, 0]), 1), ShapeError, "must start with"),
    Bad(*partition("no output", PAIR, i32([0, 0]), 0), DomainError, "num_partitions is 0"),
    Bad(*partition("absurd count", PAIR, i32([0, 0]), 10**12), DomainError, "memory"),
]
