"""From the values that were selected to the result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xops import _fusion as fusion
from xops._backends.cpu import should_compile
from xops._backends.device import HOST, Array, DeviceContext
from xops._backends.execution import host_callback
from xops._backends.masked import attach_mask
from xops._core.fill import fill_array
from xops._ops.quantile import masks
from xops._ops.quantile.fusing import evaluate, fuses
from xops._ops.quantile.interpolation import between_numbers, between_times
from xops._ops.quantile.plan import Plan
from xops._primitives.select.portable import Selected
from xops.spec import DomainError

_NOWHERE = np.array(False)
# What the host's kernels give for each result. They would round to float16 by way of float32.
_COMPILED_AS = {"float16": "float64", "float32": "float32", "float64": "float64"}


def _mend(xp: Any, result: Array, spoilt: Array, empty: Array, nan: Array, fill: Array) -> Array:
    """A NaN spoils its lane, even one that holds nothing else."""
    return xp.where(spoilt | empty, xp.where(spoilt, nan, fill), result)


def _between_and_mend(xp: Any, low: Array, high: Array, share: Array, *gaps: Array) -> Array:
    return _mend(xp, between_numbers(xp, low, high, share), *gaps)


_MEND, _BETWEEN_AND_MEND = fusion.Formula(_mend), fusion.Formula(_between_and_mend)


def finish(
    ctx: DeviceContext, plan: Plan, found: Selected, shape: tuple[Any, ...], masked: bool = False
) -> Array:
    """The result for the lanes of `found`, in `shape`: that of `q`, then any that holds them."""
    compiled = ctx is HOST and should_compile(found.values.size)
    return Finisher(ctx, plan, masked, compiled).shaped(found, shape)


def refuse_empty_lane(plan: Plan, found_one: Any) -> None:
    """Raise for an empty lane, of a call that has nothing to put in its place."""
    if found_one:
        raise DomainError(
            f"a lane has no values left, and {plan.dtype} has no NaN to say so; give fill_value"
        )


class Finisher:
    """`finish`, with what the plan decides settled once. The host uses Numba if `compiled`."""

    def __init__(
        self, ctx: DeviceContext, plan: Plan, masked: bool, compiled: bool = False
    ) -> None:
        self.ctx, self.plan, self.masked = ctx, plan, masked
        self.rows, self.picks = len(plan.quantiles.q), plan.quantiles.picks
        self.whole = plan.is_whole(masked)
        self.spoils = not plan.skip_nan and plan.nan is not None
        self.refuses = plan.fill_value is None and not (self.whole or masked)
        self.fused = not self.picks and (fuses(ctx) or (compiled and plan.dtype in _COMPILED_AS))
        self.dtype = ctx.dtype(plan.dtype)
        # Without a kernel they are seldom needed, and on a device they would cost two arrays.
        self.stand_ins = self._stand_ins() if self.fused else []
        if self.whole and not self.picks:
            # Knowing the count saves working out shares. It is wrong only for spoilt lanes.
            share = plan.quantiles.shares(ctx, np.array([plan.quantiles.longest]))
            self.share = share.reshape(()) if self.fused and self.rows == 1 else share  # by value
        self.masked_fill = masks.fill_value(plan) if masked else None
        self._loops: dict[Any, Callable[..., Array]] = {}

    def __call__(self, found: Selected) -> Array:
        """A row for each `q`, with a column for each lane."""
        ctx, values = self.ctx, found.values
        spoilt, empty = self._gaps(found)
        if self.refuses:
            host_callback(partial(refuse_empty_lane, self.plan), ctx.xp.any(empty))
        if self.picks:
            result = values
        else:
            share = self.share if self.whole else self.plan.quantiles.shares(ctx, found.count)
            if self.fused:
                return self._in_one_kernel(values, share, spoilt, empty)
            result = self._between(values[: self.rows, :], values[self.rows :, :], share)
        result = ctx.xp.astype(result, self.dtype, copy=False)
        if self._may_hold(spoilt) or self._may_hold(empty):
            gaps = spoilt, empty, *self._stand_ins()
            return evaluate(ctx, _MEND, result, *gaps, dtype=self.plan.dtype)
        return result

    def hidden(self, found: Selected) -> Array:
        """The mask of a masked result."""
        mask = np.zeros((self.rows, found.values.shape[1]), bool)
        if np.count_nonzero(found.count) < found.count.size:
            spoilt, empty = self._gaps(found)
            mask[...] = empty & ~spoilt
        return mask

    def shaped(self, found: Selected, shape: tuple[Any, ...]) -> Array:
        """The result, in `shape`, and with its mask if it has one."""
        result = self.ctx.xp.reshape(self(found), shape)
        if self.masked:
            return attach_mask(result, self.hidden(found).reshape(shape), self.masked_fill)
        return result

    def _gaps(self, found: Selected) -> tuple[Array, Array]:
        """Which lanes a NaN spoils, and which are empty."""
        spoilt = found.has_nan if self.spoils else _NOWHERE
        return spoilt, _NOWHERE if self.whole else found.count == 0

    def _may_hold(self, flags: Array) -> bool:
        """False if no flag is set. Looking saves the host a pass, but would make a device wait."""
        if flags is _NOWHERE:
            return False
        return not isinstance(flags, np.ndarray) or bool(np.count_nonzero(flags))

    def _stand_ins(self) -> list[Array]:
        """The results of a spoilt lane and of an empty one. A kernel takes them from the host."""
        home, plan = HOST if fuses(self.ctx) else self.ctx, self.plan
        return [
            fill_array(home, one, home.dtype(plan.dtype)) for one in (plan.nan, plan.fill_value)
        ]

    def _between(self, low: Array, high: Array, share: Array) -> Array:
        if self.ctx is HOST and low.dtype.kind in "mM":
            return between_times(low, high, share)
        if self.ctx is HOST and low.dtype.char == "g":
            share = share.astype(np.longdouble)
        return between_numbers(self.ctx.xp, low, high, self.ctx.to_device(share))

    def _in_one_kernel(self, values: Array, share: Array, spoilt: Array, empty: Array) -> Array:
        operands = values[: self.rows], values[self.rows :], share, spoilt, empty, *self.stand_ins
        if self.ctx is not HOST:
            return evaluate(self.ctx, _BETWEEN_AND_MEND, *operands, dtype=self.plan.dtype)
        # Flags come fresh from a kernel or a comparison, and so are contiguous.
        layout = values.shape, values.strides, share.shape, share.strides, spoilt.shape, empty.shape
        if layout not in self._loops:
            dtype = _COMPILED_AS[self.plan.dtype]
            self._loops[layout] = fusion.specialize(_BETWEEN_AND_MEND, *operands, dtype=dtype)
        return self._loops[layout](*operands).astype(self.dtype, copy=False)
