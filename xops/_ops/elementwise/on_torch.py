"""A user's formula on bfloat16 tensors, which NumPy can view only once they are widened."""

import torch

from xops import _fusion as fusion
from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._ops.elementwise.evaluation import evaluate
from xops._ops.elementwise.planning import Call


@evaluate.register("torch")
def evaluate_torch(ctx: DeviceContext, call: Call, arrays: list[Array], dtype: str) -> Array:
    tensors = [one for one in arrays if isinstance(one, torch.Tensor)]
    if call.formula is None or any(one.requires_grad or not one.is_cpu for one in tensors):
        return NotImplemented
    try:
        viewed = [
            views.as_numpy(one.float() if one.dtype is torch.bfloat16 else one) for one in arrays
        ]
    except views.NoView:
        return NotImplemented
    wide = "float32" if dtype == "bfloat16" else dtype
    found = fusion.evaluate(HOST, call.formula, *viewed, dtype=wide)
    return views.from_numpy(ctx, found).to(ctx.dtype(dtype))
