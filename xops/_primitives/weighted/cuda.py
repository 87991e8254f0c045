"""Weighted selection on CuPy, which is the portable sort."""

from typing import Any

from xops._backends.device import Array, DeviceContext
from xops._primitives.weighted.fixed_point import FixedPoint
from xops._primitives.weighted.portable import at_targets


@at_targets.register("cupy")
def at_targets_cuda(
    ctx: DeviceContext, fixed: FixedPoint, lanes: Array, limbs: Array, targets: Array
) -> Any:
    """Widen bfloat16, the one real dtype that CuPy cannot sort."""
    if ctx.dtype_name(lanes.dtype) != "bfloat16":
        return NotImplemented
    values = at_targets.portable(ctx, fixed, lanes.astype("float32"), limbs, targets)
    return values.astype(lanes.dtype)
