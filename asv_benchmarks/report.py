"""Turn the saved results of races on one machine into the tables and chart of docs/benchmarks.md.

python -m asv_benchmarks.report results.json [more.json ...]
"""

import argparse
import json
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

from asv_benchmarks.race import fastest_peer, on_gpu

DOCS = Path(__file__).parents[1] / "docs"


def ratio(row):
    """The fastest right peer's time over that of xops; None with no such peer."""
    peer = fastest_peer(row["seconds"], row["wrong"])
    return peer and row["seconds"][peer] / row["seconds"]["xops"]


def duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g}\N{NO-BREAK SPACE}{unit}"


def table(rows):
    yield from ("| Case | xops | Fastest peer | Ratio | Floor |", "|---|--:|--:|--:|--:|")
    for row in rows:
        times, found = row["seconds"], ratio(row)
        peer = fastest_peer(times, row["wrong"])
        shown = f"{float(f'{found:.2g}'):g}x" if found else ""
        cells = [
            row["case"],
            duration(times["xops"]),
            f"{peer} {duration(times[peer])}" if peer else "none is right" * bool(row["wrong"]),
            f"**{shown}**" if found and found < 1 else shown,
            duration(times.get("floor")),
        ]
        yield f"| {' | '.join(cells)} |"


def by_race(rows):
    return {race: list(group) for race, group in groupby(rows, lambda row: row["race"])}


def section(machine, rows, kind):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    ratios = [found for found in map(ratio, rows) if found]
    yield f"{machine[kind]}; {versions}.\n"
    yield (
        f"Over the {len(ratios)} cases that have a peer, the geometric mean of the ratios is "
        f"{geometric_mean(ratios):.1f}x. xops loses {sum(r < 1 for r in ratios)}, shown in bold.\n"
    )
    yield f"![The ratio of every case, by benchmark](ratios-{kind}.svg)"
    for race, group in by_race(rows).items():
        yield f"\n### {race}\n"
        yield from table(group)


def draw(rows, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    races = {race: [*filter(None, map(ratio, group))] for race, group in by_race(rows).items()}
    figure = Figure(figsize=(8, 1 + 0.28 * len(races)), layout="constrained")
    axes = figure.subplots()
    for level, ratios in enumerate(races.values()):
        colours = ["#c0392b" if found < 1 else "#1f6fb2" for found in ratios]
        axes.scatter(ratios, [level] * len(ratios), s=28, c=colours, alpha=0.7, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times faster than the fastest peer; a dot for each case")
    axes.set(yticks=range(len(races)), yticklabels=list(races), ylim=(len(races) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "xops"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def write(runs, docs=DOCS):
    """Rewrite the page's sections that the runs have cases for. A case's last run counts."""
    versions = {name: v for run in runs for name, v in run["machine"]["versions"].items()}
    machine = runs[-1]["machine"] | {"versions": versions}
    latest = {(row["race"], row["case"]): row for run in runs for row in run["rows"]}
    rows = sorted(latest.values(), key=lambda row: row["race"])
    page = docs / "benchmarks.md"
    text = page.read_text("utf-8")
    for kind in "cpu", "gpu":
        if own := [row for row in rows if on_gpu(row) == (kind == "gpu")]:
            draw(own, docs / f"ratios-{kind}.svg")
            before, start, rest = text.partition(f"<!-- {kind} -->\n")
            tables = "\n".join(section(machine, own, kind))
            text = f"{before}{start}{tables}\n\n{rest[rest.index(f'<!-- /{kind} -->') :]}"
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    write([json.loads(path.read_text()) for path in parser.parse_args().results])
