"""Turn the races saved in asv_benchmarks/results into the tables and charts of docs/benchmarks.md.

python -m asv_benchmarks.report
"""

import json
import math
from operator import itemgetter
from pathlib import Path

from asv_benchmarks.race import (
    RESULTS,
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


def table(rows, target):
    yield f"| Case | xops on {target} | Fastest peer | Ratio | Floor |"
    yield "|---|--:|--:|--:|--:|"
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
    instructions = f", {machine['instructions']}" if hardware == "cpu" else ""
    return f"{machine[hardware]}{instructions}; {versions}.\n"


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
        yield from table(group, machine["gpu" if kind == "gpu" else "instructions"])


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
    yield from table(big[:WORST], machine["instructions"])


def draw(rows, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    races = {race: [*filter(None, map(ratio, group))] for race, group in by_race(rows).items()}
    figure = Figure(figsize=(8, 1 + 0.28 * len(races)), layout="constrained")
    axes = figure.subplots()
    for level, ratios in enumerate(races.values()):
        colors = ["#c0392b" if found < 1 else "#1f6fb2" for found in ratios]
        axes.scatter(ratios, [level] * len(ratios), s=28, c=colors, alpha=0.7, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times faster than the fastest peer; a dot for each case")
    axes.set(yticks=range(len(races)), yticklabels=list(races), ylim=(len(races) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(color="0.9")
    axes.set_axisbelow(True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "xops"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def sections(runs):
    """Yield the name, machine and rows of each section of the page. A case's last run counts."""
    by_section = grouped(
        ((run["machine"], row) for run in runs for row in run["rows"]),
        lambda pair: section_of(pair[1]),
    )
    for kind, pairs in by_section.items():
        machines = [machine for machine, _ in pairs]
        if len({(machine["cpu"], machine["instructions"]) for machine in machines}) > 1:
            raise ValueError(f"the results for the section {kind!r} come from several machines")
        versions = {name: v for machine in machines for name, v in machine["versions"].items()}
        latest = {(row["race"], row["case"]): row for _, row in pairs}
        if wrong := [row["case"] for row in latest.values() if "xops" in row["wrong"]]:
            raise ValueError(f"xops gave a wrong result for {wrong}")
        rows = sorted(latest.values(), key=itemgetter("race"))
        yield kind, machines[-1] | {"versions": versions}, rows


def write(runs, docs=DOCS):
    """Rewrite the sections of the page that the runs have cases for."""
    page = docs / "benchmarks.md"
    text = page.read_text("utf-8")
    for kind, machine, rows in sections(runs):
        if kind == "grid":
            lines = grid_section(machine, rows)
        elif kind == "startup":
            lines = [setting(machine, "cpu"), *table(rows, machine["instructions"])]
        else:
            draw(rows, docs / f"ratios-{kind}.svg")
            lines = section(machine, rows, kind)
        before, start, rest = text.partition(f"<!-- {kind} -->\n")
        after = rest[rest.index(f"<!-- /{kind} -->") :]
        text = before + start + "\n".join(lines) + "\n\n" + after
    page.write_text(text, "utf-8")


def saved_runs():
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]


if __name__ == "__main__":
    write(saved_runs())
