"""check_numerics under JAX's transformations, where the values do not exist yet."""

from functools import partial

import jax

from xops._backends.device import Array, DeviceContext, is_traced
from xops._backends.execution import host_callback
from xops._ops.debug.checking import Check, error, fails, guard, verify
from xops._primitives.scan.portable import Index, found, tally


@guard.register("jax")
def guard_jax(ctx: DeviceContext, check: Check, x: Array) -> Array:
    """The error comes from a callback, which JAX keeps even where the result is not used."""
    values = jax.lax.stop_gradient(x)  # under grad alone, a plain array
    if not is_traced(values):
        verify(ctx, check, values)
        return x

    def report() -> None:
        host_callback(partial(_judge, check, x.shape), tally(ctx, values, check.nan, check.inf))

    jax.lax.cond(found(ctx, values, check.nan, check.inf).any(), report, lambda: None)
    return x


def _judge(check: Check, shape: Index, tallied: Array) -> None:
    *counts, first = tallied.tolist()
    if fails(check, counts):  # under vmap both branches run, for clean arrays too
        raise error(check, shape, counts, first)
