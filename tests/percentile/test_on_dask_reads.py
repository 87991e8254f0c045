"""What each strategy reads and holds, and how it meets faults."""

import os
from collections import Counter
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from dask.diagnostics import ProgressBar

import xops
from tests.dask.conftest import client, cluster  # noqa: F401
from tests.dask.watched import Watched
from tests.percentile.test_on_dask import force, strategy  # noqa: F401
from xops._backends import tuning

FIVE = [1, 25, 50, 75, 99]


@pytest.fixture
def all_is_large():
    with tuning.force(recompute="always", task_bytes="0"):
        yield


def steps_of(result):
    names = (dask.utils.key_split(key) for key in result.dask)
    return Counter(name.removeprefix("percentile-") for name in names if "percentile-" in name)


@pytest.mark.parametrize(
    ("dtype", "q", "axis", "reads"),
    [
        ("uint8", FIVE, None, 1),
        ("int16", np.arange(101), None, 1),
        ("float16", FIVE, (0, 1), 1),
        ("float32", FIVE, None, 2),
        ("float32", FIVE, (0, 1), 2),
        ("float32", np.arange(101), None, 3),
        ("float64", FIVE, None, 2),
        ("float32", 95, 0, 1),
        ("float32", [2, 98], 0, 1),
        ("float32", 50, (1, 2), 1),
    ],
)
def test_reads_and_blocks_held(all_is_large, dtype, q, axis, reads):
    stored = Watched(200, 12, 3)
    stored.values = stored.values.astype(dtype)
    stored.dtype = stored.values.dtype
    actual = xops.percentile(stored.lazy((4, 12, 3)), q, axis).compute(scheduler="sync")
    np.testing.assert_array_equal(actual, xops.percentile(stored.values, q, axis))
    assert stored.passes == reads
    assert stored.most_alive < 10


def test_stretching_by_lazy_percentiles_holds_little(all_is_large):
    stored = Watched(200, 12)
    x = stored.lazy((4, 12))
    low, high = xops.percentile(x, 0), xops.percentile(x, 100)
    assert ((x - low) / (high - low)).max().compute(scheduler="sync") == 1
    assert stored.passes == 4  # the two calls share their first
    assert stored.most_alive < 10


def test_a_percentile_under_another_is_found_once(all_is_large):
    stored = Watched(200, 12)
    x = stored.lazy((4, 12))
    assert xops.median(abs(x - xops.median(x))).compute(scheduler="sync") == 600
    assert stored.passes == 4
    assert stored.most_alive < 10


def test_a_transposition_leaves_other_uses_free(all_is_large, tmp_path):
    stored = Watched(200, 120)
    x = stored.lazy((4, 120))
    with dask.config.set({"xops.memory-limit": 0, "temporary-directory": str(tmp_path)}):
        with force("transpose"):
            anomaly = x - xops.median(x, 0)
        assert anomaly.max().compute(scheduler="sync") == 99.5 * 120
    assert stored.passes == 2
    assert stored.most_alive < 10


def test_reading_waits_for_the_folds_to_catch_up(all_is_large):
    stored = Watched(200, 40)
    with dask.config.set({"xops.memory-limit": 4 * 8 * 40 * 8}):
        result = xops.percentile(stored.lazy((4, 40)), 98, 0)
    np.testing.assert_array_equal(
        result.compute(num_workers=50), xops.percentile(stored.values, 98, 0)
    )
    assert steps_of(result).keys() == {"fold", "wait"}
    assert stored.most_alive <= 8


def test_one_channel_reads_only_its_own_blocks(all_is_large):
    stored = Watched(40, 3)
    assert xops.median(stored.lazy((4, 1)), 0)[1].compute() == 59.5
    assert (len(stored.reads), stored.passes) == (10, 2)


