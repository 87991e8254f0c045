"""The conditions under which an op's code runs: at the call, or later in a task or callback."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from xops._backends import standard
from xops._backends.cpu import float_mode, threads
from xops._backends.device import Array, is_traced, to_host
from xops.spec import XopsError

T = TypeVar("T")

_op: ContextVar[str] = ContextVar("op", default="xops")


def current_op() -> str:
    """Return the name of the op that is running."""
    return _op.get()


@np.errstate(all="ignore")
def run_as(op: str, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `work` for `op`: errors bear its name, NaN raises no warning, and subnormals count."""
    token = _op.set(op)
    try:
        return float_mode.call_in_default(work, *args, **kwargs)
    except XopsError as error:
        error.op = error.op or op
        raise
    except Exception as error:
        if failure := standard.as_failure(error):
            failure.op = op
            raise failure from error
        raise
    finally:
        _op.reset(token)


def is_traced_by_dynamo() -> bool:
    """Return whether `torch.compile` is tracing the caller. It cannot follow plans or kernels."""
    # Another thread may be halfway through importing PyTorch.
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and compiler.is_dynamo_compiling()


def is_watched_by_dynamo() -> bool:
    """Return whether `torch.compile`, having left the caller to Python, would trace its callees."""
    frames: Any = sys.modules.get("torch._C._dynamo.eval_frame")
    return hasattr(frames, "get_eval_frame_callback") and bool(frames.get_eval_frame_callback())


def graph_namespace(*arguments: Any) -> Any:
    """Return PyTorch's namespace if `arguments` hold a tensor of a graph that it is capturing."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    for argument in arguments:
        if isinstance(argument, tensor):
            from array_api_compat import torch as xp

            from xops._backends.torch import is_fake

            if is_traced_by_dynamo() or is_fake(argument):
                return xp
    return None


class Deferred:
    """Work of the running op that another engine will call later: a Dask task, a JAX callback.

    That engine has threads of its own, so the work stays on the one that calls it.
    """

    def __init__(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.op, self.work, self.args, self.kwargs = current_op(), work, args, kwargs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with threads.single_threaded():
            return run_as(self.op, self.work, *self.args, *args, **self.kwargs, **kwargs)

    @property
    def __name__(self) -> str:
        return self.op


def host_callback(work: Callable[..., None], *arrays: Array) -> None:
    """Call `work` with host copies of small arrays: now, or under `jax.jit` when they exist."""
    if any(map(is_traced, arrays)):
        sys.modules["jax"].debug.callback(Deferred(host_callback, work), *arrays)
    else:
        work(*map(to_host, arrays))
