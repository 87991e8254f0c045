"""The median of each pixel's clear views, from a stack of uint16 satellite scenes."""

import dask.array as da
import xarray as xr
from side_by_side import compare, size_option

import xops


def composite(scenes, clear):
    return xops.median(scenes, "time", where=clear)


def composite_in_xarray(scenes, clear):
    return scenes.where(clear).median("time")


def stack(side):
    """Forty made-up scenes of four bands, one to a chunk, with 40% of the views under cloud."""
    rng, tiles = da.random.default_rng(0), (2048, 2048)
    values = rng.integers(1, 10_000, (40, 4, side, side), "uint16", chunks=(1, -1, *tiles))
    cloud = rng.random((40, side, side), chunks=(1, *tiles)) < 0.4
    return (
        xr.DataArray(values, dims=("time", "band", "y", "x")),
        xr.DataArray(~cloud, dims=("time", "y", "x")),
    )


if __name__ == "__main__":
    side = size_option(__doc__, "pixels along each side of a scene", 512)
    scenes, clear = (part.persist() for part in stack(side))
    compare(composite(scenes, clear).compute, composite_in_xarray(scenes, clear).compute, "xarray")
