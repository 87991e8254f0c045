"""Percentiles by group on Dask's threads, of 2 GB of float32 in Zarr in chunks of 32 MB."""

import atexit
import shutil
import tempfile
from functools import cache, partial
from typing import ClassVar

import dask
import dask.array as da
import numpy as np
import xarray as xr
import zarr
from xarray.groupers import TimeResampler

import xops

from ._race import _Race, scaled
from .groups import by_xclim, daily, thresholds

SHAPE = scaled(10950, 730), scaled(200, 2), scaled(230, 20)
CHUNKS = 174, *SHAPE[1:]
LIMIT = {"xops.memory-limit": "256 MB"}


@cache
def _cube():
    """Thirty years of days."""
    folder = tempfile.mkdtemp(prefix="xops-days-")
    atexit.register(shutil.rmtree, folder)
    array = zarr.create_array(folder, shape=SHAPE, chunks=CHUNKS, dtype="float32", overwrite=True)
    da.store(
        da.random.default_rng(0).standard_normal(SHAPE, chunks=CHUNKS, dtype="float32"),
        array,
        lock=False,
    )
    return daily(da.from_zarr(array))


def _zonal(cube, background):
    """Medians in 1,000 zones, of which the first has a share `background` of the map."""
    rng = np.random.default_rng(0)
    zones = rng.integers(scaled(1000), size=SHAPE[1:]) * (rng.random(SHAPE[1:]) >= background)
    return xops.median(cube, by=xr.DataArray(zones, dims=("y", "x")))


MONTHS, DAYS, RESAMPLED = "by month", "by day of year, window 5", "resampled to months"
CALLS = {
    MONTHS: lambda cube: thresholds(cube, None),
    DAYS: lambda cube: thresholds(cube, 5),
    RESAMPLED: lambda cube: xops.nanmedian(cube, "time", by={"time": TimeResampler("MS")}),
    "all axes by 1,000 zones": partial(_zonal, background=0),
    "all axes by 1,000 zones, one with 90%": partial(_zonal, background=0.9),
}


def _by_xops(case, cube):
    with dask.config.set(LIMIT):
        return CALLS[case](cube).compute()


def _by_flox(case, cube):
    import flox  # noqa: F401

    def by_month():
        whole = cube.chunk(time=-1, y="auto")
        return whole.groupby("time.month").quantile(0.9).transpose("month", ...).compute()

    def resampled():
        months = cube.chunk(time=TimeResampler("6MS")).resample(time="MS")
        return months.quantile(0.5).transpose("time", ...).compute()

    if case not in (MONTHS, RESAMPLED):
        raise NotImplementedError
    return by_month if case == MONTHS else resampled


def _by_xclim(case, cube):
    call = by_xclim(cube, 5 if case == DAYS else None)
    return lambda: call().compute()


class Time(_Race):
    cases: ClassVar = {
        case: lambda case=case: (case, _cube()) for case in (MONTHS, DAYS, RESAMPLED)
    }
    contenders: ClassVar = {
        "xops": lambda case, cube: partial(_by_xops, case, cube),
        "flox": _by_flox,
        "xclim": _by_xclim,
        "floor": lambda case, cube: cube.data.max().compute,
    }
    patience, long_call = 1, 20


class Footprint:
    """No peer takes exact medians over all axes by zone in bounded memory."""

    params, param_names, timeout = [list(CALLS)], ("case",), 600

    def setup(self, case):
        self.cube = _cube()

    def time_call(self, case):
        _by_xops(case, self.cube)

    def peakmem_call(self, case):
        _by_xops(case, self.cube)
