"""What a new process pays: the import, and a whole script of nine first calls."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

from ._race import _Race, scaled

DATA = """
import numpy as np
rng = np.random.default_rng(0)
x = rng.random({size}, "float32") + 1
counts = (x * 30_000).astype("uint16")
cube = np.where(x > 1.1, x, np.nan).reshape(20, -1)
order, ids = np.arange(x.size) * 7919 % x.size, counts % 4
"""
WITH_XOPS = """
import xops
results = [
    xops.median(x),
    xops.percentile(x, [5, 50, 95]),
    xops.percentile(counts, [2, 98]),
    xops.nanmedian(cube, axis=0),
    xops.check_numerics(x),
    xops.dynamic_stitch([order], [x]),
    xops.dynamic_partition(x, ids, 4)[3],
    xops.digamma(x),
    xops.polygamma(1, x),
]
"""
WITH_PEERS = """
from scipy import special
stitched = np.zeros(order.max() + 1, x.dtype)
stitched[order] = x
results = [
    np.median(x),
    np.percentile(x, [5, 50, 95]),
    np.percentile(counts, [2, 98]),
    np.nanmedian(cube, axis=0),
    x if np.isfinite(x).all() else None,
    stitched,
    [x[ids == k] for k in range(4)][3],
    special.digamma(x),
    special.polygamma(1, x),
]
"""
ONLY_DATA = "results = []\n"
PRINT_SAMPLES = "print([np.ravel(r)[:: np.size(r) // 50 + 1].tolist() for r in results])"


def timeraw_import():
    return "import xops", "import numpy"


def _run(calls, size, **environment):
    """Run a script in a new process, and return a sample of each of its results."""
    command = [sys.executable, "-c", DATA.format(size=size) + calls + PRINT_SAMPLES]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def _xops(size, is_filled, mode):
    def from_empty_cache():
        with tempfile.TemporaryDirectory() as folder:
            return _run(WITH_XOPS, size, XOPS_JIT=mode, NUMBA_CACHE_DIR=folder)

    if os.environ.get("XOPS_BENCH_TINY"):  # compiling takes as long for any size
        mode = "never"
    elif is_filled:
        _run(WITH_XOPS, size, XOPS_JIT="always")
    return partial(_run, WITH_XOPS, size, XOPS_JIT=mode) if is_filled else from_empty_cache


def _case(size, is_filled, mode):
    return lambda: (scaled(float(size)), is_filled, mode)


class NineCalls(_Race):
    """From the start of Python to its end. The floor imports NumPy and makes the arrays."""

    cases = {
        f"{size} elements, cache {cache}, XOPS_JIT={mode}": _case(size, cache == "filled", mode)
        for size, mode in [("1e5", "auto"), ("4e6", "auto"), ("1e5", "always")]
        for cache in ("empty", "filled")
    }
    contenders = {
        "xops": _xops,
        "NumPy and SciPy": lambda size, *_: partial(_run, WITH_PEERS, size),
        "floor": lambda size, *_: partial(_run, ONLY_DATA, size),
    }
    patience = 10

    def is_right(self, result, expected, strictly):
        """Compare at the peer's tolerance, since the printed samples have lost their dtype."""
        return super().is_right(result, expected, strictly=False)
