"""The scan while JAX traces a function, when the values do not exist yet."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from xops._backends.device import Array, DeviceContext, is_traced
from xops._primitives.scan.portable import (
    Criteria,
    Tally,
    has_bad,
    mark_bad,
    split_excluded,
    tally_if,
)


@has_bad.register("jax")
def has_bad_jax(ctx: DeviceContext, x: Array, where: Array | None, criteria: Criteria) -> Any:
    is_bad = mark_bad(ctx, *split_excluded(x, where), criteria).any()
    return is_bad if is_traced(is_bad) else bool(is_bad)


@tally_if.register("jax")
def tally_if_jax(
    ctx: DeviceContext,
    is_bad: Any,
    x: Array,
    where: Array | None,
    criteria: Criteria,
    report: Callable[[Tally], None],
) -> Any:
    """Report from a callback, which JAX keeps even where the result is not used."""
    if not is_traced(is_bad):
        return NotImplemented
    tally = partial(tally_if.portable, ctx, True, x, where, criteria, report)
    return jax.lax.cond(is_bad, lambda: tally(), lambda: None)
