"""Libraries that xops reaches through the array API standard alone, and what they lack of it."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import is_lazy_array

from xops.spec import DTypeError

_libraries: set[str] = set()
"""Those whose arrays have come by."""


class MissingFunctionError(DTypeError, AttributeError):
    """An array library lacks a function of the standard. `hasattr` takes this for a no."""


class Namespace:
    """The namespace of a library that may implement only a part of the standard."""

    def __init__(self, library: str, xp: Any) -> None:
        _libraries.add(library)
        if library == "mlx":
            from xops._backends.mlx import StandardMLX

            xp = StandardMLX()
        self._library, self._xp = library, xp

    def __getattr__(self, name: str) -> Any:
        if (self._library, name) == ("cubed", "take"):  # its own computes the indices
            raise MissingFunctionError("cubed has no lazy function take, which this call needs")
        if (self._library, name) == ("ndonnx", "sum"):
            return partial(_sum_exactly, self._xp)
        if (self._library, name) == ("sparse", "count_nonzero"):
            return lambda x, **options: self._xp.sum(x != 0, **options)
        try:
            return getattr(self._xp, name)
        except AttributeError:
            problem = f"{self._library} has no function {name}, which this call needs"
            raise MissingFunctionError(problem) from None


def _sum_exactly(xp: Any, x: Any, /, *, axis: Any = None, **options: Any) -> Any:
    """Sum int64 along one axis by a running sum. ONNX Runtime's plain sum rounds to float64."""
    if x.dtype != xp.int64 or not isinstance(axis, int) or options or 0 in x.shape:
        return xp.sum(x, axis=axis, **options)
    return xp.cumulative_sum(xp.moveaxis(x, axis, -1), axis=-1)[..., -1]


def failure(library: str, function: str, error: Exception) -> DTypeError:
    """Return the error for a function that a library has, but not for all that it should take."""
    reason = str(error).partition("\n")[0] or type(error).__name__
    return DTypeError(f"{library} cannot run {function} as this call needs it: {reason}")


def as_failure(error: Exception) -> DTypeError | None:
    """Return the `failure` that `error` is, if it came out of a call from xops to such a library.

    Operators and indexing do not pass through the namespace, so only the traceback shows them.
    """
    from traceback import walk_tb

    if isinstance(error, MemoryError | OSError | Warning):
        return None
    calls = [
        (frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name)
        for frame, _ in walk_tb(error.__traceback__)
    ]
    for (caller, _), (package, function) in pairwise(calls):
        if caller == "xops" and package in _libraries:
            return failure(package, function, error)
    return None


def device_of(library: str, array: Any) -> Any:
    """Return the device of `array`, or None if its library has no choice of them."""
    if library == "mlx":  # its arrays are on all devices at once
        return array.__array_namespace__().default_device()
    return None if library == "ndonnx" else getattr(array, "device", None)


def has_values(library: str, array: Any) -> bool:
    """Return whether the values of `array` can be read without computing it."""
    if library == "ndonnx":  # it works out constants at once, but not what follows from an argument
        try:
            array.unwrap_numpy()
        except ValueError:
            return False
        return True
    if library == "mlx" or hasattr(array, "compute"):
        return False
    # This test computes a part of what it is given, which must therefore not be the user's array.
    return not is_lazy_array(array.__array_namespace__().asarray(0))


def to_host(library: str, array: Any) -> np.ndarray[Any, Any]:
    """Copy a small array to NumPy, or raise if it is lazy. MLX computes whatever is looked at."""
    if library == "mlx":
        from xops._backends import mlx

        return mlx.to_host(array)
    if not has_values(library, array):
        raise DTypeError(f"{library} has not computed the values that this call must see")
    if library == "ndonnx":
        return array.unwrap_numpy()
    return array.todense() if library == "sparse" else np.from_dlpack(array, device="cpu")
