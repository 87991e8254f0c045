"""Every benchmark runs, on tiny data, and a race's results become the page of figures."""

import itertools
import pkgutil
import subprocess
import sys
import textwrap
from importlib import import_module

import pytest

pytest.importorskip("cpuinfo")
from asv_benchmarks import benchmarks, race, report

PREFIXES = ("time_", "timeraw_", "peakmem_", "track_")


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    monkeypatch.setenv("XOPS_BENCH_TINY", "1")


def run_once(kind, params):
    """Whether the benchmarks of a class ran for these parameters, or declined them."""
    benchmark = kind()
    try:
        getattr(benchmark, "setup", lambda *_: None)(*params)
    except NotImplementedError:
        return False
    for name in dir(kind):
        if name.startswith(PREFIXES):
            found = getattr(benchmark, name)(*params)
            if name.startswith("timeraw_"):
                code, setup = found
                subprocess.run(
                    [sys.executable, "-c", textwrap.dedent(setup) + "\n" + code], check=True
                )
    getattr(benchmark, "teardown", lambda *_: None)(*params)
    return True


@pytest.mark.filterwarnings("ignore")  # those of the peers
@pytest.mark.parametrize(
    "module", [one.name for one in pkgutil.iter_modules(benchmarks.__path__) if one.name[0] != "_"]
)
def test_every_benchmark_runs(module):
    if module == "gpu":
        pytest.importorskip("cupy")
    found = vars(import_module(f"{benchmarks.__name__}.{module}"))
    kinds = [kind for name, kind in found.items() if isinstance(kind, type) and name[0] != "_"]
    kinds = [kind for kind in kinds if any(name.startswith(PREFIXES) for name in dir(kind))]
    assert kinds
    for kind in kinds:
        params = getattr(kind, "params", ())
        axes = params if all(isinstance(axis, list | tuple) for axis in params) else [params]
        # Peers compile for long, so they run the first case alone.
        chosen = [one for one in itertools.product(*axes) if wanted(kind, axes, one)]
        ran = [run_once(kind, one) for one in chosen]
        assert any(ran), kind


def wanted(kind, axes, params):
    named = dict(zip(getattr(kind, "param_names", ()), params, strict=True))
    return named.get("contender", "xops") == "xops" or params[0] == axes[0][0]


def test_the_report_shows_losses_and_passes_over_wrong_peers(tmp_path):
    page = tmp_path / "benchmarks.md"
    page.write_text("<!-- cpu -->\nstale\n<!-- /cpu -->\n<!-- gpu -->\nkept\n<!-- /gpu -->\n")
    seconds = {"xops": 0.004, "sloppy": 1e-5, "numpy": 0.002, "slow": 1.0, "floor": 1e-4}
    row = {"race": "a.B", "case": "small", "seconds": seconds, "wrong": ["sloppy"]}
    machine = race.machine([row]) | {"gpu": "one that no case ran on"}
    report.write([{"machine": machine, "rows": [row]}], tmp_path)
    text = page.read_text("utf-8").replace("\N{NO-BREAK SPACE}", " ")
    assert "| small | 4 ms | numpy 2 ms | **0.5x** | 100 µs |" in text
    assert "stale" not in text
    assert "kept" in text
    assert (tmp_path / "ratios-cpu.svg").stat().st_size > 0
