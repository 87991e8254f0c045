"""When work moves from NumPy's calls to a compiled kernel. The clock is the test's own."""

import threading
from collections import defaultdict

import cloudpickle
import pytest

from asv_benchmarks.benchmarks import startup
from tests.processes import run
from xops._backends import tuning
from xops._backends.cpu import tiered, tiering

SIZE = 10**5


class Process:
    """A process in which each call of the plain route takes `seconds`."""

    def __init__(self, monkeypatch, seconds=0.01):
        self.now, self.seconds = 0.0, seconds
        monkeypatch.setattr(tiering, "perf_counter", lambda: self.now)
        monkeypatch.setattr(tiering, "_ledger", defaultdict(tiering._Account))
        tiering._is_on_disk.cache_clear()

    def plain(self):
        self.now += self.seconds
        return "plain"

    def function(self, kernel="kernel", size=SIZE, **options):
        return tiered(kernel, size, self.plain, lambda: lambda: "compiled", **options)

    def seconds_until_compiled(self, call):
        start = self.now
        assert any(call() == "compiled" for _ in range(1000))
        return self.now - start


@pytest.fixture
def process(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with tuning.force(jit="auto"):
        yield Process(monkeypatch)
    tiering._is_on_disk.cache_clear()


def about(seconds):
    return pytest.approx(seconds, abs=0.025)


START, LOAD, COMPILE = tiering._START_SECONDS, tiering._LOAD_SECONDS, tiering._COMPILE_SECONDS


def test_a_loop_moves_when_it_has_spent_what_compiling_costs(process):
    kept_since_before = process.function()
    assert process.seconds_until_compiled(process.function()) == about(START + COMPILE)
    assert kept_since_before() == process.function(size=2 * SIZE)() == "compiled"


def test_calls_of_different_sizes_add_up(process):
    sizes = iter(range(SIZE, 2 * SIZE))
    seconds = process.seconds_until_compiled(lambda: process.function(size=next(sizes))())
    assert seconds == about(START + COMPILE)


def test_numba_is_paid_for_once_and_each_kernel_for_itself(process):
    process.seconds_until_compiled(process.function("first"))
    assert process.seconds_until_compiled(process.function("second")) == about(COMPILE)


def test_a_kernel_on_disk_pays_sooner(process, monkeypatch):
    for kernel in "first", "second":
        process.seconds_until_compiled(process.function(kernel))
    later = Process(monkeypatch)
    assert later.seconds_until_compiled(later.function("first")) == about(START + LOAD)
    assert later.seconds_until_compiled(later.function("second")) == about(LOAD)
    assert later.seconds_until_compiled(later.function("third")) == about(COMPILE)


def test_one_call_that_repays_the_move_or_would_fill_memory_moves_at_once(process):
    assert process.function("long", size=10**10, scratch_bytes=0)() == "compiled"
    assert process.function("wide", scratch_bytes=10**9)() == "compiled"
    assert process.function("tiled", size=10**8, scratch_bytes=0)() == "plain"


def test_small_calls_never_move(process):
    process.seconds_until_compiled(process.function())
    assert process.function(size=100)() == "plain"


def test_other_threads_do_not_wait_for_a_compile(process):
    def compile_():
        other = threading.Thread(target=lambda: routes.append(process.function()()))
        other.start()
        other.join(60)
        return lambda: "compiled"

    routes = []
    process.seconds_until_compiled(tiered("kernel", SIZE, process.plain, compile_))
    assert routes == ["plain"]


def test_a_pickled_function_follows_the_process_that_runs_it(process):
    sent = cloudpickle.dumps(tiered("kernel", SIZE, lambda: "plain", lambda: lambda: "compiled"))
    assert cloudpickle.loads(sent)() == "plain"
    process.seconds_until_compiled(process.function())
    assert cloudpickle.loads(sent)() == "compiled"


@pytest.mark.parametrize(
    ("mode", "routes"),
    [
        ("always", ["compiled", "compiled", "compiled"]),
        ("warm", ["plain", "compiled", "compiled"]),
        ("never", ["plain", "plain", "plain"]),
    ],
)
def test_a_forced_mode(process, mode, routes):
    with tuning.force(jit=mode):
        assert [process.function(size=size)() for size in (1, SIZE, 10**10)] == routes


@pytest.mark.parametrize(("mode", "loads"), [("always", True), ("never", False), ("", False)])
def test_xops_jit_decides_whether_a_first_call_loads_numba(mode, loads):
    code = """
        import xops
        assert xops.median(x[0, :101]) == np.median(x[0, :101])
        print("numba" in sys.modules)
    """
    assert run(code, XOPS_JIT=mode) == str(loads)


def test_a_short_script_never_loads_numba():
    script = startup.DATA.format(size=10**5) + startup.WITH_XOPS
    assert run(script + "print('numba' in sys.modules)", XOPS_JIT="auto") == "False"


def test_a_bad_xops_jit_is_refused():
    code = """
        import xops
        try:
            xops.median(x)
        except xops.DomainError as error:
            print(error)
    """
    assert "XOPS_JIT is 'yes'; it must be 'auto', 'always' or 'never'" in run(code, XOPS_JIT="yes")
