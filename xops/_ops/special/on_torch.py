"""Polygamma for PyTorch's autograd: the derivative of one order is the next."""

from inspect import signature
from typing import Any

import torch

from xops._backends.device import Array, DeviceContext
from xops._ops.special.evaluation import psi, without_gradient
from xops._ops.special.orders import Order, checked, following


@psi.register("torch")
def psi_torch(ctx: DeviceContext, n: Order, x: Array, dtype: str) -> Array:
    if dtype == "bfloat16":  # NumPy can view no such tensor
        return psi_torch(ctx, n, x.float(), "float32").bfloat16()
    return _Polygamma.apply(ctx, n if isinstance(n, int) else ctx.to_device(n).detach(), x, dtype)


class _Polygamma(torch.autograd.Function):
    @staticmethod
    def forward(ctx: DeviceContext, n: Order, x: Array, dtype: str) -> Array:
        return without_gradient(ctx, n if isinstance(n, int) else checked(n), x.detach(), dtype)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Array) -> None:
        context.ctx, n, x, context.dtype = inputs
        context.following = following(n)
        context.save_for_backward(x)
        context.save_for_forward(x)

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[None, None, Array, None]:
        return None, None, gradient * _slope(context), None

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Array:
        return tangents[2] * _slope(context)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Array, int]:
        """With the batch axis last, it lines up under broadcasting."""
        ctx, *arrays, dtype = inputs
        n, x = (
            one
            if isinstance(one, int)
            else one[..., None]
            if axis is None
            else one.movedim(axis, -1)
            for one, axis in zip(arrays, axes[1:3], strict=True)
        )
        found = psi_torch(ctx, n, x, dtype)
        return found, found.ndim - 1


# `apply` looks at this on every call, which takes longer than 10,000 elements do.
vars(_Polygamma.forward)["__signature__"] = signature(_Polygamma.forward)


def _slope(context: Any) -> Array:
    (x,) = context.saved_tensors
    return psi_torch(context.ctx, context.following, x, context.dtype)
