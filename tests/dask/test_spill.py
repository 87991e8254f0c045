"""Scratch files on one machine: when there are any, and that none is left."""

import errno
import io
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback

import xops
from xops._backends.cpu.memory import machine_memory
from xops._backends.dask.settings import memory_limit

ORDER = np.random.default_rng(0).permutation(4000)


def unshuffled(order=ORDER):
    """`arange(4000)`, by way of an exchange."""
    lazy = da.from_array(order, 500)
    return xops.dynamic_stitch([lazy], [lazy], size=4000)


@pytest.fixture
def files(monkeypatch):
    """The nameless files that get opened."""
    opened, real = [], tempfile.TemporaryFile

    def spy(**options):
        opened.append(real(**options))
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", spy)
    return opened


def assert_gone(files, scratch):
    assert files
    assert all(file.closed for file in files)
    assert not any(scratch.iterdir())


@pytest.mark.parametrize(("given", "limit"), [("256 MB", 256e6), ("1GiB", 2**30), (1e3, 1000)])
def test_the_limit_is_a_size(given, limit):
    assert memory_limit() == machine_memory() // 4
    with dask.config.set({"xops.memory-limit": given}):
        assert memory_limit() == limit


@pytest.mark.parametrize("given", ["plenty", -1, [1], float("nan")])
def test_other_limits_are_refused(given):
    with (
        dask.config.set({"xops.memory-limit": given}),
        pytest.raises(xops.DomainError, match=r"dynamic_stitch: .*xops.memory-limit"),
    ):
        unshuffled()


def test_within_the_limit_nothing_is_written(files):
    lazy = da.from_array(ORDER, 50)
    out = xops.dynamic_stitch([lazy], [lazy], size=4000)
    np.testing.assert_array_equal(out.compute(), np.arange(4000))
    assert not files


def test_a_finished_run_leaves_nothing(files, scratch):
    np.testing.assert_array_equal(unshuffled().compute(scheduler="sync"), np.arange(4000))
    assert_gone(files, scratch)


def test_a_failed_run_leaves_nothing_though_its_traceback_lives(files, scratch):
    def fail(block):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as caught:
        unshuffled().map_blocks(fail, meta=ORDER[:0]).compute()
    assert_gone(files, scratch)
    assert caught.tb


def test_an_interrupted_run_leaves_nothing(files, scratch):
    def interrupt(*_):
        if files:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught, Callback(posttask=interrupt):
        unshuffled().compute(scheduler="sync")
    assert_gone(files, scratch)
    assert caught.tb


def test_one_graph_may_run_again_and_several_times_at_once(scratch):
    out = unshuffled()
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: out.compute(), range(6)):
            np.testing.assert_array_equal(found, np.arange(4000))


def test_the_multiprocessing_scheduler_spills_even_within_the_limit(scratch):
    """It would copy whatever is kept in memory to every receiver."""
    folders = set()
    ample = dask.config.set({"xops.memory-limit": "1 GB"})
    with ample, Callback(posttask=lambda *_: folders.update(scratch.glob("*/*"))):
        found = unshuffled().compute(scheduler="processes", num_workers=2)
    np.testing.assert_array_equal(found, np.arange(4000))
    assert folders
    assert not any(scratch.iterdir())


class FullDisk(io.BytesIO):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_is_named(scratch, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: io.BufferedRandom(FullDisk()))
    with pytest.raises(OSError, match=r"dynamic_stitch: .*No space.*temporary-directory") as caught:
        unshuffled().compute()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, xops.XopsError)
    assert (copy.errno, str(copy)) == (errno.ENOSPC, str(caught.value))
    assert str(scratch) in str(copy)


def test_the_directory_may_be_set_at_the_call_or_for_the_run(scratch):
    with dask.config.set({"temporary-directory": str(scratch / "call")}):
        out = unshuffled()
    for name in "run", None:
        with dask.config.set({"temporary-directory": name and str(scratch / name)}):
            out.compute()
        assert (scratch / (name or "call")).is_dir()
