"""A user's formula block by block."""

from functools import partial

from xops import _fusion as fusion
from xops._backends.device import Array, DeviceContext
from xops._fusion.on_dask import map_blocks
from xops._ops.elementwise.evaluation import FIRST, evaluate, plainly
from xops._ops.elementwise.planning import Call


@evaluate.register("dask")
def evaluate_dask(ctx: DeviceContext, call: Call, arrays: list[Array], dtype: str) -> Array:
    if call.converts:
        return map_blocks(partial(plainly, call.function, dtype), arrays, dtype)
    formula = call.formula
    if formula is None:
        formula, arrays = FIRST, [call.function(ctx.xp, *map(ctx.to_device, arrays)), *arrays]
    return map_blocks(partial(_on_blocks, formula, dtype), arrays, dtype)


def _on_blocks(formula: fusion.Formula, dtype: str, ctx: DeviceContext, *blocks: Array) -> Array:
    return fusion.evaluate(ctx, formula, *blocks, dtype=dtype)
