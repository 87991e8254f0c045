"""The thread pool, as calls meet it: from many threads, after a fork, and under Ctrl-C."""

import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import pytest

import xops
from tests.processes import run
from xops._backends import tuning
from xops._backends.cpu import float_mode, memory
from xops._backends.cpu import threads as cpu_threads
from xops._backends.cpu.threads import parallel_map, single_threaded
from xops._backends.tiling import split_shape

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
affinity = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
COUNT = "import xops; print(xops.get_num_threads())"


@affinity
@pytest.mark.parametrize("asked", ["", "1", "1,4", "0", "many", "4096"])
def test_the_default_follows_omp_num_threads(asked):
    expected = 1 if asked.startswith("1") else len(os.sched_getaffinity(0))
    assert run(COUNT, OMP_NUM_THREADS=asked) == str(expected)


@affinity
def test_the_default_follows_affinity():
    pinned = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run(pinned + COUNT, OMP_NUM_THREADS="") == "1"


@pytest.mark.parametrize("limit", ["max", "1000000"])
def test_memory_follows_a_containers_limit(limit, tmp_path, monkeypatch):
    path = tmp_path / "memory.max"
    path.write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "absent", path])
    expected = psutil.virtual_memory().total if limit == "max" else int(limit)
    assert memory.machine_memory.__wrapped__() == expected


@affinity
def test_the_default_follows_a_cpu_quota():
    code = """
        import builtins, io

        quota, exists, open_file = "/sys/fs/cgroup/cpu.max", os.path.exists, open
        os.path.exists = lambda path: path == quota or exists(path)
        builtins.open = lambda path, *args, **kwargs: (
            io.StringIO("100000 100000") if path == quota else open_file(path, *args, **kwargs)
        )
        import xops
        print(xops.get_num_threads())
    """
    assert run(code, OMP_NUM_THREADS="") == "1"


def test_threads_that_start_under_flush_to_zero_keep_subnormals(torch, monkeypatch):
    monkeypatch.setattr(cpu_threads, "_pool", cpu_threads._Pool())
    monkeypatch.setattr(cpu_threads, "_count", 3)
    tiny, together = np.float32(1e-40), threading.Barrier(3, timeout=60)

    def keeps_subnormals(_):
        together.wait()
        return bool(tiny * 2 > 0)

    assert torch.set_flush_denormal(True)
    try:
        assert sorted(parallel_map(keeps_subnormals, range(3))) == [False, True, True]
        assert float_mode.call_in_default(parallel_map, keeps_subnormals, range(3)) == [True] * 3
        assert not float_mode.is_default()
    finally:
        torch.set_flush_denormal(False)
    assert parallel_map(keeps_subnormals, range(3)) == [True] * 3


@pytest.mark.parametrize("jit", ["always", "never"])
def test_a_caller_that_flushes_to_zero_gets_exact_results(jit, threads, torch, rng):
    x = (rng.integers(1, 10**5, (31, 40_000)) * 2.0**-149).astype("float32")
    expected = np.median(x, axis=0)
    assert torch.set_flush_denormal(True)
    try:
        with tuning.force(jit=jit):
            results = [xops.median(x, axis=0) for _ in range(2)]
        assert not float_mode.is_default()
    finally:
        torch.set_flush_denormal(False)
    np.testing.assert_array_equal(results, [expected, expected])


def test_a_jax_callback_gets_exact_results(jax, rng):
    x = (rng.integers(1, 10**5, (31, 1000)) * 2.0**-149).astype("float32")
    expected = np.median(x, axis=0)
    in_callback = partial(jax.pure_callback, lambda x: xops.median(np.asarray(x), axis=0), expected)
    np.testing.assert_array_equal(jax.jit(in_callback)(x), expected)


@pytest.mark.parametrize("n", [0, -1, 1.5, "2", None])
def test_a_bad_count_is_refused(n, threads):
    with pytest.raises(xops.DomainError, match="set_num_threads"):
        xops.set_num_threads(n)
    assert xops.get_num_threads() == threads


def test_as_many_threads_work_as_were_set(threads):
    together = threading.Barrier(threads, timeout=60)

    def meet(_):
        together.wait()
        return threading.get_ident()

    assert len(set(parallel_map(meet, range(4 * threads)))) == threads


def test_work_stays_put_when_alone_or_nested(threads):
    def stays(_):
        return set(parallel_map(lambda _: threading.get_ident(), range(50))) == {
            threading.get_ident()
        }

    assert all(parallel_map(stays, range(8)))
    with single_threaded():
        assert stays(None)


