"""Run the contenders of each benchmark in turn, in one process, and print their ratios.

python -m asv_benchmarks.race [pattern] [--save results.json]
"""

import argparse
import json
import pkgutil
import re
import sys
import time
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from statistics import median

import cpuinfo

import xops
from asv_benchmarks import benchmarks
from asv_benchmarks.benchmarks._race import _Race

LIBRARIES = "numpy numba scipy numbagg bottleneck fastpercentile torch jax dask cupy".split()  # noqa: SIM905


def races():
    """Every race, by the name that asv gives it."""
    for found in pkgutil.iter_modules(benchmarks.__path__):
        try:
            module = import_module(f"{benchmarks.__name__}.{found.name}")
        except ModuleNotFoundError as error:
            print(f"{found.name}: skipped, as {error.name} is not installed")
            continue
        for name, kind in vars(module).items():
            if isinstance(kind, type) and issubclass(kind, _Race) and not name.startswith("_"):
                yield f"{found.name}.{name}", kind


def seconds(call, least=0.02):
    """The median time of `call`, repeated for at least `least` seconds."""
    times, end = [], time.perf_counter() + least
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def run(kind, case, rounds):
    """The median time of each contender that can do `case`, and the peers that got it wrong."""
    ready = {}
    for name in kind.contenders:
        race = kind()
        try:
            race.setup(case, name)
        except NotImplementedError:
            continue
        ready[name] = race
    if "xops" not in ready:
        return {}, []
    ours = ready["xops"]
    peers = [name for name in ready if name not in ("xops", "floor")]
    wrong = [name for name in peers if not ours.agree(ours.result, ready[name].result)]
    for race in ready.values():
        del race.result
    measure = getattr(kind, "seconds", seconds)
    times = {name: [measure(race.call)] for name, race in ready.items()}
    best_peer = min((times[name][0] for name in peers if name not in wrong), default=float("inf"))
    for _ in range(rounds - 1):
        for name, race in ready.items():
            if name not in peers or times[name][0] < 2 * best_peer:  # the rest cannot win
                times[name].append(measure(race.call))
    return {name: median(found) for name, found in times.items()}, wrong


def fastest_peer(times, wrong):
    """The name of the fastest peer whose result was right, or None."""
    return min(times.keys() - {"xops", "floor", *wrong}, key=times.get, default=None)


def on_gpu(row):
    return row["race"].startswith("gpu.")


def machine(rows):
    """The hardware, and the versions of the libraries that the races loaded."""
    found = {"cpu": f"{cpuinfo.get_cpu_info()['brand_raw']}, {xops.get_num_threads()} threads"}
    if any(map(on_gpu, rows)):
        found["gpu"] = sys.modules["cupy"].cuda.runtime.getDeviceProperties(0)["name"].decode()
    packages = packages_distributions()
    loaded = [name for name in LIBRARIES if name in sys.modules]
    return found | {"versions": {name: version(packages[name][0]) for name in loaded}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="matches 'module.Class case'")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--save", type=Path)
    options = parser.parse_args()
    rows = []
    for name, kind in races():
        for case in kind.cases:
            if not re.search(options.pattern, f"{name} {case}"):
                continue
            times, wrong = run(kind, case, options.rounds)
            if not times:
                continue
            rows.append({"race": name, "case": case, "seconds": times, "wrong": wrong})
            peer = fastest_peer(times, wrong)
            ratio = f"{times[peer] / times['xops']:.2f}x {peer}" if peer else "no peer"
            shown = (f"{who}{'(wrong)' * (who in wrong)} {t * 1e3:.4g}" for who, t in times.items())
            print(f"{name} {case}: {ratio}; ms: {', '.join(shown)}", flush=True)
    if options.save:
        options.save.write_text(json.dumps({"machine": machine(rows), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
