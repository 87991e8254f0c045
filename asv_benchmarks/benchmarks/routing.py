"""Stitch and partition in memory."""

from functools import partial
from itertools import accumulate

import numpy as np

import xops
from xops._backends.cpu.threads import parallel_map
from xops._backends.tiling import split_range

from ._race import _Race, scaled

_HEADLINE_SHAPES = {"(1e7,)": (10**7,), "(1e6, 16)": (10**6, 16), "(1e5, 256)": (10**5, 256)}


def _rows(shape, dtype="float32", layout=np.asarray):
    shape = scaled(shape[0]), *shape[1:]
    return layout(np.random.default_rng(0).integers(100, size=shape, dtype="int8").astype(dtype))


def _strided(rows):
    return np.repeat(rows, 2, axis=0)[::2]


def _spaced(rows):
    return np.repeat(rows, 2, axis=-1)[..., ::2]


def _stitch_case(shape, order="shuffled", parts=4, index="int64", layout=np.asarray, **kind):
    rng, data = np.random.default_rng(1), _rows(shape, **kind)
    size, parts = len(data), scaled(parts)
    line = {
        "ascending": lambda: np.arange(size),
        "descending": lambda: np.arange(size)[::-1],
        "repeats and gaps": lambda: rng.integers(size, size=size),
        "mostly gaps": lambda: rng.permutation(size) * 100,
        "few targets": lambda: rng.integers(100, size=size),
    }.get(order, lambda: rng.permutation(size))()
    indices = [part.astype(index) for part in np.array_split(line, parts)]
    if order == "sorted":  # as partition leaves them
        indices = [np.sort(part) for part in indices]
    return indices, [layout(part.copy()) for part in np.array_split(data, parts)]


def _partition_case(shape, count=4, ordered=False, index="int64", **kind):
    data, count = _rows(shape, **kind), scaled(count)
    ids = np.random.default_rng(1).integers(count, size=len(data)).astype(index)
    return data, np.sort(ids) if ordered else ids, count


