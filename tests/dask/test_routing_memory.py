"""How much a stitch or partition on Dask holds, in the order that the scheduler picks."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest

from tests.dask.helpers import most_held, unknown
from xops import dynamic_partition, dynamic_stitch

pytestmark = pytest.mark.usefixtures("scratch")

ROWS = 1024
X, Y = (da.random.default_rng(seed).random((ROWS, 256), chunks=(32, 256)) for seed in (0, 1))
SHUFFLE = da.arange(ROWS, chunks=32) * 101 % ROWS


def round_trip(size):
    ids = (X[:, 0] * 2).astype(int)
    places, parts = (dynamic_partition(array, ids, 2) for array in (np.arange(ROWS), X))
    return dynamic_stitch(places, parts, size=size)


def shuffled(x):
    return dynamic_stitch([SHUFFLE], [x], size=ROWS)


CALLS = {
    "eager": lambda: dynamic_stitch([np.arange(ROWS) * 101 % ROWS], [X]),
    "no size": lambda: dynamic_stitch([SHUFFLE], [X]),
    "unknown sizes": lambda: dynamic_stitch([np.arange(ROWS)], [unknown(X)]),
    "round trip": lambda: round_trip(ROWS),
    "round trip, no size": lambda: round_trip(None),
    "columns": lambda: shuffled(X.rechunk((32, 128))),
    "twice": lambda: shuffled(shuffled(X)),
    "beside an array": lambda: shuffled(X) + Y,
    "beside a stitch": lambda: shuffled(X) + shuffled(Y),
    "beside its source": lambda: shuffled(X) + X,
    "less its mean": lambda: shuffled(X - X.mean()),
    "running sums": lambda: shuffled(X.cumsum(0)),
    "running sums, no size": lambda: dynamic_stitch([SHUFFLE], [X.cumsum(0)]),
    "mirrored": lambda: shuffled(X[::-1] + X),
    "ids cut across rows": lambda: dynamic_partition(X.T, (Y.T * 2).astype(int), 2)[0],
}


@pytest.mark.parametrize("call", CALLS)
def test_only_a_few_blocks_are_held(call, force):
    force(recompute="always")
    assert most_held(CALLS[call]()) < X.nbytes / 4


def test_overwritten_rows_do_not_pile_up():
    rows = da.arange(2**22, chunks=2**16)
    out = dynamic_stitch([rows % 2**16], [rows], size=2**22)[: 2**16]
    expected = np.arange(2**22 - 2**16, 2**22)
    np.testing.assert_array_equal(out.compute(), expected)
    tracemalloc.start()
    try:
        out.compute(scheduler="sync")
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("source", ["cut elsewhere", "coarser", "overlapping"])
def test_blocks_that_feed_several_runs_are_soon_released(source):
    rows = 4 * ROWS
    chunks = {"cut elsewhere": 48, "coarser": 96, "overlapping": 32}[source]
    x = da.random.default_rng(0).random((rows, 256), chunks=(chunks, 256))
    if source == "overlapping":
        x = x.map_overlap(np.negative, depth={0: 1}, boundary="none")
    indices = da.arange(rows, chunks=32) * 101 % rows
    assert most_held(dynamic_stitch([indices], [x], size=rows)) < x.nbytes / 6
