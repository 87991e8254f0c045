"""Dispatch from a portable function to the version that is tuned for an array library."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from importlib import import_module
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from xops._backends.device import DeviceContext

P = ParamSpec("P")
R = TypeVar("R")


class Primitive(Generic[P, R]):
    """A function with a portable definition, and tuned versions that are registered by library.

    A tuned version may return NotImplemented to leave a call to the portable one.
    """

    def __init__(
        self, portable: Callable[Concatenate[DeviceContext, P], R], modules: dict[str, str]
    ) -> None:
        update_wrapper(self, portable)
        self.portable = portable
        self.modules = modules
        """By library, the module that registers its tuned version."""
        self._tuned: dict[str, Callable[..., Any]] = {}

    def __call__(self, ctx: DeviceContext, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if ctx.library in self.modules:
            result = self.tuned(ctx.library)(ctx, *args, **kwargs)
            if result is not NotImplemented:
                return result
        return self.portable(ctx, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.portable.__qualname__

    def register(
        self, library: str
    ) -> Callable[
        [Callable[Concatenate[DeviceContext, P], R]], Callable[Concatenate[DeviceContext, P], R]
    ]:
        """Return a decorator that makes a function the tuned version for `library`."""
        if library not in self.modules:
            raise LookupError(f"{self.portable.__name__} declares no module for {library}")

        def decorate(
            tuned: Callable[Concatenate[DeviceContext, P], R],
        ) -> Callable[Concatenate[DeviceContext, P], R]:
            self._tuned[library] = tuned
            return tuned

        return decorate

    def tuned(self, library: str) -> Callable[..., Any]:
        """Return the version for `library`, importing its module on first use."""
        if library not in self._tuned:
            package = sys.modules[self.__module__].__package__
            module = import_module(self.modules[library], package)
            if library not in self._tuned:
                raise LookupError(
                    f"{module.__name__} registers no {self.portable.__name__} for {library}"
                )
        return self._tuned[library]


def primitive(
    **modules: str,
) -> Callable[[Callable[Concatenate[DeviceContext, P], R]], Primitive[P, R]]:
    """Declare a primitive, and for each library the module that registers its tuned version.

    `@primitive(numpy=".cpu")` imports the sibling module `cpu` when the first NumPy array comes
    by, so no backend loads before it is needed.
    """
    return lambda portable: Primitive(portable, modules)
