"""Stitch and partition on Dask: time, memory, and the size of their graphs."""

from functools import partial

import numpy as np

import xops

from ._race import _Race, scaled


def _lazy(values, blocks):
    import dask.array as da

    return da.from_array(values, (-(-len(values) // blocks), *values.shape[1:]), name=False)


def _rows(shape):
    return np.random.default_rng(0).random((scaled(shape[0]), *shape[1:]), "float32")


def _stitch_case(shape, order="shuffled", lazy=False, blocks=16):
    rng, data = np.random.default_rng(1), _rows(shape)
    if order == "shuffled":
        indices = [rng.permutation(len(data))]
    else:
        indices = xops.dynamic_partition(np.arange(len(data)), rng.integers(4, size=len(data)), 4)
    parts = np.split(data, np.cumsum([len(index) for index in indices[:-1]], dtype=int))
    blocks //= len(indices)
    indices = [_lazy(index, blocks) if lazy else index for index in indices]
    return indices, [_lazy(part, blocks) for part in parts], len(data)


def _dask_assign(indices, data, size):
    import dask.array as da

    def call():
        chunks = data[0].chunksize
        out = da.zeros((size, *data[0].shape[1:]), dtype=data[0].dtype, chunks=chunks)
        for index, part in zip(indices, data, strict=True):
            out[index] = part
        return out.compute()

    return call


def _dask_take(indices, data, size):
    """The indices, computed and inverted on the client, as the argument of a take."""
    import dask
    import dask.array as da

    def call():
        source = np.empty(size, np.int64)
        source[np.concatenate(dask.compute(*indices))] = np.arange(size)
        return da.concatenate(data)[source].compute()

    return call


def _dask_copy(parts):
    import dask.array as da

    return da.concatenate(parts).map_blocks(np.copy).compute


class Stitch(_Race):
    """Float32 in 16 blocks, from the call to the whole result."""

    cases = {
        f"{title} {order}, {'lazy' if lazy else 'eager'}": partial(_stitch_case, shape, order, lazy)
        for title, shape in {"(4e6,)": (4 * 10**6,), "(1e6, 32)": (10**6, 32)}.items()
        for order in ("shuffled", "interleaved")
        for lazy in (False, True)
    }
    contenders = {
        "xops": lambda indices, data, size: (
            lambda: xops.dynamic_stitch(indices, data, size=size).compute()
        ),
        "dask, assignment": _dask_assign,
        "dask, take": _dask_take,
        "floor": lambda indices, data, size: _dask_copy(data),
    }


def _partition_case(shape, count, lazy):
    data = _rows(shape)
    ids = np.random.default_rng(1).integers(count, size=len(data))
    return _lazy(data, 16), _lazy(ids, 16) if lazy else ids, count


def _outputs(partition, *arguments):
    import dask

    return list(dask.compute(*partition(*arguments)))


def _masks(data, ids, count):
    return [data[ids == k] for k in range(count)]


class Partition(_Race):
    """Float32 in 16 blocks, from the call to all outputs."""

    cases = {
        f"{title} into {count}, {'lazy' if lazy else 'eager'}": partial(
            _partition_case, shape, count, lazy
        )
        for title, shape, count in [("(1e7,)", (10**7,), 4), ("(1e6, 32)", (10**6, 32), 16)]
        for lazy in (False, True)
    }
    contenders = {
        "xops": lambda *arguments: partial(_outputs, xops.dynamic_partition, *arguments),
        "dask, masks": lambda *arguments: partial(_outputs, _masks, *arguments),
        "floor": lambda data, ids, count: _dask_copy([data]),
    }


def _routed(how, blocks, rows):
    """A result whose source, of rows of 64 bytes, is made as it is needed."""
    import dask.array as da

    size = blocks * rows
    x, positions = (
        da.ones((size, 16), chunks=(rows, 16), dtype="float32"),
        da.arange(size, chunks=rows),
    )
    scattered = positions * 1_000_003 % size
    if how == "eager stitch":
        return xops.dynamic_stitch([np.arange(size)[::-1]], [x])
    if how == "lazy stitch":
        return xops.dynamic_stitch([scattered], [x], size=size)
    if how == "lazy stitch, no size":
        return xops.dynamic_stitch([scattered], [x])
    parts = xops.dynamic_partition(x, scattered % 4, 4)
    if how == "partition":
        return da.concatenate(parts)
    places = xops.dynamic_partition(positions, scattered % 4, 4)
    return xops.dynamic_stitch(places, parts, size=size if how == "round trip" else None)


class _Routed:
    params = (
        [
            "eager stitch",
            "lazy stitch",
            "lazy stitch, no size",
            "partition",
            "round trip",
            "round trip, no size",
        ],
    )
    param_names = ("how",)
    timeout = 600


class Graphs(_Routed):
    """Over 10,000 blocks."""

    def time_build(self, how):
        _routed(how, scaled(10_000), 100)

    def track_tasks(self, how):
        return len(_routed(how, scaled(10_000), 100).dask)

    track_tasks.unit = "tasks"


class Spilling(_Routed):
    """2 GB in blocks of 32 MB, with a memory limit of 256 MB."""

    def time_sum(self, how):
        import dask

        with dask.config.set({"xops.memory-limit": scaled(256e6)}):
            _routed(how, scaled(64, 4), scaled(2**19)).sum().compute()

    def peakmem_sum(self, how):
        self.time_sum(how)
