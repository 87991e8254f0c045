"""What stands for an array while a formula is recorded."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from xops._fusion.program import Dtype, Unfusable
from xops.spec import DTypeError

if TYPE_CHECKING:
    from xops._fusion.recording import Recorder

BRANCHES = (
    "the formula branches in Python on an array's values (if, while, and, or, min, max); "
    "write xp.where(condition, a, b), or make the argument keyword-only if it is an option"
)
OVERWRITES = "the formula changes an argument in place; write x = x + y, or x = xp.where(...)"


class NeedsValues(Unfusable):
    """The formula hands an array to a function that converts it to NumPy."""


class Symbol(NDArrayOperatorsMixin):
    """The value of one step. Its operators all arrive at `__array_ufunc__`."""

    device = None

    def __init__(self, recorder: "Recorder", number: int, dtype: Dtype) -> None:
        self.recorder, self.number, self.dtype = recorder, number, dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A formula that asks `isinstance` must take the branch that it takes for NumPy."""
        return np.ndarray

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):  # `hasattr` must not say no
            raise Unfusable
        raise AttributeError(name)

    def __array_namespace__(self, api_version: str | None = None) -> "Recorder":
        return self.recorder

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", (None,))
        if method != "__call__" or options:
            raise Unfusable
        result = self.recorder.call(ufunc, *inputs)
        if target is None:
            return result
        # As in `y += 1`, which every other name for `y` must see too.
        if not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise Unfusable
        self.recorder.overwrite(target, result)
        return target

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        return getattr(self.recorder, function.__name__)(*args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NeedsValues

    def __bool__(self) -> NoReturn:
        raise DTypeError(BRANCHES)