@pytest.mark.parametrize(("q", "axis"), [(50, None), (99, 0), (50, 1)])
def test_graphs_grow_linearly(q, axis):
    def tasks(blocks):
        with dask.config.set({"xops.memory-limit": "10 GB"}):
            x = da.ones((blocks * 400, 10**4), chunks=(400, -1))
            return len(xops.percentile(x, q, axis).dask)

    assert tasks(2000) < 5.1 * tasks(400)


@tuning.force(recompute="always", dask_select="sketch", task_bytes="400000")
def test_the_sketch_keeps_little(rng):
    x, sizes = np.sort(rng.normal(size=10**6)).round(1), []
    result = xops.percentile(da.from_array(x + (x > 0) * rng.random(x.size), 10**5), FIVE)

    def measure(key, actual, *_):
        if "combine" in key[0] and hasattr(actual, "lanes"):
            sizes.append(actual.lanes[0][1].keys.size)

    with dask.callbacks.Callback(posttask=measure):
        result.compute(scheduler="sync", optimize_graph=False)
    assert 0 < max(sizes) < x.size / 50


@pytest.mark.parametrize("changing", ["x", "where", "weights"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_source_that_changes_is_refused(all_is_large, changing, dtype):
    seen = Counter()

    def unsteady(block, block_id):
        seen[block_id] += 1
        block = block.copy()
        block[3] = block[3] if seen[block_id] == 1 or block_id != (2,) else 0
        return block

    arrays = {
        "x": da.arange(90, chunks=20, dtype=dtype),
        "where": da.ones(90, dtype=bool, chunks=20),
    }
    if changing == "weights":
        arrays["weights"] = da.ones(90, chunks=20)
    arrays[changing] = arrays[changing].map_blocks(unsteady, meta=arrays[changing]._meta)
    with pytest.raises(xops.DomainError, match=r"^percentile: .*persist\(\)"):
        xops.percentile(q=10, method="inverted_cdf", **arrays).compute()


def test_steps_have_readable_names_and_a_progress_bar(all_is_large, capsys):
    result = xops.percentile(da.ones(40, chunks=10, dtype="float32"), 50)
    steps = {"count": 4, "count-combine": 1, "count-aggregate": 1}
    assert steps_of(result) == steps | {f"re{step}": tasks for step, tasks in steps.items()}
    with ProgressBar():
        assert result.compute() == 1
    assert "100% Completed" in capsys.readouterr().out


def die_once(flag, block, block_id):
    if block_id[0] == 7 and not flag.exists():
        flag.touch()
        os._exit(1)
    return block


def test_on_a_cluster(client, strategy, rng):  # noqa: F811
    """Masked int16 with NumPy's default fill_value would hang if a block of it were sent."""
    x = np.ma.masked_less(rng.integers(-9, 99, (40, 6), "int16"), -5)
    chunked = da.from_array(x, (4, 6), asarray=False).persist()
    with dask.config.set({"xops.memory-limit": 0 if strategy == "transpose" else "1 GB"}):
        actual = xops.percentile(chunked, 90, 0, where=da.ones(6, dtype=bool)).compute()
        with pytest.raises(xops.DomainError, match=r"^percentile: weights holds -"):
            xops.percentile(chunked, 90, 0, method="inverted_cdf", weights=chunked).compute()
    assert np.ma.isMaskedArray(actual)
    np.testing.assert_array_equal(actual, xops.percentile(x, 90, 0))


@pytest.mark.parametrize("strategy", ["radix", "top-k"], indirect=True)
def test_a_worker_that_dies_does_not_show(client, tmp_path, strategy, rng):  # noqa: F811
    x, flag = rng.normal(size=(40, 6)).astype("float32"), tmp_path / "died"
    chunked = da.from_array(x, (4, 6)).map_blocks(partial(die_once, flag), meta=x[:0])
    np.testing.assert_array_equal(
        xops.percentile(chunked, 90, 0).compute(), xops.percentile(x, 90, 0)
    )
    assert flag.exists()
