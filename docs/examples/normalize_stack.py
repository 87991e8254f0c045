"""Stretch a Zarr stack so that its 0.1 and 99.9 percentiles become 0 and 1, and write it back.

    python docs/examples/normalize_stack.py [stack.zarr normalized.zarr]

The stack may be far larger than memory. With no arguments, a small one is made up.
"""

import argparse
import tempfile
from pathlib import Path

import dask
import dask.array as da
import zarr
from dask.diagnostics import ProgressBar

import xops


def normalize(source, target):
    stack = da.from_zarr(source)
    low, high = xops.nanpercentile(stack, [0.1, 99.9])
    stretched = ((stack - low) / (high - low)).clip(0, 1).astype("float32")
    output = zarr.create_array(target, shape=stack.shape, chunks=stack.chunksize, dtype="float32")
    with ProgressBar():
        low, high, _ = dask.compute(
            low, high, da.store(stretched, output, lock=False, compute=False)
        )
    print(f"{stack.dtype} {stack.shape}: {low:g} became 0 and {high:g} became 1")


def make_up_stack(path):
    """Camera frames that fade with depth, with a few hot pixels."""
    shape, chunks = (128, 512, 512), (16, 512, 512)
    rng = da.random.default_rng(0)
    light = da.linspace(3000, 500, shape[0], chunks=chunks[0])[:, None, None]
    frames = 100 + light * rng.random(shape, chunks=chunks) ** 4
    frames = da.where(rng.random(shape, chunks=chunks) < 1e-4, 65535, frames).astype("uint16")
    da.store(frames, zarr.create_array(path, shape=shape, chunks=chunks, dtype="uint16"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", type=Path, help="a Zarr array")
    parser.add_argument("target", nargs="?", type=Path, help="where to write; must not exist yet")
    paths = parser.parse_args()
    if paths.source is None:
        with tempfile.TemporaryDirectory() as folder:
            make_up_stack(Path(folder, "stack.zarr"))
            normalize(Path(folder, "stack.zarr"), Path(folder, "normalized.zarr"))
    elif not paths.source.exists():
        parser.error(f"{paths.source} does not exist")
    elif paths.target is None or paths.target.exists():
        parser.error("give a target that does not exist yet")
    else:
        normalize(paths.source, paths.target)


if __name__ == "__main__":
    main()
