"""The four functions on one lane, by Python's exact comparisons, SciPy and NumPy."""

import numpy as np
from scipy import stats


def sample(rng, shape, dtype):
    """Return values with ties, both zeros, the dtype's extremes, and NaN if it has one."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, tiny, -tiny], dtype)
        x = rng.standard_normal(shape).astype(dtype)
        x = np.where(
            rng.random(shape) < 0.2,
            1 + np.finfo(dtype).eps * rng.integers(0, 9, shape).astype(dtype),
            x,
        )
    elif dtype.kind == "M":
        return np.where(rng.random(shape) < 0.1, np.iinfo("i8").min, sample(rng, shape, "i8")).view(
            dtype
        )
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        special = np.array([least, least + 1, most - 1, most, 0, 1], dtype)
        x = rng.integers(least, most, shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), x)


def counted(x, where=None):
    return (x == x) & (True if where is None else where)


def codes(x, valid):
    """Return small integers that compare as the valid values do, and NaN for the others."""
    result = np.full(x.shape, np.nan)
    result[valid] = np.unique(x[valid], return_inverse=True)[1]
    return result


def best_indices(x, k, axis=-1, mode="largest", where=None):
    keys = codes(x, counted(x, where)) * (-1 if mode == "largest" else 1)
    return np.argsort(keys, axis, kind="stable").take(range(k), axis)


def ranks(x, axis=None, method="average", where=None):
    keys = codes(x, counted(x, where))
    result = np.full(x.shape, np.nan)
    lanes, targets = (
        a.reshape(1, -1) if axis is None else np.moveaxis(a, axis, -1) for a in (keys, result)
    )
    for index in np.ndindex(lanes.shape[:-1]):
        valid = ~np.isnan(lanes[index])
        targets[index][valid] = stats.rankdata(lanes[index][valid], method)
    return result


def by_lane(function, x, queries, axis, where, dtype):
    """Return `function(values that count, queries)` for each lane."""
    x, valid, queries = (np.moveaxis(a, axis, -1) for a in (x, counted(x, where), queries))
    kept = np.broadcast_shapes(x.shape[:-1], queries.shape[:-1])
    x, valid, queries = (np.broadcast_to(a, (*kept, a.shape[-1])) for a in (x, valid, queries))
    result = np.full(queries.shape, np.nan).astype(dtype)
    for index in np.ndindex(kept):
        known = queries[index] == queries[index]
        if valid[index].any():
            result[index][known] = function(x[index][valid[index]], queries[index][known])
    return np.moveaxis(result, -1, axis)


def shares(x, values, axis=-1, where=None):
    """Both arrays have one dtype."""

    def share(lane, values):
        return np.searchsorted(np.sort(lane), values, "right") / len(lane)

    return by_lane(share, x, values, axis, where, "float64")


def quantiles(x, q, axis=-1, method="linear", where=None):
    def quantile(lane, q):
        return np.quantile(lane.astype("float64"), q, method=method)

    return by_lane(quantile, x, q, axis, where, "float64")
