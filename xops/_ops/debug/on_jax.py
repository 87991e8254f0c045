"""check_numerics under JAX's transformations, where the values do not exist yet."""

from functools import partial

import jax

from xops._backends.places import Array, Place, is_traced
from xops._backends.running import when_known
from xops._ops.debug.checking import Check, error, fails, verify
from xops._ops.debug.scanning import Index, found, tally


def guard(place: Place, check: Check, x: Array) -> Array:
    """The error comes from a callback, which JAX keeps even where the result is not used."""
    values = jax.lax.stop_gradient(x)  # under grad alone, a plain array
    if not is_traced(values):
        verify(place, check, values)
        return x

    def report() -> None:
        when_known(partial(_judge, check, x.shape), tally(place, values, check.nan, check.inf))

    jax.lax.cond(found(place, values, check.nan, check.inf).any(), report, lambda: None)
    return x


def _judge(check: Check, shape: Index, tallied: Array) -> None:
    *counts, first = tallied.tolist()
    if fails(check, counts):  # under vmap both branches run, for clean arrays too
        raise error(check, shape, counts, first)
