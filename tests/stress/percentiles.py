"""Cases of the six percentile functions."""

from functools import partial
from math import prod

import numpy as np

import xops
from tests.percentile.truth import METHODS, PICKING
from tests.stress import ranks
from tests.stress.cases import (
    Case,
    fill_value,
    maybe_masked,
    refusal,
    require_all,
    require_form,
    same,
)
from tests.stress.draws import weighted
from tests.stress.values import flags, noise, numbers

_DTYPES = (
    *weighted(float32=8, float64=6, float16=2, uint8=2, int16=2, int32=2, int64=2),
    *("int8", "uint16", "uint32", "uint64", "bool", "longdouble", "M8[ns]", "m8[s]"),
)
_METHODS = (*METHODS, *["linear"] * 6)
_WEIGHT_DTYPES = "float64", "float64", "float32", "int64", "uint8"
# Small denominators put ranks on whole and half numbers, where the methods part ways.
_DENOMINATORS = 1, 2, 3, 4, 10, 100, 100, 100, 1000, 9973
_Q_COUNTS = 0, *[1] * 9, 2, 2, 3, 3, 5, 5, 9, 20, 40, 101, 101, 1100


def case(draw):
    shape, axes = _lanes(draw)
    dtype = np.dtype(draw.kernel("dtype", _DTYPES))
    x = draw.array("x", shape, partial(numbers, draw, dtype=dtype))
    x = maybe_masked(draw, "x", x)
    name = draw.pick("function", ("percentile", "percentile", "quantile", "quantile", "median"))
    skip_nan = draw.chance("skip NaN", 0.5)
    axis, axes = _spelled_axis(draw, axes, len(shape))
    options, controls = {"axis": axis}, {}
    options["keepdims"] = draw.pick("keepdims", (False, False, True, np.True_))
    options["fill_value"] = None if dtype.kind in "mM" else fill_value(draw)
    if draw.chance("where", 0.25):
        where = draw.array("where", _narrower(draw, "where", shape), partial(flags, draw))
        controls["where"] = maybe_masked(draw, "where", where)

    k, d, weights = np.array(1), 2, None
    if name != "median":
        k, d = _fractions(draw, prod(shape[axis] for axis in axes), x.size)
        options["q"] = _spelled_q(draw, k * (100 if name == "percentile" else 1) / d)
        options["method"] = draw.pick("method", _METHODS)
        if draw.chance("weights", 0.15) and not (draw.narrow and x.size >= 10_000):
            options["method"] = "inverted_cdf"
            controls["weights"], weights = _weights(draw, shape, axes)

    judge = _judge(x, k, d, axes, skip_nan, controls.get("where"), weights, options)
    if isinstance(axis, float):
        judge = refusal(xops.XopsError, "axis")
    function = getattr(xops, "nan" * skip_nan + name)
    labeled = k.ndim < 2 and not controls and type(x) is np.ndarray and dtype.kind not in "mM"
    return Case(function, {"x": x}, controls, options, judge, labeled)


