from contextlib import ExitStack

import dask
import pytest

from xops._backends import tuning


@pytest.fixture
def force():
    """`tuning.force`, for the rest of the test."""
    with ExitStack() as stack:
        yield lambda **choices: stack.enter_context(tuning.force(**choices))


@pytest.fixture(autouse=True)
def no_block_is_small(force):
    """Each has its own tasks, as those of large arrays do."""
    force(task_bytes="0")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two worker processes on loopback."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path_factory.mktemp("workers")),
        silence_logs=50,
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    """The default scheduler for the length of one test."""
    with cluster.get_client() as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture
def scratch(tmp_path):
    """A memory limit so low that everything goes through disk, and the folder that it goes to."""
    with dask.config.set({"xops.memory-limit": 0, "temporary-directory": str(tmp_path)}):
        yield tmp_path


@pytest.fixture(params=["one task", "few tasks", "memory", "scratch", "cluster"])
def carrier(request, force):
    """Each way that a shuffle can take."""
    shared = {"one task": 2**20, "few tasks": 200}.get(request.param, 0)
    force(task_bytes=str(shared))
    if request.param in ("scratch", "cluster"):
        request.getfixturevalue("scratch")
    if request.param == "cluster":
        request.getfixturevalue("client")
    return request.param
