"""Every op on a real cluster, when things go wrong."""

import errno
import os
import re
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from dask.diagnostics import ProgressBar
from dask.utils import key_split

import xops
from tests.backends import BACKENDS
from tests.contract.samples import collect
from xops._backends.cpu import threads

VALUES = np.random.default_rng(0).gamma(2, size=(64, 80)).astype("float32")


def ids_of(x):
    return (x[:, 0] * 100).astype("int64") % 64


# The ops, and each strategy of the percentiles. They take NumPy arrays too.
CALLS = {
    "percentile": lambda x: xops.percentile(x, [5, 60]),
    "quantile": lambda x: xops.quantile(x, 0.99, axis=0),
    "median": lambda x: xops.median(x, axis=0),
    "nanpercentile": lambda x: xops.nanpercentile(x, 30, axis=1),
    "nanquantile": lambda x: xops.nanquantile(x, np.linspace(0, 1, 21)),
    "nanmedian": lambda x: xops.nanmedian(x),
    "rolling_quantile": lambda x: xops.rolling_quantile(x, [0.1, 0.5], 25, axis=0),
    "rolling_median": lambda x: xops.rolling_median(x, 3, axis=0),
    "median_filter": lambda x: xops.median_filter(x, 3, mode="wrap"),
    "top_k": lambda x: xops.top_k(x, 1, axis=0).indices,
    "rankdata": lambda x: xops.rankdata(x, axis=0),
    "ecdf": lambda x: xops.ecdf(x, x[:3], axis=0),
    "quantile_along_axis": lambda x: xops.quantile_along_axis(x, 0.3, axis=0),
    "dynamic_stitch": lambda x: xops.dynamic_stitch([ids_of(x)], [x]),
    "dynamic_partition": lambda x: xops.dynamic_partition(x, ids_of(x) % 2, 2)[1],
    "polygamma": lambda x: xops.polygamma(2, x),
    "digamma": lambda x: xops.digamma(x),
    "gammaln": lambda x: xops.gammaln(x),
    "betaln": lambda x: xops.betaln(abs(x), 2),
    "inverse_digamma": lambda x: xops.inverse_digamma(x),
    "check_numerics": lambda x: xops.check_numerics(x),
    "print_variable": lambda x: xops.print_variable(x),
}


@pytest.fixture(autouse=True)
def as_if_large(scratch, force):
    """Small arrays take the strategies of those that are larger than memory."""
    force(recompute="always")


def source():
    return da.from_array(VALUES, (8, 80))


