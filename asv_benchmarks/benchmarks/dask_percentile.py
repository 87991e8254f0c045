"""Percentiles on Dask's threads: of 2 GB of float32 in Zarr in chunks of 32 MB, or in memory."""

import atexit
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache, lru_cache, partial
from typing import ClassVar

import cloudpickle
import dask
import dask.array as da
import numpy as np
import zarr

import xops

from ._race import _Race, scaled

SHAPE = scaled(512), scaled(1000), scaled(1000)
CHUNKS = 8, *SHAPE[1:]
ALL = 0, 1, 2
PRINT_STATUS = """
import pickle, sys, xops
x, call = pickle.load(sys.stdin.buffer)
call(xops, x).compute()
print(open("/proc/self/status").read())
"""


@cache
def _folder(name):
    path = tempfile.mkdtemp(prefix=f"xops-{name}-")
    atexit.register(shutil.rmtree, path)
    return path


def _create(name, dtype):
    return zarr.create_array(_folder(name), shape=SHAPE, chunks=CHUNKS, dtype=dtype, overwrite=True)


@lru_cache(maxsize=1)
def _stored(dtype, nan_share):
    """Noise whose mean drifts along axis 0."""
    array, rng = _create("source", dtype), np.random.default_rng(0)
    for start in range(0, SHAPE[0], CHUNKS[0]):
        block = 1000 * (rng.standard_normal(CHUNKS, "float32") + 10 + 10 * start / SHAPE[0])
        if nan_share:
            block[rng.random(CHUNKS, "float32") < nan_share] = np.nan
        array[start : start + CHUNKS[0]] = block.astype(dtype)
    return da.from_zarr(array)


def _case(function, q, axis, dtype="float32", limit=None):
    """The source, and the call as a function of a library and of the source."""

    def call(library, x):
        with dask.config.set({"xops.memory-limit": limit}):
            return getattr(library, function)(x, q, axis=axis)

    return _stored(dtype, 0.1 if function == "nanquantile" else 0), call


CASES = {
    "all axes, median": partial(_case, "quantile", 0.5, ALL),
    "all axes, five q": partial(_case, "quantile", [0.01, 0.25, 0.5, 0.75, 0.99], ALL),
    "all axes, 101 q": partial(_case, "quantile", np.linspace(0, 1, 101), ALL),
    "axis 0, q = 0.95": partial(_case, "quantile", 0.95, 0),
    "axis 0, median, limit 256 MB": partial(_case, "quantile", 0.5, 0, limit="256 MB"),
    "axis 0, NaN skipped": partial(_case, "nanquantile", 0.5, 0),
    "all axes, median, uint16": partial(_case, "quantile", 0.5, ALL, "uint16"),
}


class Time(_Race):
    cases = CASES
    contenders: ClassVar = {
        "xops": lambda x, call: lambda: call(xops, x).compute(),
        "dask": lambda x, call: lambda: call(da, x).compute(),
        "floor": lambda x, call: x.max().compute,
    }
    patience = long_call = 4

    @classmethod
    def facts(cls, case):
        """Return the peak memory of a new process that makes the call, where Linux tells it."""
        if sys.platform != "linux":
            return {}
        command = [sys.executable, "-c", PRINT_STATUS]
        status = subprocess.check_output(command, input=cloudpickle.dumps(cls.cases[case]()))
        return {"peak_bytes": 1024 * int(re.search(rb"VmHWM:\s*(\d+)", status)[1])}


def _in_memory(shape, blocks, q, axis):
    shape = tuple(map(scaled, shape))
    values = np.random.default_rng(0).standard_normal(shape, "float32")
    chunks = tuple(-(-size // count) for size, count in zip(shape, blocks, strict=True))
    return da.from_array(values, chunks, name=False), q, axis


def _xarray(x, q, axis):
    import xarray

    labeled = xarray.DataArray(x)
    dims = [labeled.dims[one] for one in axis]
    return lambda: labeled.quantile(q, dims, skipna=False).data.compute()


class InMemory(_Race):
    """From the call to the result, where the number of tasks counts as much as the data."""

    cases = {
        f"{shape} in {blocks} blocks, axis {axis}, {np.size(q)} q": partial(
            _in_memory, shape, blocks, q, axis
        )
        for shape, blocks, q, axis in [
            ((100, 100), (1, 1), 0.5, (0,)),
            ((10**5,), (1000,), 0.5, (0,)),
            ((1000, 1000), (1000, 1), 0.9, (1,)),
            ((1000, 1000), (30, 30), [0.1, 0.5, 0.9], (0,)),
            ((200, 200, 200), (10, 1, 10), 0.5, (1,)),
            ((2 * 10**7,), (20,), [0.1, 0.5, 0.9], (0,)),
            ((1000, 20_000), (100, 1), 0.99, (0,)),
        ]
    }
    contenders = {
        "xops": lambda *arguments: lambda: xops.quantile(*arguments).compute(),
        "dask": lambda *arguments: lambda: da.quantile(*arguments).compute(),
        "xarray": _xarray,
        "floor": lambda x, q, axis: x.max().compute,
    }


class Footprint:
    params, param_names, timeout = [list(CASES)], ("case",), 600

    def setup(self, case):
        self.x, self.call = CASES[case]()

    def peakmem_call(self, case):
        self.call(xops, self.x).compute()

    def track_reads(self, case):
        reads = Counter()

        def noted(block, block_id):
            reads[block_id] += 1
            return block

        self.call(xops, self.x.map_blocks(noted, meta=self.x._meta)).compute()
        return max(reads.values())

    def track_tasks(self, case):
        return len(self.call(xops, self.x).dask)

    track_reads.unit, track_tasks.unit = "reads", "tasks"


class Normalize:
    """`(x - low) / (high - low)` with lazy percentiles, stored in the same graph."""

    timeout = 600

    def setup(self):
        self.x, self.target = _stored("float32", 0), _create("target", "float32")

    def time_store(self):
        low, high = xops.percentile(self.x, [0.1, 99.9])
        da.store((self.x - low) / (high - low), self.target, lock=False)

    def peakmem_store(self):
        self.time_store()


class BuildGraph:
    """The call alone, on 10,000 blocks."""

    calls: ClassVar = {"all axes": (0.5, None), "tail": (0.999, 0), "transposed": (0.5, 0)}
    params, param_names = [list(calls)], ("plan",)

    def setup(self, plan):
        shape = CHUNKS[0] * scaled(10_000), *SHAPE[1:]
        self.x = da.random.default_rng(0).random(shape, "float32", chunks=CHUNKS)

    def time_call(self, plan):
        xops.quantile(self.x, *self.calls[plan])
