"""Cases of check_numerics and print_variable."""

import io
from contextlib import redirect_stdout
from functools import partial

import numpy as np

import xops
from tests.stress.cases import Case, maybe_masked, refusal, require_all, require_form, same
from tests.stress.values import edges, noise, numbers

_DTYPES = *["float32"] * 4, *["float64"] * 3, "float16", "longdouble", "complex64", "c16", "int32"


def check(draw):
    dtype = np.dtype(draw.kernel("dtype", _DTYPES))
    x = draw.array("x", _shape(draw), partial(_nearly_clean, draw, dtype))
    x = maybe_masked(draw, "x", x)
    options = {name: draw.chance(name, 0.2) for name in ("allow_nan", "allow_inf")}
    values, seen = np.ma.getdata(x), ~np.ma.getmask(x)
    nan, up, down = (
        seen & (test(values.real) | test(values.imag) if dtype.kind == "c" else test(values))
        for test in (np.isnan, partial(np.equal, np.inf), partial(np.equal, -np.inf))
    )
    bad = nan & (not options["allow_nan"]) | (up | down) & (not options["allow_inf"])

    def judge(found):
        if not bad.any():
            return _require_unchanged(found, x)
        refusal(xops.NumericsError)(found)
        assert bad[found.index], f"{found.index} is not bad"
        if draw.library != "dask":  # which counts one block
            due = *map(np.count_nonzero, (nan, up, down)), np.unravel_index(bad.argmax(), x.shape)
            told = found.nan_count, found.posinf_count, found.neginf_count, found.index
            assert told == due, f"{due} was due, not {told}"
        return None

    return Case(xops.check_numerics, {"x": x}, {}, options, judge, type(x) is np.ndarray)


def printing(draw):
    dtype = draw.pick("dtype", ("float32", "float64", "int16", "bool"))
    x = draw.array("x", _shape(draw), partial(numbers, draw, dtype=dtype))
    printed = io.StringIO()

    def judge(found):
        _require_unchanged(found, x)
        header, _, body = printed.getvalue().partition("\n")
        assert header.startswith(f"100%s: {x.dtype} {x.shape}"), header
        assert body == f"{x!s}\n", body
        printed.seek(0)
        printed.truncate()

    options = {"message": "100%s"}
    return Case(xops.print_variable, {"x": x}, {}, options, judge, around=redirect_stdout(printed))


def _shape(draw):
    ndim = draw.pick("ndim", (1, 1, 2, 2, 3) + (0,) * (draw.size < 9))
    return draw.factors("shape", draw.size, ndim)


def _nearly_clean(draw, dtype, size):
    """Finite values of every size, and perhaps a few others: a lone one is the easiest to miss."""
    if dtype.kind == "c":
        return _nearly_clean(draw, np.finfo(dtype).dtype, 2 * size).view(dtype)
    values = noise(draw, size, dtype)
    values[~np.isfinite(values)] = 0
    for _ in range(draw.any([0, 1, 1, 1, 4]) if size else 0):
        near_end = draw.some(0, size - 1)
        at = draw.any([near_end, -1 - near_end, draw.random.randrange(size)])
        values[at] = draw.any([one for one in edges(dtype) if not 0 < abs(one) < 2])
    return values


def _require_unchanged(found, x):
    if isinstance(found, np.ndarray):
        found = found.astype(found.dtype.newbyteorder("="), copy=False)
    require_form(found, x.shape, x.dtype)
    require_all(same(np.ma.getdata(found), np.ma.getdata(x)))
