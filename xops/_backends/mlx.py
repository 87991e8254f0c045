"""MLX, whose namespace falls a little short of the array API standard."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np

from xops._backends.standard import failure

# MLX places arrays by itself, its arrays are values, and its sorts are always stable.
_NEEDLESS_KEYWORDS = ("device", "copy", "stable")
# These give uint32, which would wrap below zero.
_INDEX_FUNCTIONS = ("argsort", "argmin", "argmax", "searchsorted")


class StandardMLX:
    """`mlx.core` with the standard's signatures."""

    bool = mx.bool_

    def __getattr__(self, name: str) -> Any:
        found = getattr(mx, name)
        is_function = callable(found) and not isinstance(found, type)
        return partial(_call, name, found) if is_function else found

    def asarray(self, values: Any, /, *, dtype: Any = None, **placement: Any) -> Any:
        if dtype is None and getattr(values, "dtype", None) is np.dtype("float64"):
            dtype = mx.float64  # MLX would narrow it
        if dtype is not None and dtype == mx.uint64 and isinstance(values, int):
            values = np.array(values, "uint64")  # MLX takes no int beyond int64
        return _call("asarray", mx.asarray, values, dtype=dtype, **placement)

    def cumulative_sum(
        self, x: Any, /, *, axis: Any = 0, dtype: Any = None, include_initial: Any = False
    ) -> Any:
        if include_initial:
            x = mx.pad(x, [(int(each == axis % x.ndim), 0) for each in range(x.ndim)])
        return mx.cumsum(x if dtype is None else x.astype(dtype), axis)

    def exp(self, x: Any, /) -> Any:
        if x.dtype == mx.float32 and mx.default_device() == mx.cpu:  # there it is off by 30 eps
            return mx.exp(x.astype(mx.float64)).astype(x.dtype)
        return mx.exp(x)

    def signbit(self, x: Any, /) -> Any:
        return x.view(getattr(mx, f"int{8 * x.itemsize}")) < 0

    def copysign(self, x1: Any, x2: Any, /) -> Any:
        return mx.where(self.signbit(x2), -abs(x1), abs(x1))


def _call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    kwargs = {key: value for key, value in kwargs.items() if key not in _NEEDLESS_KEYWORDS}
    if name in ("take", "take_along_axis"):  # `mx.grad` would try to follow the indices
        args = args[0], mx.stop_gradient(args[1])
    try:
        result = function(*args, **kwargs)
    except (TypeError, ValueError) as error:
        raise failure("mlx", name, error) from error
    return result.astype(mx.int32) if name in _INDEX_FUNCTIONS else result


def to_host(array: Any) -> np.ndarray[Any, Any]:
    """Compute `array` and copy it to NumPy. That cannot be done under `mx.compile` or `mx.vmap`."""
    if array.dtype == mx.bfloat16:
        array = array.astype(mx.float32)
    _call("eval", mx.eval, array)
    return np.array(array)