def dying_once(x, marker):
    """`x`, but the first worker to compute one of its middle blocks ends without a word."""

    def die(block, block_id):
        if block_id == tuple(count // 2 for count in x_blocks) and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    x_blocks = x.numblocks
    return x.map_blocks(die, meta=x._meta)


def assert_exact(names, found):
    for name, result in zip(names, found, strict=True):
        bound = 1e-6 if "gamma" in name else 0
        np.testing.assert_allclose(result, CALLS[name](VALUES), rtol=bound, atol=bound, strict=True)


def scratch_files(client):
    folders = client.run(lambda dask_worker: dask_worker.local_directory).values()
    return [path for folder in folders for path in Path(folder).glob("shuffle-*/*")]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_op_is_covered():
    assert sorted(CALLS) == xops.list_ops()


def test_a_worker_dies_while_the_source_is_read(client, scratch):
    x = dying_once(source(), scratch / "died")
    assert_exact(CALLS, dask.compute(*(call(x) for call in CALLS.values())))
    assert (scratch / "died").exists()


def test_a_worker_dies_with_its_share_of_a_shuffle(client, scratch):
    out = dying_once(CALLS["dynamic_stitch"](source()), scratch / "died")
    assert_exact(["dynamic_stitch"], [out.compute()])
    assert (scratch / "died").exists()


@pytest.mark.parametrize("sample", [one for one in collect("BAD") if one.in_values], ids=str)
def test_errors_reach_the_client(client, sample):
    with pytest.raises(sample.error, match=rf"(?s)^{sample.op}: ") as caught:
        dask.compute(sample.function(**sample.with_arrays(BACKENDS["dask"].put)))
    assert re.search(sample.match, str(caught.value))


def test_errors_keep_their_attributes(client):
    x = source()
    x[41, 7] = x[42, 0] = np.inf
    with pytest.raises(xops.NumericsError) as caught:
        CALLS["median"](xops.check_numerics(x)).compute()
    error = caught.value
    assert (error.nan_count, error.posinf_count, error.index) == (0, 2, (41, 7))


@pytest.mark.parametrize("ending", ["finished", "failed", "cancelled"])
def test_no_scratch_file_outlives_a_run(client, scratch, ending):
    def wait(block):
        while not go.exists():
            time.sleep(0.02)
        if ending == "failed":
            raise ZeroDivisionError
        return block

    go = scratch / "go"
    future = client.compute(CALLS["median"](source()).map_blocks(wait, meta=VALUES[0, :0]))
    try:
        eventually(lambda: scratch_files(client))
        if ending == "cancelled":
            future.cancel()
    finally:
        go.touch()
    if ending != "cancelled":
        assert isinstance(future.exception(), ZeroDivisionError) == (ending == "failed")
    eventually(lambda: not scratch_files(client))


def test_a_full_disk_on_the_workers_is_named(client):
    from distributed.shuffle._disk import DiskShardsBuffer

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def swap():
        own = DiskShardsBuffer
        own._write_frames, own.spare = getattr(own, "spare", full), own._write_frames

    client.run(swap)
    try:
        with pytest.raises(OSError, match="disk space"):
            CALLS["dynamic_stitch"](source()).compute()
    finally:
        client.run(swap)
    eventually(lambda: not scratch_files(client))


def test_a_graph_for_local_scratch_files_is_refused(client):
    with dask.config.set(scheduler="threads"):
        out = CALLS["median"](source())
    with pytest.raises(xops.DomainError, match="create the Client before the call"):
        out.compute()


def test_within_the_limit_a_graph_runs_on_a_cluster_that_came_later(client):
    with dask.config.set({"scheduler": "threads", "xops.memory-limit": "1 MB"}):
        outs = [CALLS[name](source()) for name in ("median", "dynamic_stitch")]
    assert_exact(["median", "dynamic_stitch"], dask.compute(*outs))


def test_a_graph_for_a_cluster_is_refused_by_a_local_scheduler(client):
    for name in "median", "dynamic_stitch":
        with pytest.raises(xops.DomainError, match=rf"^{name}: .*scheduler='threads'"):
            CALLS[name](source()).compute(scheduler="threads")
    with dask.config.set(scheduler="threads"):
        assert_exact(["median"], [CALLS["median"](source()).compute()])


@pytest.mark.parametrize("way", ["client", "client.get", "as_current"])
def test_a_client_that_is_not_the_default_is_seen(cluster, way):
    from distributed import Client

    with Client(cluster, set_as_default=False) as client:
        with pytest.raises(xops.DomainError, match=r"dask.config.set\(scheduler=client\)"):
            CALLS["median"](source()).compute(scheduler=client.get)
        scheduler = {"client": client, "client.get": client.get}.get(way)
        with dask.config.set(scheduler=scheduler) if scheduler else client.as_current():
            result = CALLS["median"](source())
        assert_exact(["median"], [result.compute(scheduler=client.get)])


# print_variable has a new name for each call, since each must print.
@pytest.mark.parametrize("name", sorted(CALLS.keys() - {"print_variable"}))
@pytest.mark.parametrize("scheduler", ["threads", "dask.distributed"])
def test_task_names_are_repeatable_and_name_the_op(name, scheduler):
    with dask.config.set(scheduler=scheduler):
        first, again = (CALLS[name](source()) for _ in range(2))
    assert set(first.dask) == set(again.dask)
    assert key_split(first.name).startswith(name)
    assert all(re.fullmatch(r"[a-zA-Z_-]+(-p2p)?", key_split(key)) for key in first.dask)


def test_progress_bars_reach_the_end(capsys):
    with ProgressBar(dt=0.01):
        dask.compute(*(call(source()) for call in CALLS.values()))
    assert "100% Completed" in capsys.readouterr().out


@pytest.mark.parametrize("name", CALLS)
def test_tasks_start_no_threads(name, monkeypatch):
    monkeypatch.setattr(threads, "_count", 3)
    monkeypatch.setattr(threads._pool, "grow_to", lambda _: pytest.fail("a task took threads"))
    CALLS[name](da.from_array(np.tile(VALUES, (512, 1)), (2**14, 80))).compute(scheduler="sync")


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_masked_results_of_narrow_integers_reach_the_client(client, dtype):
    x = da.ma.masked_equal(da.arange(6, dtype=dtype, chunks=6).reshape(2, 3), 0)
    assert xops.percentile(x, 0, axis=1, method="lower").compute().tolist() == [1, 3]


MASKED_CALLS = {
    "joined": lambda x, y: xops.median(x),
    "transposed": lambda x, y: xops.median(x, 0),
    "with weights": lambda x, y: xops.quantile(x, 0.5, 1, method="inverted_cdf", weights=y),
    "polygamma": lambda x, y: xops.polygamma(y, x),
}


@pytest.mark.parametrize("call", MASKED_CALLS.values(), ids=MASKED_CALLS)
@pytest.mark.parametrize(("task_bytes", "meta_tells"), [("0", False), ("4000000", True)])
def test_masked_blocks_on_different_workers_meet(client, force, call, task_bytes, meta_tells):
    """`distributed` would hang on any of these blocks, since 999999 is their fill_value."""
    force(task_bytes=task_bytes)
    values = np.ma.masked_equal((VALUES[:16, :8] + 1).astype("int16"), 2)
    meta = values[:0] if meta_tells else values.data[:0]

    def persist(array, worker):
        lazy = da.from_array(array, (4, 8), asarray=False).map_blocks(np.ma.copy, meta=meta)
        return client.persist(lazy, workers=[worker])

    first, second = client.nthreads()
    x = da.concatenate([persist(values[:8], first), persist(values[8:], second)])
    with dask.config.set({"xops.memory-limit": "1 GB"}):
        result = call(x, persist(values.max() - values, second))
    actual = client.compute(result).result(timeout=30)
    expected = call(values, values.max() - values)
    np.testing.assert_allclose(*(np.ma.filled(a, -1) for a in (actual, expected)), rtol=1e-12)
