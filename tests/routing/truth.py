"""Stitch and partition by their definitions, and data to try them on."""

import numpy as np


def stitched(indices, data, size=None, fill=0):
    """Row by row, into a dict, in which a later write replaces an earlier."""
    written = {}
    for index, part in zip(indices, data, strict=True):
        rows = part.reshape(index.size, *part.shape[index.ndim :])
        written.update(zip(index.ravel().tolist(), rows, strict=True))
    length = max(written, default=-1) + 1 if size is None else size
    out = np.full((length, *rows.shape[1:]), fill, rows.dtype.newbyteorder("="))
    for position, row in written.items():
        out[position] = row
    return out


def partitioned(data, ids, count):
    return [data[ids == k].astype(data.dtype.newbyteorder("=")) for k in range(count)]


def noise(rng, shape, dtype):
    """Random bits, so that every byte of a row must arrive."""
    dtype = np.dtype(dtype)
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def assert_same_bits(result, expected):
    if isinstance(expected, list):
        for part, wanted in zip(result, expected, strict=True):
            assert_same_bits(part, wanted)
    else:
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert result.tobytes() == expected.tobytes()
