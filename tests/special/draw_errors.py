"""Draw the measured error of xops and SciPy over (n, x), in float64.

python -m tests.special.draw_errors docs/polygamma-error.png
"""

import sys

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import special

import xops
from tests.special.truth import bound, error

ORDERS = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 31, 32, 48, 64, 100, 140, 170, 171, 250, 500, 1000]
LIBRARIES = {"xops": xops.polygamma, "SciPy": special.polygamma}


def shares(function, orders, x):
    """For each order and each row of `x`, the largest error as a share of the bound."""
    n = np.reshape(orders, (-1, 1, 1))
    share = np.vectorize(lambda n, x, y: error(n, np.float64(x), np.float64(y)) / bound(n, x))
    with np.errstate(all="ignore"):
        return share(n, x, function(n, x)).max(axis=-1)


def draw(path, orders=ORDERS, cells=42, samples=6):
    edges = np.linspace(-2, 5, cells + 1)
    size = 10 ** np.random.default_rng(0).uniform(edges[:-1], edges[1:], (samples, cells)).T
    colors = colormaps["viridis"].with_extremes(over="crimson", bad="0.92")
    figure = Figure(figsize=(9, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey=True)
    for row, (name, function) in zip(panels, LIBRARIES.items(), strict=True):
        for panel, sign in zip(row, (-1, 1), strict=True):
            result = shares(function, orders, sign * size)
            shown = np.where(result == 0, np.nan, np.clip(result, 1e-3, 2))
            rows = np.arange(len(orders) + 1) - 0.5
            mesh = panel.pcolormesh(10**edges, rows, shown, cmap=colors, norm=LogNorm(1e-3, 1))
            side = "x < 0" if sign < 0 else "x > 0"
            panel.set(xscale="log", xlim=(10 ** edges[[0, -1]])[::sign], title=f"{name}, {side}")
            print(f"{name}, {side}: at most {result.max():.3g} of the bound")
        row[0].set_yticks(range(0, len(orders), 2), orders[::2])
        row[0].set_ylabel("n")
    panels[1, 0].set_xlabel("-x")
    panels[1, 1].set_xlabel("x")
    figure.colorbar(mesh, ax=panels, extend="max", label="error as a share of the bound")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(sys.argv[1])
