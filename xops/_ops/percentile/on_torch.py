"""What PyTorch needs where a tensor has no NumPy view: on a GPU, under `vmap`, with a gradient."""

from collections.abc import Callable
from inspect import unwrap
from typing import Any

import torch

from xops._backends.places import Array, Place
from xops._ops.percentile import selection, steps, weights
from xops._ops.percentile.plan import Plan
from xops._ops.percentile.selection import Selected
from xops.spec import ArraySpec

# PyTorch cannot gather from these.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def run(place: Place, plan: Plan, result: ArraySpec, x: Array, *others: Array | None) -> Any:
    """A result that no value of `x` goes into stays in its graph, so that `backward` works."""
    if not x.requires_grad or (x.numel() and plan.quantiles.q):
        return NotImplemented
    return unwrap(steps.run)(place, plan, result, x, *others) + x.flatten()[:0].sum()


def select(place: Place, x: Array, *others: Any) -> Any:
    return _as_signed(x, lambda signed: selection.select(place, signed, *others))


def select_by_weight(place: Place, plan: Plan, x: Array, *others: Any) -> Any:
    return _as_signed(x, lambda signed: weights.select_by_weight(place, plan, signed, *others))


def _as_signed(x: Array, select: Callable[[Array], Selected]) -> Any:
    """Select among signed integers that have the order of `x`, if that is of no use as it is."""
    if x.dtype not in _SIGNED:
        return NotImplemented
    sign = torch.iinfo(_SIGNED[x.dtype]).min
    found = select(x.to(_SIGNED[x.dtype]) ^ sign)
    return found._replace(values=(found.values ^ sign).to(x.dtype))
