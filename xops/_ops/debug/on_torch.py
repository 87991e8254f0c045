"""The guards on tensors that autograd or a function transform is following."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._ops.debug import checking, printing
from xops._ops.debug.checking import guard
from xops._ops.debug.printing import show
from xops._primitives.scan import portable
from xops.spec import ArraySpec


@guard.register("torch")
def guard_torch(ctx: DeviceContext, check: checking.Check, x: Array) -> Array:
    return _look_at(x, partial(_verify, ctx, check))


@show.register("torch")
def show_torch(ctx: DeviceContext, plan: printing.Print, result: ArraySpec, x: Array) -> Array:
    return _look_at(x, partial(printing.display, ctx, plan))


def _verify(ctx: DeviceContext, check: checking.Check, x: Array) -> None:
    """A check needs no gradient, so a host tensor that has one can still use NumPy's scan."""
    try:
        if x.dtype != torch.bfloat16:
            ctx, x = HOST, views.as_numpy(x)
        # Read as float16, a bfloat16 is not finite if it was not, or if it is beyond 2**121.
        elif not portable.any_found(HOST, views.as_numpy(x.view(torch.float16)), True, True):
            return
    except views.NoView:
        x = x.resolve_conj()
    checking.verify(ctx, check, x)


def _look_at(x: Array, look: Callable[[Array], None]) -> Array:
    if torch._C._are_functorch_transforms_active():
        _Unwrap.apply(x.detach(), look)
    else:
        look(x.detach())
    return x


class _Unwrap(torch.autograd.Function):
    """Under `torch.func`, tensors have no values to read except inside a Function's `forward`."""

    @staticmethod
    def forward(x: Array, look: Callable[[Array], None]) -> None:
        look(x)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: None) -> None:
        """There is no backward pass to prepare."""

    @staticmethod
    def vmap(info: Any, axes: Any, x: Array, look: Callable[[Array], None]) -> tuple[None, None]:
        for example in x.unbind(axes[0]):
            _Unwrap.apply(example, look)
        return None, None
