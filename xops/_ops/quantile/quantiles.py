"""The quantiles that a call asks for, as ranks among any number of values, in any place."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from xops._backends.cpu import should_compile
from xops._backends.device import HOST, Array, DeviceContext, context_of, to_host
from xops._core import primitive
from xops._fusion import Formula
from xops._ops.quantile.fusing import evaluate
from xops._ops.quantile.methods import METHODS, neighbor, share

# The ranks of more q than this are remembered for the lanes of one call, but would fill the memory
# if they were kept for long.
_FEW_Q = 1024
# Entries in a table for every count. It takes a millisecond to make one of this size.
_TABLE = 2**14
# Up to so many q are worked out sooner as Python's numbers than by NumPy's calls.
_ONE_BY_ONE = 4
# What `methods` uses of the array API, for those numbers.
_FLOATS = SimpleNamespace(
    abs=abs,
    astype=lambda number, dtype: dtype(number),
    ceil=math.ceil,
    float64=float,
    floor=math.floor,
    minimum=min,
    round=round,
    where=lambda condition, one, other: one if condition else other,
)

_NEIGHBOR = {name: Formula(partial(neighbor, method)) for name, method in METHODS.items()}
_SHARE = {name: Formula(partial(share, method)) for name, method in METHODS.items()}


@dataclass(frozen=True)
class Quantiles:
    """The `Ranks` that `select` is given. Counts may live anywhere; the answers live with them."""

    q: tuple[float, ...]
    """Each in [0, 1]."""
    method: str
    longest: int | None = None
    """The length of a lane, if that is known."""

    @property
    def picks(self) -> bool:
        """Whether each result is one of the values, so that it takes one rank and not two."""
        return METHODS[self.method].above is None

    def __call__(self, count: Array) -> Array:
        """A row of ranks for each `q`; unless the method picks, then one more for each."""
        return self._look_up(_ranks, count)

    def in_whole_lanes(self, count: Array) -> Array:
        """The same for lanes that lack nothing, and any rank for others. This needs no float64."""
        ctx = context_of(count)
        last = ctx.xp.where(count > 0, count - 1, 0)
        return ctx.xp.minimum(ctx.to_device(self(np.array([self.longest]))), last)

    def shares(self, ctx: DeviceContext, count: Array) -> Array:
        """The upper neighbors' shares, a row to a `q`: strictly between 0 and 1 in `ctx`."""
        wide = ctx is HOST or has_float64(ctx)
        return self._look_up(_shares if wide else _narrow_shares, count)

    def _look_up(self, rule: "Rule", count: Array) -> Array:
        if isinstance(count, np.ndarray):
            return _on_host(rule, self, count)
        ctx = context_of(count)
        if has_float64(ctx):
            return rule(ctx, self, count)
        return by_way_of_host(ctx, partial(rule, HOST, self), count, self.longest)


Rule = Callable[..., Array]
"""`_ranks` or either kind of shares."""


def has_float64(ctx: DeviceContext) -> bool:
    """Whether ranks can be worked out in `ctx`."""
    return ctx.canonicalize_dtype("float64") == "float64"


@primitive(jax="xops._primitives.select.jax")
def by_way_of_host(
    ctx: DeviceContext, work: Callable[[Any], Any], counts: Array, most: int | None = None
) -> Array:
    """`work(counts)`, done in NumPy for a device that has no float64.

    If `most` is given, counts reach that at most, and each decides one column of the result.
    """
    return ctx.to_device(work(to_host(counts)))


def _ranks(ctx: DeviceContext, quantiles: Quantiles, count: Array, compiled: bool = False) -> Array:
    sides = [False] if quantiles.picks else [False, True]
    if _are_few(ctx, quantiles, count):
        method, n = METHODS[quantiles.method], count.item()
        found = [[neighbor(method, _FLOATS, q, n, side)] for side in sides for q in quantiles.q]
        return np.array(found, np.int64)
    q, upper = np.tile(quantiles.q, len(sides)), np.repeat(sides, len(quantiles.q))
    formula = _NEIGHBOR[quantiles.method]
    return evaluate(
        ctx, formula, q[:, None], count, upper[:, None], dtype="int64", compiled=compiled
    )


def _shares(
    ctx: DeviceContext, quantiles: Quantiles, count: Array, compiled: bool = False
) -> Array:
    if _are_few(ctx, quantiles, count):
        method, n = METHODS[quantiles.method], count.item()
        return np.array([[share(method, _FLOATS, q, n)] for q in quantiles.q])
    q = np.array(quantiles.q)[:, None]
    return evaluate(ctx, _SHARE[quantiles.method], q, count, dtype="float64", compiled=compiled)


def _are_few(ctx: DeviceContext, quantiles: Quantiles, count: Array) -> bool:
    return ctx is HOST and count.size == 1 and 0 < len(quantiles.q) <= _ONE_BY_ONE


def _narrow_shares(
    ctx: DeviceContext, quantiles: Quantiles, count: Array, compiled: bool = False
) -> Array:
    """Shares that will not round to 0 or 1 in float32."""
    narrow = np.finfo(np.float32)
    return np.clip(_shares(ctx, quantiles, count, compiled), narrow.tiny, 1 - narrow.epsneg)


def _on_host(rule: Rule, quantiles: Quantiles, count: Array) -> Array:
    """A rule takes some thirty of NumPy's calls, which a table or a kernel saves."""
    if count.size == 1:
        cached = _for_few_q if len(quantiles.q) <= _FEW_Q else _for_many_q
        return cached(rule, quantiles, count.item())
    if (longest := quantiles.longest) is not None:
        if longest * len(quantiles.q) < _TABLE:
            size = 1 << longest.bit_length()  # lanes of many lengths share a table
            return _table(rule, quantiles.q, quantiles.method, size).take(count, axis=1)
        # All counts at once are for a kernel's own table, and a GPU's must not wait for Numba.
        if count.size != longest + 1 and should_compile(count.size * longest):
            return rule(HOST, quantiles, count.astype(np.int64), compiled=True)
    least, most = (int(count.min()), int(count.max())) if count.size else (0, 0)
    if most - least < count.size:
        return rule(HOST, quantiles, np.arange(least, most + 1)).take(count - least, axis=1)
    return rule(HOST, quantiles, count)


@lru_cache(maxsize=32)
def _table(rule: Rule, q: tuple[float, ...], method: str, size: int) -> Array:
    return rule(HOST, Quantiles(q, method), np.arange(size))


def _for_one_count(rule: Rule, quantiles: Quantiles, count: int) -> Array:
    found = rule(HOST, quantiles, np.array([count]))
    found.setflags(write=False)
    return found


_for_few_q, _for_many_q = lru_cache(512)(_for_one_count), lru_cache(2)(_for_one_count)
