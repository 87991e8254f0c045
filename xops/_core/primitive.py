"""Dispatch from a portable function to the version that is tuned for a library."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec, TypeVar

from xops._backends.places import Place

P = ParamSpec("P")
R = TypeVar("R")


def primitive(portable: Callable[Concatenate[Place, P], R]) -> Callable[Concatenate[Place, P], R]:
    """Let `on_<library>`, in the same folder, replace `portable` with a function of its name.

    That module loads when an array of its library first comes by. A tuned version may return
    NotImplemented to leave a call to the portable one, which is also at hand as `__wrapped__`.
    """
    family = portable.__module__.rpartition(".")[0]

    @cache
    def tuned_for(library: str) -> Any:
        module = f"{family}.on_{library}"
        return find_spec(module) and getattr(import_module(module), portable.__name__, None)

    @wraps(portable)
    def dispatch(place: Place, /, *args: P.args, **kwargs: P.kwargs) -> R:
        tuned = tuned_for(place.library)
        result = tuned(place, *args, **kwargs) if tuned else NotImplemented
        return portable(place, *args, **kwargs) if result is NotImplemented else result

    return dispatch
