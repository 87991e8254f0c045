"""The ways to a percentile of NumPy arrays. Weights, if any, come before `x`."""

import math
from functools import partial

import numpy as np

from .. import percentile
from ..percentile import need


def spread_out(case, weights):
    """The weights in the shape of `x`."""
    if case.weights == "shared":
        weights = weights.reshape([n if a in case.axes else 1 for a, n in enumerate(case.shape)])
    return np.broadcast_to(weights, case.shape)


def merged(x, axes):
    """`x` with the reduced axes as one, the last."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved = (x.permute if hasattr(x, "permute") else x.transpose)(*kept, *axes)
    return moved.reshape(*moved.shape[: len(kept)], -1)


def as_numbers(x):
    """Few libraries take bool or dates, but a view of them as integers is free."""
    return x.view({"b": "uint8", "M": "int64"}[x.dtype.kind]) if x.dtype.kind in "bM" else x


def on_host(case, skips):
    """By name, functions of an axis and of NumPy arrays that return the call to time."""
    if case.method != "linear" and not case.weights:
        return _picking(case)
    found = (_weighted if case.weights else _interpolating)(case, skips)
    one_axis = {"several": ("scipy", "bottleneck", "torch"), "all": ("scipy",)}
    for name in found.keys() & one_axis.get(case.position, ()):
        found[name] = partial(_after_merging, found[name])
    return found


def _interpolating(case, skips):
    def prepare(peer, axis, x):
        return peer(percentile.Call(as_numbers(x), case.q, axis, skips))

    def bottleneck(axis, x):
        import bottleneck

        need(case.is_median and not isinstance(axis, tuple))
        return partial(bottleneck.nanmedian if skips else bottleneck.median, as_numbers(x), axis)

    peers = percentile.Flat.contenders.items()
    found = {name: partial(prepare, peer) for name, peer in peers if name not in ("xops", "floor")}
    found["bottleneck"] = bottleneck  # with fewer checks, as some interfaces time those
    return found


def _after_merging(peer, axes, *arrays):
    axes = range(arrays[-1].ndim) if axes is None else axes

    def flat(array):
        return merged(array, axes) if array.ndim == arrays[-1].ndim else array.ravel()

    return lambda: peer(arrays[-1].ndim - len(axes), *map(flat, arrays))()


def _along(array, axis, x):
    """An array that lies along `axis`, or already is of the rank of `x`, ready to broadcast."""
    if array.ndim == x.ndim:
        return array
    return np.expand_dims(array, tuple(np.delete(range(x.ndim), axis)))


def _weighted(case, skips):
    options = {"method": "inverted_cdf"}

    def numpy(axis, weights, x):
        if not skips:
            return partial(np.quantile, as_numbers(x), case.p, axis, weights=weights, **options)
        weights = np.broadcast_to(_along(weights, axis, x), x.shape)
        return partial(np.nanquantile, x, case.p, axis, weights=weights, **options)

    def zeroed(axis, weights, x):
        """`np.nanquantile` loops over lanes in Python."""
        need(skips)
        weights = _along(weights, axis, x)

        def call():
            gaps = np.isnan(x)
            empty = gaps.all(axis, keepdims=True)
            left = np.where(gaps, empty, weights)
            found = np.quantile(np.where(gaps, 0, x), case.p, axis, weights=left, **options)
            return np.where(empty.squeeze(axis), np.nan, found)

        return call

    # SciPy's weights are counts of repeats, under which `inverted_cdf` means the same.
    def scipy(axis, weights, x):
        from scipy import stats

        p = _along(case.p, axis, x) if case.count > 1 else case.p
        given = {
            "weights": _along(weights, axis, x),
            "nan_policy": "omit" if skips else "propagate",
        }
        run = partial(stats.quantile, as_numbers(x), p, axis=axis, **given, **options)
        return (lambda: np.moveaxis(run(), axis, 0)) if case.count > 1 else run

    return {"numpy": numpy, "numpy, zeroed weights": zeroed, "scipy": scipy}


def _picking(case):
    method = case.method.replace("nearest_lower", "nearest")

    def by_rank(arrange, axis, x):
        pick = {"lower": math.floor, "higher": math.ceil, "nearest": round}[method]
        rank = pick((math.prod(case.shape[one] for one in case.axes) - 1) * case.p)
        if isinstance(axis, int):
            return lambda: arrange(x, rank, axis).take(rank, axis)
        return lambda: arrange(merged(x, case.axes), rank, -1)[..., rank]

    def torch(axis, x):
        import torch

        tensor = torch.from_numpy(x)
        return lambda: torch.quantile(merged(tensor, case.axes), case.p, -1, interpolation=method)

    return {
        "numpy": lambda axis, x: partial(np.quantile, x, case.p, axis, method=method),
        "numpy, partition": partial(by_rank, np.partition),
        "numpy, sort": partial(by_rank, lambda x, rank, axis: np.sort(x, axis)),
        "torch": torch,
    }
