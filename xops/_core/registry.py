"""Finding an op's declaration, and asking it what a call would give."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from xops._core.op import OPS, Op
from xops.spec import DomainError, DTypeError


def list_ops() -> list[str]:
    """The names of all ops, in alphabetical order and without synonyms."""
    return sorted({op.name for op in OPS.values()})


def get_op(name: str) -> Op[Any]:
    """The declaration of the op with this name or synonym."""
    if isinstance(name, str) and name in OPS:
        return OPS[name]
    from difflib import get_close_matches

    (closest,) = get_close_matches(str(name), OPS, n=1, cutoff=0)
    raise DomainError(f"get_op: there is no op named {name!r}; the closest is {closest!r}")


def infer(op: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The `ArraySpec` of an op's result (a list of them for a partition), without running it.

    `op` is a function or its name. The other arguments are the op's own, and any array may be
    replaced by an `ArraySpec`. It raises what the call would, and reads no lazy data. A size that
    depends on values that it was not given is None.
    """
    declared = get_op(op) if isinstance(op, str) else getattr(op, "op", op)
    if not isinstance(declared, Op):
        raise DTypeError(f"infer: op is {op!r}; it must be an xops function or the name of one")
    bound = signature(declared.function).bind(*args, **kwargs)
    bound.apply_defaults()
    return declared.infer(bound.arguments)
