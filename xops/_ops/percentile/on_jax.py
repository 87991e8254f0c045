"""What JAX needs while it traces a function, when counts have no values to send to the host."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from xops._backends.places import Array, Place, is_traced

# Up to this many counts, the answers for all go into the compiled function as a table. Beyond it
# the table would cost more to make and hold than a call back to the host does.
_LONGEST_TABLE = 4096


def by_way_of_host(
    place: Place, work: Callable[[Any], Any], counts: Array, most: int | None = None
) -> Array:
    if not is_traced(counts):
        return NotImplemented
    if most is not None and most <= _LONGEST_TABLE:
        return place.put(work(np.arange(most + 1)))[:, counts]
    model = work(np.zeros(counts.shape, counts.dtype))
    result = jax.ShapeDtypeStruct(model.shape, place.dtype(model.dtype.name))
    return jax.pure_callback(
        lambda known: work(np.asarray(known)).astype(result.dtype),
        result,
        counts,
        vmap_method="sequential",
    )
