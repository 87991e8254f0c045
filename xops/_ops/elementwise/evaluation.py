"""Running a user's formula."""

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext
from xops._ops.elementwise.planning import Call


def evaluate(ctx: DeviceContext, call: Call, arrays: list[Array], dtype: str) -> Array:
    if call.formula:
        return fusion.evaluate(ctx, call.formula, *arrays, dtype=dtype)
    return fusion.evaluate_whole(ctx, call.function, *arrays, dtype=dtype)
