"""Run the contenders of each benchmark in turn, in one process, and print their ratios.

python -m asv_benchmarks.race [pattern] [--rank] [--save NAME]
"""

import argparse
import ctypes
import json
import math
import os
import pkgutil
import re
import sys
import warnings
from importlib import import_module
from importlib.metadata import packages_distributions, version
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean, median

import cpuinfo
from llvmlite import binding as llvm

import xops
from asv_benchmarks import benchmarks
from asv_benchmarks.benchmarks._race import _Race

LIBRARIES = "numpy numba scipy numbagg bottleneck fastpercentile torch jax dask xarray cupy".split()  # noqa: SIM905
INSTRUCTION_SETS = {"+avx512f": "AVX-512", "+avx2": "AVX2", "+sve": "SVE", "+neon": "NEON"}
RESULTS = Path(__file__).with_name("results")
"""The raw results that the tables of docs/benchmarks.md are made from. They are committed."""
BIG = 10**4
"""From this many elements up, a call's fixed cost is no excuse."""
FLUKE = 0.02
"""Seconds that a call may lose to another library's spinning threads. It gets a second start."""
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_the_heap():
    """Put glibc's allocator in the best state that it reaches by itself, for all contenders.

    Otherwise it may hand freed memory back after each call, and whose results must then fault
    their pages in again depends on what ran before. That slowed JAX by up to ten times.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**30)


def modules():
    """The names of the benchmarks' modules, as asv gives them."""
    found = pkgutil.walk_packages(benchmarks.__path__, f"{benchmarks.__name__}.")
    names = (one.name.removeprefix(f"{benchmarks.__name__}.") for one in found if not one.ispkg)
    return [name for name in names if not name.rpartition(".")[2].startswith("_")]


def races():
    """Every race, by the name that asv gives it."""
    for found in modules():
        try:
            module = import_module(f"{benchmarks.__name__}.{found}")
        except ModuleNotFoundError as error:
            print(f"{found}: skipped, as {error.name} is not installed")
            continue
        for name, kind in list(vars(module).items()):  # a warning adds to it
            if isinstance(kind, type) and issubclass(kind, _Race) and not name.startswith("_"):
                yield f"{found}.{name}", kind


def run(kind, case, rounds):
    """The median time of each contender that can do `case`, and those that got it wrong."""
    ready = {}
    for name in kind.entrants(case):
        race = kind()
        try:
            race.setup(case, name)
        except NotImplementedError:
            continue
        ready[name] = race
    if "xops" not in ready:
        return {}, []
    wrong = ready["xops"].wrong({name: ready[name].result for name in ready if name != "floor"})
    for race in ready.values():
        del race.result
    times = {name: [kind.seconds(race.call)] for name, race in ready.items()}
    for name in ready:
        if times[name][0] < FLUKE:
            times[name] = [min(*times[name], kind.seconds(ready[name].call))]
    first = {name: found[0] for name, found in times.items()}
    limit = 2 * first.get(fastest_peer(first, wrong), math.inf)  # a slower peer cannot win
    close = [name for name in ready if name not in wrong and first[name] < limit]
    running = [name for name in ready if name in ("xops", "floor", *close)]
    for _ in range(rounds - 1):
        for name in running:
            if sum(times[name]) < kind.patience:
                times[name].append(kind.seconds(ready[name].call))
    return {name: median(found) for name, found in times.items()}, wrong


def fastest_peer(times, wrong):
    """The name of the fastest peer whose result was right, or None."""
    return min(times.keys() - {"xops", "floor", *wrong}, key=times.get, default=None)


def ratio(row):
    """The fastest right peer's time over that of xops; None with no such peer."""
    peer = fastest_peer(row["seconds"], row["wrong"])
    return peer and row["seconds"][peer] / row["seconds"]["xops"]


def mean_ratio(rows):
    """The geometric mean over the rows that have a ratio; None with no such row."""
    ratios = [*filter(None, map(ratio, rows))]
    return geometric_mean(ratios) if ratios else None