def _copy(parts):
    """One copy into a new array, on all threads."""
    starts = list(accumulate(map(len, parts), initial=0))
    step = max(2**22 // parts[0][:1].nbytes, 1)
    pieces = [
        (slice(start + span.start, start + span.stop), part[span])
        for start, part in zip(starts, parts, strict=False)
        for span in split_range(len(part), step)
    ]

    def call():
        out = np.empty((starts[-1], *parts[0].shape[1:]), parts[0].dtype)
        parallel_map(lambda piece: out.__setitem__(*piece), pieces)
        return out

    return call if starts[-1] > step > len(parts[0]) / 2**10 else partial(np.concatenate, parts)


def _numpy_stitch(indices, data):
    def call():
        length = max(index.max() for index in indices) + 1
        out = np.zeros((length, *data[0].shape[1:]), data[0].dtype)
        for index, part in zip(indices, data, strict=True):
            out[index] = part
        return out

    return call


def _numpy_joined_stitch(indices, data):
    return lambda: _numpy_stitch([np.concatenate(indices)], [np.concatenate(data)])()


def _torch_stitch(indices, data):
    import torch

    indices = [torch.from_numpy(index).long() for index in indices]
    data = [torch.from_numpy(part) for part in data]

    def call():
        length = max(int(index.max()) for index in indices) + 1
        out = data[0].new_zeros((length, *data[0].shape[1:]))
        for index, part in zip(indices, data, strict=True):
            out.index_copy_(0, index, part)
        return out

    return call


def _jax_stitch(indices, data):
    import jax

    if len(data) > 16:
        raise NotImplementedError("too many arguments to compile")
    length = max(index.max() for index in indices) + 1

    @jax.jit
    def stitch(indices, data):
        out = jax.numpy.zeros((length, *data[0].shape[1:]), data[0].dtype)
        for index, part in zip(indices, data, strict=True):
            out = out.at[index].set(part)
        return out

    arguments = jax.device_put((indices, data))
    return lambda: stitch(*arguments).block_until_ready()


class Stitch(_Race):
    """Four parts of float32 with int64 indices, unless the title says otherwise."""

    cases = {
        **{
            f"{title} {order}": partial(_stitch_case, shape, order)
            for title, shape in _HEADLINE_SHAPES.items()
            for order in ("shuffled", "sorted")
        },
        "100 elements": partial(_stitch_case, (100,), parts=2),
        "1e4 elements": partial(_stitch_case, (10**4,)),
        "1e5 elements": partial(_stitch_case, (10**5,)),
        "1e6 elements": partial(_stitch_case, (10**6,)),
        "rows of 16, 1e4 of them": partial(_stitch_case, (10**4, 16)),
        "ascending": partial(_stitch_case, (10**7,), "ascending"),
        "descending": partial(_stitch_case, (10**7,), "descending"),
        "repeats and gaps": partial(_stitch_case, (10**7,), "repeats and gaps"),
        "mostly gaps": partial(_stitch_case, (10**5,), "mostly gaps"),
        "few targets": partial(_stitch_case, (10**7,), "few targets"),
        "parts of 100 rows": partial(_stitch_case, (10**6,), parts=10**4),
        "parts of 1e4 rows": partial(_stitch_case, (10**7,), parts=10**3),
        "uint8, int32 indices": partial(_stitch_case, (10**7,), dtype="uint8", index="int32"),
        "float64": partial(_stitch_case, (10**7,), dtype="float64"),
        "rows of 3": partial(_stitch_case, (3 * 10**6, 3)),
        "strided": partial(_stitch_case, (10**6, 16), layout=_strided),
        "every other column": partial(_stitch_case, (10**5, 64), layout=_spaced),
        "Fortran order": partial(_stitch_case, (10**6, 16), layout=np.asfortranarray),
    }
    contenders = {
        "xops": lambda indices, data: partial(xops.dynamic_stitch, indices, data),
        "numpy": _numpy_stitch,
        "numpy, joined": _numpy_joined_stitch,
        "torch": _torch_stitch,
        "jax": _jax_stitch,
        "floor": lambda indices, data: _copy(data),
    }


def _few(count):
    if count > 100:
        raise NotImplementedError("a pass for each output would take too long")
    return range(count)


def _numpy_masks(data, ids, count):
    outputs = _few(count)
    return lambda: [data[ids == k] for k in outputs]


def _numpy_compress(data, ids, count):
    outputs = _few(count)
    return lambda: [data.compress(ids == k, axis=0) for k in outputs]


def _numpy_sort(data, ids, count):
    def call():
        narrow = ids.astype(np.min_scalar_type(count))  # which NumPy sorts by radix
        rows = data.take(np.argsort(narrow, stable=True), axis=0)
        return np.split(rows, np.bincount(ids, minlength=count).cumsum()[:-1])

    return call


def _torch_masks(data, ids, count):
    import torch

    data, ids, outputs = torch.from_numpy(data), torch.from_numpy(ids), _few(count)
    return lambda: [data[ids == k] for k in outputs]


class Partition(_Race):
    """Float32 into four, by random int64 ids, unless the title says otherwise."""

    cases = {
        **{title: partial(_partition_case, shape) for title, shape in _HEADLINE_SHAPES.items()},
        "100 elements": partial(_partition_case, (100,)),
        "1e4 elements": partial(_partition_case, (10**4,)),
        "1e5 elements": partial(_partition_case, (10**5,)),
        "1e6 elements": partial(_partition_case, (10**6,)),
        "rows of 16, 1e4 of them": partial(_partition_case, (10**4, 16)),
        "sorted ids": partial(_partition_case, (10**7,), ordered=True),
        "into 2": partial(_partition_case, (10**7,), 2),
        "into 100": partial(_partition_case, (10**6, 4), 100),
        "into 10000": partial(_partition_case, (10**7,), 10**4),
        "uint8, uint8 ids": partial(_partition_case, (10**7,), dtype="uint8", index="uint8"),
        "rows of 3": partial(_partition_case, (3 * 10**6, 3)),
        "strided": partial(_partition_case, (10**6, 16), layout=_strided),
        "every other column": partial(_partition_case, (10**5, 64), layout=_spaced),
        "Fortran order": partial(_partition_case, (10**6, 16), layout=np.asfortranarray),
    }
    contenders = {
        "xops": lambda *arguments: partial(xops.dynamic_partition, *arguments),
        "numpy, masks": _numpy_masks,
        "numpy, compress": _numpy_compress,
        "numpy, sort": _numpy_sort,
        "torch": _torch_masks,
        "floor": lambda data, ids, count: _copy([data]),
    }


def _with_gradient(route):
    """PyTorch's forward and backward pass through `route(indices, data)`, which gives a list."""

    def prepare(indices, data, *options):
        import torch

        indices = [torch.from_numpy(index) for index in indices]
        data = [torch.from_numpy(part).requires_grad_() for part in data]
        weights = [out.detach() for out in route(indices, data, *options)]
        return lambda: list(torch.autograd.grad(route(indices, data, *options), data, weights))

    return prepare


def _index_copy(indices, data):
    length = max(int(index.max()) for index in indices) + 1
    out = data[0].new_zeros((length, *data[0].shape[1:]))
    for index, part in zip(indices, data, strict=True):
        out.index_copy_(0, index, part)
    return [out]


def _joined_index_copy(indices, data):
    import torch

    return _index_copy([torch.cat(indices)], [torch.cat(data)])


def _torch_sort(ids, data, count):
    rows = data[0].index_select(0, ids[0].argsort(stable=True))
    return rows.split(ids[0].bincount(minlength=count).tolist())


def _listed_partition_case(shape):
    data, ids, count = _partition_case(shape)
    return [ids], [data], count


_TRACED_SHAPES = {
    "(1e4,)": (10**4,),
    "(1e6,)": (10**6,),
    "(1e4, 16)": (10**4, 16),
    "(1e4, 256)": (10**4, 256),
}


class StitchGradient(_Race):
    """Forward and backward in PyTorch, of four shuffled parts of float32."""

    cases = {title: partial(_stitch_case, shape) for title, shape in _TRACED_SHAPES.items()}
    contenders = {
        "xops": _with_gradient(lambda indices, data: [xops.dynamic_stitch(indices, data)]),
        "torch": _with_gradient(_index_copy),
        "torch, joined": _with_gradient(_joined_index_copy),
        "floor": lambda indices, data: _copy(data),
    }


class PartitionGradient(_Race):
    """Forward and backward in PyTorch, of float32 into four."""

    cases = {
        title: partial(_listed_partition_case, shape) for title, shape in _TRACED_SHAPES.items()
    }
    contenders = {
        "xops": _with_gradient(lambda ids, data, count: xops.dynamic_partition(*data, *ids, count)),
        "torch, masks": _with_gradient(
            lambda ids, data, count: [data[0][ids[0] == k] for k in range(count)]
        ),
        "torch, sort": _with_gradient(_torch_sort),
        "floor": lambda ids, data, count: _copy(data),
    }


def _jitted_xops(indices, data):
    import jax

    stitch = jax.jit(partial(xops.dynamic_stitch, size=sum(map(len, data))))
    arguments = jax.device_put((indices, data))
    return lambda: stitch(*arguments).block_until_ready()


class JittedStitch(_Race):
    """Under `jax.jit`. JAX's own scatter checks no index, and keeps no order among repeats."""

    cases = StitchGradient.cases
    contenders = {"xops": _jitted_xops, "jax": _jax_stitch, "floor": Stitch.contenders["floor"]}
