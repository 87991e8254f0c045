"""Whole programs, each in a new process: imports, first calls and compilation included."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec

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
DATA_LOADER = """
import numpy as np, torch, {library} as library
rng = np.random.default_rng(0)
images = rng.integers(2**12, size=(8, {size}), dtype="uint16").astype("{dtype}")
class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 200
    def __getitem__(self, index):
        image = images[index % len(images)] + index
        return {call}
loader = torch.utils.data.DataLoader(Images(), 4, num_workers=2, multiprocessing_context="fork")
results = [torch.cat(list(loader)).numpy()]
"""
CLUSTER = """
import numpy as np, dask.array as da, distributed, {library} as library
x = da.random.default_rng(0).random((100, {size}), np.float32, chunks=(100, {size} // 8))
options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50)
options["scheduler_kwargs"] = {{"dashboard": False}}
with distributed.Client(n_workers=2, threads_per_worker=1, **options):
    results = [{call}.compute()]
"""
LOOP = """
import numpy as np, {library} as library
x = np.random.default_rng(0).random({size}, "float32")
for _ in range({count}):
    results = [{call}]
"""
IMPORT = """
from time import perf_counter
{before}
start = perf_counter()
import {library}
results = [perf_counter() - start]
import numpy as np
"""
PRINT_SAMPLES = "print([np.ravel(r)[:: np.size(r) // 50 + 1].tolist() for r in results])"


def _run(script, **environment):
    """Run a script in a new process, and return a sample of each of its results."""
    command = [sys.executable, "-c", script + PRINT_SAMPLES]
    environment |= {"PYTHONDONTWRITEBYTECODE": ""}  # installed packages have their bytecode
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def _with_xops(script, cache, mode="auto"):
    """Return a function that runs `script` with a cache of kernels that is "empty" or "filled"."""

    def from_empty_cache():
        with tempfile.TemporaryDirectory() as folder:
            return _run(script, XOPS_JIT=mode, NUMBA_CACHE_DIR=folder)

    if os.environ.get("XOPS_BENCH_TINY"):  # compiling takes as long for any size
        mode = "never"
    elif cache == "filled":
        _run(script, XOPS_JIT="always")
    return partial(_run, script, XOPS_JIT=mode) if cache == "filled" else from_empty_cache


class _Program(_Race):
    patience = 4
    long_call = 3
    needs = "numpy"

    def setup(self, case, contender):
        if not find_spec(self.needs):
            raise NotImplementedError
        super().setup(case, contender)

    def is_right(self, result, expected, strictly):
        """Compare at the peer's tolerance, since the printed samples have lost their dtype."""
        return super().is_right(result, expected, strictly=False)


class Import(_Race):
    """What xops adds to NumPy's import, beside that import itself."""

    cases = {"import xops, after NumPy": tuple}
    contenders = {
        "xops": lambda: partial(_run, IMPORT.format(before="import numpy", library="xops")),
        "import numpy": lambda: partial(_run, IMPORT.format(before="", library="numpy")),
    }

    @staticmethod
    def seconds(call):
        return call()[0][0]

    def wrong(self, results):
        return []


def timeraw_import():
    return "import xops", "import numpy"


def _nine_calls(size, cache, mode):
    return DATA.format(size=scaled(float(size))), cache, mode


class NineCalls(_Program):
    """From the start of Python to its end. The floor imports NumPy and makes the arrays."""

    cases = {
        f"{size} elements, cache {cache}, XOPS_JIT={mode}": partial(_nine_calls, size, cache, mode)
        for size, mode in [("1e5", "auto"), ("4e6", "auto"), ("1e5", "always")]
        for cache in ("empty", "filled")
    }
    contenders = {
        "xops": lambda data, cache, mode: _with_xops(data + WITH_XOPS, cache, mode),
        "NumPy and SciPy": lambda data, *_: partial(_run, data + WITH_PEERS),
        "floor": lambda data, *_: partial(_run, data + "results = []\n"),
    }


def _script(template, call, size, cache, **blanks):
    """Return a function that fills in a template's library, and the state of the cache."""
    return partial(template.format, call=call, size=scaled(size), **blanks), cache


def _xops(script, cache, mode="auto"):
    return _with_xops(script(library="xops"), cache, mode)


class DataLoader(_Program):
    """Percentiles of 200 images of 512 x 512, in the first epoch of two workers."""

    needs = "torch"
    cases = {
        f"{dtype}, cache {cache}": partial(
            _script, DATA_LOADER, "library.percentile(image, [2, 98])", 512**2, cache, dtype=dtype
        )
        for dtype, cache in [("float32", "empty"), ("float32", "filled"), ("uint16", "empty")]
    }
    contenders = {
        "xops": _xops,
        "NumPy": lambda script, _: partial(_run, script(library="numpy")),
    }


class Cluster(_Program):
    """A quantile along axis 0 of 80 MB, on two new Dask workers."""

    needs = "distributed"
    cases = {
        f"cache {cache}": partial(_script, CLUSTER, "library.quantile(x, 0.9, 0)", 2e5, cache)
        for cache in ("empty", "filled")
    }
    contenders = {
        "xops": _xops,
        "Dask": lambda script, _: partial(_run, script(library="dask.array")),
    }


class Loop(_Program):
    """Medians of 1e6 float32. The peers are xops's own fixed modes, so 0.5x is the aim."""

    cases = {
        f"{count} medians, cache {cache}": partial(
            _script, LOOP, "library.median(x)", 1e6, cache, count=scaled(count)
        )
        # A little past the move to a kernel is where the default fares worst.
        for cache, counts in [("empty", (100, 2000, 10_000)), ("filled", (600, 2000))]
        for count in counts
    }
    contenders = {
        "xops": _xops,
        "XOPS_JIT=never": partial(_xops, mode="never"),
        "XOPS_JIT=always": partial(_xops, mode="always"),
    }

    def truth(self, results, script, cache):
        return _run(script(library="numpy", count=1))
