"""The 90th percentile for each day of the year, over a 5-day window, on a cube chunked in time."""

import dask.array as da
import numpy as np
import xarray as xr
from side_by_side import compare, size_option

import xops

POOLED = ("year", "window")


def samples(cube):
    """Whole years of daily values, as (year, dayofyear, ..., window). 29 February is left out."""
    cube = cube.sel(time=(cube.time.dt.month != 2) | (cube.time.dt.day != 29))
    windows = cube.rolling(time=5, center=True).construct("window")
    days = windows.drop_vars("time").coarsen(time=365).construct(time=("year", "dayofyear"))
    return days.assign_coords(dayofyear=np.arange(1, 366))


def thresholds(cube):
    return xops.nanquantile(samples(cube), 0.9, POOLED)


def thresholds_in_xarray(cube):
    """xarray at its best: over two dimensions at once, its quantile is many times slower."""
    return samples(cube).chunk(year=-1).stack(pooled=POOLED).quantile(0.9, "pooled")


def temperatures(side):
    """Thirty years of made-up daily maxima in kelvin, a year to a chunk."""
    time = xr.date_range("1991-01-01", "2020-12-31")
    years = tuple(time.year.value_counts().sort_index())
    noise = da.random.default_rng(0).standard_normal(
        (time.size, side, side), chunks=(years, -1, -1), dtype="float32"
    )
    season = 288 - 10 * np.cos(2 * np.pi * time.day_of_year.to_numpy("float32") / 365)
    return xr.DataArray(season[:, None, None] + 3 * noise, {"time": time}, ("time", "y", "x"))


if __name__ == "__main__":
    cube = temperatures(size_option(__doc__, "cells along each side of the grid", 64)).persist()
    compare(thresholds(cube).compute, thresholds_in_xarray(cube).compute, "xarray")