def held_to_account(rows):
    """The rows that xops should never lose, the worst first."""
    return sorted((one for one in rows if ratio(one) and one.get("size", BIG) >= BIG), key=ratio)


def grouped(rows, key):
    groups = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def section_of(row):
    """Where in the docs a row belongs: "cpu", "gpu", "grid" or "startup"."""
    module = row["race"].partition(".")[0]
    return module if module in ("gpu", "grid", "startup") else "cpu"


def line(row):
    times, wrong = row["seconds"], row["wrong"]
    outcome = f"{ratio(row):.2f}x {fastest_peer(times, wrong)}" if ratio(row) else "no peer"
    shown = (f"{who}{'(wrong)' * (who in wrong)} {t * 1e3:.4g}" for who, t in times.items())
    return f"{row['race']} {row['case']}: {outcome}; ms: {', '.join(shown)}"


def ranking(rows, worst):
    """Lines on the worst rows, and on the whole."""

    def summary(name, rows):
        big = held_to_account(rows)
        means = [f"{mean:.2f}x" if (mean := mean_ratio(some)) else "-" for some in (rows, big)]
        lost = sum(ratio(row) < 1 for row in big)
        return f"{name:18}{len(rows):6}{means[0]:>9}{len(big):10}{means[1]:>9}{lost:10}"

    yield "\nThe worst, from 1e4 elements up:"
    yield from map(line, held_to_account(rows)[:worst])
    if unranked := [row for row in rows if not ratio(row) or "xops" in row["wrong"]]:
        yield "\nWith no peer that is right, or with xops wrong:"
        yield from map(line, unranked)
    yield f"\n{'':18}{'rows':>6}{'mean':>9}{'from 1e4':>10}{'mean':>9}{'under 1x':>10}"
    for fact in "op", "interface":
        for name, group in grouped((one for one in rows if fact in one), itemgetter(fact)).items():
            yield summary(name, group)
    yield summary("all", rows)


def instruction_set():
    """Return the name of the widest vector instructions that xops's kernels are compiled for."""
    host = "" if "NUMBA_CPU_NAME" in os.environ else llvm.get_host_cpu_features().flatten()
    features = os.environ.get("NUMBA_CPU_FEATURES", host).split(",")
    return next((name for key, name in INSTRUCTION_SETS.items() if key in features), "baseline")


def machine(rows):
    """The hardware, and the versions of the libraries that the races loaded."""
    found = {"cpu": f"{cpuinfo.get_cpu_info()['brand_raw']}, {xops.get_num_threads()} threads"}
    found["instructions"] = instruction_set()
    if any(section_of(row) == "gpu" or row.get("interface") == "cupy" for row in rows):
        found["gpu"] = sys.modules["cupy"].cuda.runtime.getDeviceProperties(0)["name"].decode()
    packages = packages_distributions()
    loaded = [name for name in LIBRARIES if name in sys.modules]
    return found | {"versions": {name: version(packages[name][0]) for name in loaded}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="matches 'module.Class case'")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--save", metavar="NAME", help="write results/NAME.json")
    parser.add_argument(
        "--rank", type=int, nargs="?", const=15, metavar="N", help="end with the N worst, and means"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # the peers', on NaN and empty lanes
    keep_the_heap()
    rows = []
    for name, kind in races():
        for case in kind.cases:
            if not re.search(options.pattern, f"{name} {case}"):
                continue
            times, wrong = run(kind, case, options.rounds)
            if not times:
                continue
            row = {"race": name, "case": case, "seconds": times, "wrong": wrong}
            rows.append(row | kind.facts(case))
            print(line(row), flush=True)
    if options.rank:
        print("\n".join(ranking(rows, options.rank)))
    if options.save:
        saved = json.dumps({"machine": machine(rows), "rows": rows}, indent=1)
        (RESULTS / f"{options.save}.json").write_text(saved + "\n")
    if any("xops" in row["wrong"] for row in rows):
        sys.exit("xops gave a wrong result")


if __name__ == "__main__":
    main()