def test_the_earliest_error_is_raised(threads):
    def work(piece):
        if piece >= 5:
            raise ValueError(piece)

    with pytest.raises(ValueError, match=r"^5$"):
        parallel_map(work, range(100))
    assert parallel_map(abs, range(-3, 0)) == [3, 2, 1]


def test_calls_from_many_threads(threads, rng):
    x = rng.standard_normal((101, 101, 101), np.float32)
    expected = {axis: np.median(x, axis) for axis in (None, 0, 2, (0, 1))}
    axes = list(expected) * 12
    with ThreadPoolExecutor(8) as pool:
        for axis, result in zip(axes, pool.map(xops.median, [x] * len(axes), axes), strict=True):
            assert np.array_equal(result, expected[axis])


FORK = """
import signal, threading, warnings
import xops

def fork_and_call():
    with warnings.catch_warnings(action="ignore"):  # Python's, on forking with threads
        child = os.fork()
    if child == 0:
        signal.alarm(120)
        right = (xops.median(x, axis=1) == medians).all()
        os._exit(0 if right and threading.active_count() == 3 else 1)
    assert os.waitpid(child, 0)[1] == 0

xops.set_num_threads(3)
"""


@posix
def test_a_forked_child_has_its_own_pool():
    run(FORK + "xops.median(x, axis=1); fork_and_call(); xops.median(x, axis=1)", XOPS_JIT="always")


@posix
def test_a_fork_while_another_thread_compiles():
    run(
        FORK
        + """
import time
import xops._backends.cpu.jit
from numba.core.compiler_lock import global_compiler_lock

def compile_slowly():
    with global_compiler_lock:
        begun.set()
        time.sleep(0.2)

begun = threading.Event()
threading.Thread(target=compile_slowly).start()
begun.wait()
fork_and_call()
""",
        XOPS_JIT="always",
    )


def test_a_call_while_python_exits():
    call = "print((xops.median(x, axis=1) == medians).all())"
    assert run(f"import atexit, xops; atexit.register(lambda: {call})", XOPS_JIT="always") == "True"


@posix
def test_ctrl_c_stops_a_long_call():
    # Each call has 2**33 values to read, in one lane, in four, or in many.
    code = """
        import signal, threading
        import xops
        from xops._backends.cpu import threads

        xops.set_num_threads(3)
        begin, pieces = threads._Job.__init__, []

        def count_pieces(job, work, waiting):
            def interrupt_once(piece):
                pieces.append(token := object())
                if len(pieces) > 50 and pieces[50] is token:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                return work(piece)

            begin(job, interrupt_once, waiting)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threads._Job.__init__ = count_pieces
        for shape in (1, 2**19), (4, 2**17), (2**13, 2**6):
            pieces.clear()
            try:
                xops.median(np.broadcast_to(x[0, : 2**14], (*shape, 2**14)), axis=(1, 2))
            except KeyboardInterrupt:
                assert len(pieces) < 1000
            else:
                raise AssertionError("not interrupted")
        assert (xops.median(x, axis=1) == medians).all()
    """
    run(code, XOPS_JIT="always")


@posix
def test_ctrl_c_while_a_kernel_loads():
    run("""
        import signal, threading
        import xops
        from xops._backends.cpu import jit
        from numba.core.compiler_lock import global_compiler_lock as lock

        def interrupt_once():
            del lock.acquire
            lock.acquire()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        add_one = jit.kernel(lambda n: n + 1)
        lock.acquire = interrupt_once
        try:
            add_one(1)
            threading.Event().wait(60)
        except KeyboardInterrupt:
            other = threading.Thread(target=add_one, args=[1.0], daemon=True)
            other.start()
            other.join(60)
        assert not other.is_alive()
    """)


def test_boxes_cover_an_array_in_row_major_order(rng):
    for _ in range(200):
        shape, size = tuple(rng.integers(1, 6, rng.integers(4)).tolist()), int(rng.integers(1, 40))
        x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        pieces = [x[box].ravel() for box in split_shape(shape, size)]
        assert max(piece.size for piece in pieces) <= size
        np.testing.assert_array_equal(np.concatenate(pieces), x.ravel())


def test_a_worker_that_is_late_keeps_no_array_alive(monkeypatch):
    pool = cpu_threads._Pool()
    pool.size = 8  # threads that never come
    monkeypatch.setattr(cpu_threads, "_pool", pool)
    monkeypatch.setattr(cpu_threads, "_count", 2)
    source = np.arange(4)
    results = parallel_map(source.take, [[0], [1]])
    watched = [weakref.ref(array) for array in (source, *results)]
    del source, results
    assert not pool.calls.empty()
    assert [reference() for reference in watched] == [None] * 3
