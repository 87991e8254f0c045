"""Percentiles by a full sort and ranks in whole numbers, for arrays too large for fractions.

Lanes are rows, `counts` says which values count, and each `q` is `numerators / denominator`.
"""

import numpy as np

from tests.percentile.truth import ALPHA_AND_BETA
from tests.stress.cases import same
from tests.stress.values import edges, ranked

_PARTS = 24  # every alpha and beta is a whole number of these


def neighbors(lanes, counts, numerators, denominator, method):
    """The values below and above each `q`, the upper one's share, and the rank: all (q, lanes)."""
    if not counts.all():
        greatest = np.inf if lanes.dtype.kind == "f" else edges(lanes.dtype)[-1]
        lanes = np.where(counts, lanes, np.array(greatest, lanes.dtype))
    n = np.count_nonzero(counts, axis=1)
    n = n[:1] if (n == n[0]).all() else n
    below, above, share = _ranks(n, numerators[:, None], denominator, method)
    ordered, rows = ranked(lanes), np.arange(len(lanes))
    low, high = (ordered[rows, np.maximum(np.minimum(at, n), 1) - 1] for at in (below, above))
    return low, high, share, above


def _ranks(n, k, d, method):
    """Hyndman and Fan's definitions for `q = k / d`, with ranks counted from 1."""
    if method in ALPHA_AND_BETA:
        alpha, beta = (int(_PARTS * one) for one in ALPHA_AND_BETA[method])
        j, g = np.divmod((_PARTS * (n + 1) - alpha - beta) * k + alpha * d, _PARTS * d)
        return j, j + (g > 0), g / (_PARTS * d)
    by_cdf = "cdf" in method or method == "closest_observation"
    j, g = np.divmod((n if by_cdf else n - 1) * k, d)
    up, nearest = j + (g > 0), j + (2 * g + j % 2 > d)
    below, above = {
        "inverted_cdf": (up, up),
        "averaged_inverted_cdf": (up, j + 1),
        "closest_observation": (nearest, nearest),
        "lower": (j + 1, j + 1),
        "higher": (up + 1, up + 1),
        "midpoint": (j + 1, up + 1),
        "nearest": (nearest + 1, nearest + 1),
        "nearest_lower": (j + 1 + (2 * g > d),) * 2,
    }[method]
    return below, above, 0.5


def by_weight(lanes, weights, numerators, denominator):
    """The least values at which whole `weights`, zero for what is left out, reach each `q`."""
    keys = lanes.view("int64") if lanes.dtype.kind in "mM" else lanes
    order = np.argsort(keys.astype("float32") if keys.dtype == "float16" else keys, axis=1)
    order = (order + np.arange(0, lanes.size, lanes.shape[1])[:, None]).ravel()
    running, totals = np.cumsum(weights.ravel()[order]), weights.sum(axis=1)
    needed = np.maximum(-(-totals * numerators[:, None] // denominator), 1)
    at = np.searchsorted(running, np.cumsum(totals) - totals + needed)
    return lanes.ravel()[order[np.minimum(at, lanes.size - 1)]]


def is_between(found, low, high, share, rank):
    """Where `found` is the interpolation, but for rounding it and for rounding a float64 rank."""
    doubt = (rank + 1) * 2.0**-50
    if found.dtype.kind in "mM":
        start, stop, found = (one.view("uint64") for one in (low, high, found))
        span, step = stop - start, found - start
        return (step <= span) & (abs(step - span * share) <= 0.5 + span * doubt)
    inside = (low.astype(found.dtype) <= found) & (found <= high.astype(found.dtype))
    wide, info = np.promote_types(found.dtype, "float64"), np.finfo(found.dtype)
    low, high, share = low.astype(wide), high.astype(wide), np.asarray(share, wide)
    exact = np.where(low == high, low, (1 - share) * low + share * high)
    rounding = max(wide.type(info.eps) / 2, 4 * np.finfo(wide).eps)
    allowed = (
        np.maximum(-low, high) * (rounding + 4 * np.finfo(wide).eps)
        + (high * doubt - low * doubt)
        + 2 * info.smallest_subnormal
    )
    close = inside & (abs(found - exact) <= allowed)
    return np.where(np.isinf(low) | np.isinf(high), same(found, exact), close)