def _lanes(draw):
    """A shape, and the axes to reduce."""
    reduced, kept = (
        draw.pick("reduced", (0, *[1] * 12, 2, 2, 2, 3)),
        draw.pick("kept", (0, 1, 1, 2)),
    )
    size = max(draw.size, 1)
    length = draw.count("length", 1, size) if reduced and kept else size if reduced else 1
    sizes = [*draw.factors("lane", length, reduced), *draw.factors("lanes", size // length, kept)]
    if sizes and not draw.size:
        sizes[draw.pick("empty axis", range(len(sizes)))] = 0
    order = draw.order("axes", len(sizes))
    return tuple(sizes[at] for at in order), tuple(map(order.index, range(reduced)))


def _spelled_axis(draw, axes, ndim):
    """The `axis` option, and the axes in the order that it names them."""
    spelling = draw.pick("axis spelling", weighted(short=14, negative=6, tuple=6, numpy=3, float=1))
    if spelling == "short" and len(axes) == ndim:
        return None, tuple(range(ndim))
    if spelling == "tuple" or len(axes) != 1:
        return axes, axes
    spell = {"negative": lambda axis: axis - ndim, "numpy": np.int64, "float": float}
    return spell.get(spelling, int)(axes[0]), axes


def _fractions(draw, length, size):
    """`q` as numerators and a denominator. It is a trait, being part of the signature."""
    # Very long lanes are few, and have a route of their own for many q.
    counts = (*_Q_COUNTS, *[101] * 12) if length > 2**19 else _Q_COUNTS
    count = min(draw.pick("q count", counts), max(2 * length, 4000 * length // (size + 1), 1))
    d = draw.pick("q denominator", _DENOMINATORS)
    k = (draw.trait("q") * np.arange(1, count + 1) ** 2 * 1e4 % 1 * (d + 1)).astype("int64")
    form = draw.pick("q form", weighted(plain=6, rising=3, tail=1, matrix=1))
    if form == "matrix":
        return k.reshape(count, 1), d
    k = np.sort(k) if form == "rising" else d - k // 16 if form == "tail" else k
    return k.reshape(()) if count == 1 and form != "rising" else k, d


def _spelled_q(draw, q):
    spelling = draw.pick("q spelling", weighted(python=4, numpy=2, whole=2))
    if spelling == "whole" and (q == np.floor(q)).all():
        q = q.astype(int)
    return q if spelling == "numpy" or not q.size else q.tolist()


def _narrower(draw, name, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(
        1 if draw.chance(f"{name} spans {axis}", 0.2) else size for axis, size in enumerate(shape)
    )


def _weights(draw, shape, axes):
    """The argument, and whole numbers in the same proportions that broadcast to `shape`."""
    along_lanes = len(axes) < len(shape) and draw.chance("weights along lanes", 0.4)
    own = tuple(shape[axis] for axis in axes) if along_lanes else _narrower(draw, "weights", shape)
    dtype = np.dtype(draw.kernel("weights dtype", _WEIGHT_DTYPES))
    bits = draw.any([0, 1, 3, 7] if dtype.itemsize == 1 else [0, 1, 3, 8, 20])

    def make(size):
        whole = (noise(draw, size, "uint32") & 2**bits - 1).astype("int64") + draw.any([0, 1, 1])
        return whole * flags(draw, size) if draw.any([0, 0, 1]) else whole

    whole, scale = draw.array("weights", own, make), 1
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        scales = [1, 1, 0.25, limits.smallest_subnormal, 2.0 ** (limits.maxexp - 22)]
        scale = draw.any(scales if bits else [0.1, limits.max])
    given = np.asarray(whole * np.float64(scale) if dtype.kind == "f" else whole).astype(dtype)
    if along_lanes:
        sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        whole = whole.transpose(np.argsort(axes)).reshape(sizes)
    if draw.any(range(12)) == 0 and given.size and dtype.kind != "u":
        given, whole, at = given.copy(), whole.copy(), draw.any([0, -1])
        given.flat[at] = draw.any([-1, np.inf, np.nan] if dtype.kind == "f" else [-1])
        whole.flat[at] = -1
    return given, whole


def _judge(x, k, d, axes, skip_nan, where, weights, options):
    """What the contract says of this call. A negative one of `weights` stands for a bad one."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    number, length = prod(x.shape[axis] for axis in kept), prod(x.shape[axis] for axis in axes)

    def as_lanes(array):
        return np.broadcast_to(array, x.shape).transpose(*kept, *axes).reshape(number, length)

    method, fill = options.get("method", "linear"), options["fill_value"]
    masked, picks = any(map(np.ma.isMaskedArray, (x, where))), method in PICKING
    dtype = x.dtype if picks or x.dtype.kind in "fmM" else np.dtype("float64")
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = (*k.shape, *(sizes if options["keepdims"] else [sizes[axis] for axis in kept]))
    if not prod(shape):
        return lambda found: require_form(found, shape, dtype)

    lanes = as_lanes(np.ma.getdata(x))
    present = as_lanes(~np.ma.getmask(x) & (True if where is None else np.ma.filled(where, False)))
    nan = lanes != lanes
    if weights is not None:
        weights = as_lanes(weights)
        if ((weights < 0) & present & ~(nan & skip_nan)).any():
            return refusal(xops.DomainError, "weights")
        present = present & (weights != 0)
    counts = present & ~nan
    spoilt = (present & nan).any(axis=1) & (not skip_nan)
    empty = ~counts.any(axis=1) & ~spoilt
    if empty.any() and fill is None and dtype.kind in "biu" and not masked:
        return refusal(xops.DomainError, "fill_value")

    def judge(found):
        if found is np.ma.masked:  # NumPy's one masked scalar, which has no dtype to speak of
            found = np.ma.masked_all((), dtype)
        require_form(found, shape, dtype)
        assert np.ma.isMaskedArray(found) == masked or not shape, f"it is a {type(found)}"
        values, mask = (get(found).reshape(-1, number) for get in _DATA_AND_MASK)
        require_all(mask == (empty & masked), masked=mask)
        low = high = values
        if length and weights is not None:
            low = high = ranks.by_weight(lanes, weights * counts, k.ravel(), d)
        elif length:
            low, high, *ctx = ranks.neighbors(lanes, counts, k.ravel(), d, method)
        right = values == low if picks or not length else ranks.is_between(values, low, high, *ctx)
        is_nan = values != values
        if empty.any():
            filled = is_nan if fill is None else _same_with_sign(values, np.array(fill, dtype))
            right = np.where(empty, filled | masked, right)
        require_all(np.where(spoilt, is_nan, right), found=values, low=low, high=high, empty=empty)

    return judge


_DATA_AND_MASK = np.ma.getdata, np.ma.getmaskarray


def _same_with_sign(one, other):
    return same(one, other) & (np.signbit(one) == np.signbit(other))
