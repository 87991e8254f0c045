"""Turn the saved results of races on one machine into the tables and chart of docs/benchmarks.md.

python -m asv_benchmarks.report results.json [more.json ...]
"""

import argparse
import json
import math
from operator import itemgetter
from pathlib import Path

from asv_benchmarks.race import (
    fastest_peer,
    grouped,
    held_to_account,
    mean_ratio,
    ratio,
    section_of,
)

DOCS = Path(__file__).parents[1] / "docs"
WORST = 15


def duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g}\N{NO-BREAK SPACE}{unit}"


def times_faster(found):
    """A ratio to two digits, in bold if it is a loss."""
    shown = f"{float(f'{found:.2g}'):g}x" if found else ""
    return f"**{shown}**" if found and found < 1 else shown


def table(rows):
    yield from ("| Case | xops | Fastest peer | Ratio | Floor |", "|---|--:|--:|--:|--:|")
    for row in rows:
        times = row["seconds"]
        peer = fastest_peer(times, row["wrong"])
        cells = [
            row["case"],
            duration(times["xops"]),
            f"{peer} {duration(times[peer])}" if peer else "none is right" * bool(row["wrong"]),
            times_faster(ratio(row)),
            duration(times.get("floor")),
        ]
        yield f"| {' | '.join(cells)} |"


def by_race(rows):
    return grouped(rows, itemgetter("race"))


def setting(machine, hardware):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine[hardware]}; {versions}.\n"


def section(machine, rows, kind):
    ratios = [found for found in map(ratio, rows) if found]
    yield setting(machine, kind)
    yield (
        f"Over the {len(ratios)} cases that have a peer, the geometric mean of the ratios is "
        f"{mean_ratio(rows):.1f}x. xops loses {sum(r < 1 for r in ratios)}, shown in bold.\n"
    )
    yield f"![The ratio of every case, by benchmark](ratios-{kind}.svg)"
    for race, group in by_race(rows).items():
        yield f"\n### {race}\n"
        yield from table(group)


def means(rows, heading, key, order=list):
    """A table of geometric means, with a line for each `key` and a column for each interface."""
    interfaces = list(grouped(rows, itemgetter("interface")))
    yield f"| {' | '.join([heading, *interfaces, 'all'])} |"
    yield "|---|" + "--:|" * (len(interfaces) + 1)
    for name, group in [*order(grouped(rows, key).items()), ("all", rows)]:
        columns = [[row for row in group if row["interface"] == one] for one in interfaces]
        cells = [times_faster(mean_ratio(column)) for column in [*columns, group]]
        yield f"| {' | '.join([name, *cells])} |"


def decade(row):
    return f"from 1e{int(math.log10(row['size']))}"


def grid_section(machine, rows):
    big = held_to_account(rows)
    seeds = ", ".join(map(str, grouped(rows, itemgetter("seed"))))
    yield setting(machine, "cpu")
    yield (
        f"Seed {seeds}: {len(rows)} cases, with a geometric mean of {mean_ratio(rows):.1f}x. "
        f"Over the {len(big)} from 1e4 elements up it is {mean_ratio(big):.1f}x, "
        f"and xops loses {sum(ratio(row) < 1 for row in big)} of those."
    )
    yield "\n### Geometric means by op\n"
    yield from means(rows, "Op", itemgetter("op"))
    yield "\n### Geometric means by size\n"
    yield from means(rows, "Elements", decade, sorted)
    yield "\n### The worst cases from 1e4 elements up\n"
    yield from table(big[:WORST])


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
    for kind, own in grouped(rows, section_of).items():
        if kind == "grid":
            if wrong := [row["case"] for row in own if "xops" in row["wrong"]]:
                raise ValueError(f"xops gave a wrong result for {wrong}")
            tables = "\n".join(grid_section(machine, own))
        else:
            draw(own, docs / f"ratios-{kind}.svg")
            tables = "\n".join(section(machine, own, kind))
        before, start, rest = text.partition(f"<!-- {kind} -->\n")
        text = f"{before}{start}{tables}\n\n{rest[rest.index(f'<!-- /{kind} -->') :]}"
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    write([json.loads(path.read_text()) for path in parser.parse_args().results])
