"""Top-k by JAX's own, which is stable, on keys that put missing values last."""

from typing import Any

import jax
import jax.numpy as jnp

from xops._backends.device import Array, DeviceContext
from xops._primitives.sort.portable import comparable
from xops._primitives.topk.portable import best_positions


@best_positions.register("jax")
def best_positions_jax(
    ctx: DeviceContext, rows: Array, where: Array | None, k: int, largest: bool
) -> Any:
    assert where is None  # JAX has no masks
    keys = comparable(ctx, rows) if largest else ~comparable(ctx, rows)
    keys = jnp.where(rows == rows, keys, jnp.iinfo(keys.dtype).min)
    return jax.lax.top_k(keys, k)[1].astype(ctx.dtype("int64"))
