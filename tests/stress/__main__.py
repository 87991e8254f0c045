"""Check generated calls of every op against exact answers and against the portable code."""

import argparse
import os
import sys
import time
from collections import Counter

from tests.stress.draws import BANDS
from tests.stress.libraries import LIBRARIES
from tests.stress.series import FAMILIES, STEPS, Failure
from tests.stress.workers import outcomes

_MOST_FAILURES = 20


def _options():
    parser = argparse.ArgumentParser("python -m tests.stress", description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", choices=FAMILIES)
    parser.add_argument("--library", choices=LIBRARIES, help="for every case that it can hold")
    parser.add_argument("--least", type=int, choices=BANDS, default=0, help="elements in a case")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--replay", type=int, metavar="CASE", help="run its series alone")
    return parser.parse_args()


def _replay_command(options, number):
    narrowed = [
        f"--{name} {value}"
        for name in ("family", "least", "library")
        if (value := vars(options)[name])
    ]
    return " ".join(
        ["python -m tests.stress", f"--seed {options.seed} --replay {number}", *narrowed]
    )


def _summary(tally):
    for topic in "family", "size", "library", "also":
        counts = sorted((key, count) for (one, key), count in tally.items() if one == topic)
        prefix = "from " * (topic == "size")
        yield f"{topic}: " + "; ".join(f"{prefix}{key}: {count:,}" for key, count in counts)


def main():
    options, start = _options(), time.perf_counter()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    numbers = range(-(-options.cases // len(STEPS)))
    if options.replay is not None:
        numbers = [options.replay // len(STEPS)]
    tally, failures = Counter(), 0
    for outcome in outcomes(options, numbers):
        if not isinstance(outcome, Failure):
            tally.update(outcome)
            continue
        number, text = outcome.args
        print(f"FAILED: {_replay_command(options, number)}\n{text}", flush=True)
        if (failures := failures + 1) == _MOST_FAILURES:
            break
    passed = sum(count for (topic, _), count in tally.items() if topic == "family")
    print(*_summary(tally), sep="\n")
    print(f"{passed:,} cases passed and {failures} failed in {time.perf_counter() - start:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
