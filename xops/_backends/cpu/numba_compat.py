"""Numba's private interfaces."""

from collections.abc import Iterator
from typing import Any

from numba.core import datamodel, imputils, pythonapi
from numba.core.extending import _Intrinsic
from numba.core.typing import templates
from numba.extending import is_jitted


def definition_of(value: Any) -> tuple[Any, ...]:
    """Return the Python function and options of a jitted function or an intrinsic, else `()`."""
    if is_jitted(value):
        return value.py_func, value.targetoptions, dict(value.locals)
    if isinstance(value, _Intrinsic):
        return value._defn, value._prefer_literal, value._ctor_kwargs
    return ()


def extensions() -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield what was registered through `numba.extending`, each with what it was registered for."""
    typing, lowering = templates.builtin_registry, imputils.builtin_registry
    for template in (*typing.functions, *typing.attributes):
        members = vars(template)
        if "_overload_func" in members:
            options = str(members.get("_jit_options")), members.get("_attr")
            yield template._overload_func, (template.key, *options)
        elif issubclass(template, templates.CallableTemplate) and "generic" in members:
            yield _registered(template.generic), (template.key,)
    for implementation, name, kinds in (*lowering.functions, *lowering.getattrs):
        if implementation is not name:  # else an intrinsic's, entered when it was first called
            yield _registered(implementation), (name, *kinds)
    for implementation, kinds in (*lowering.casts, *lowering.constants):
        yield implementation, tuple(kinds)
    conversions = pythonapi._boxers.functions, pythonapi._unboxers.functions
    for table in (datamodel.default_manager._handlers, *conversions):
        for kind, implementation in table.items():
            yield implementation, (kind,)


def _registered(function: Any) -> Any:
    """Return the function that a decorator was given, of which Numba may keep only a wrapper."""
    code = getattr(function, "__code__", None)
    for name in ("typing_func", "impl"):
        if code and name in code.co_freevars and function.__module__.startswith("numba."):
            return function.__closure__[code.co_freevars.index(name)].cell_contents
    return function
