"""Numba's private interfaces. `is_usable` checks them; if it fails, NumPy does the work.

Numba is imported within each function, so that this module can be asked whether to load it.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

# Numba's settings that change the code it generates.
_SETTINGS = "OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT"


@cache
def is_usable() -> bool:
    """Load Numba, and return whether it can compile and has all that this module relies on."""
    try:
        import numba
        from numba.core import caching, compiler, cpu, imputils, serialize
        from numba.core.runtime import rtsys

        if numba.config.DISABLE_JIT:
            return False
        dispatcher = numba.njit(lambda: None)
        definition_of(dispatcher), definition_of(numba.extending.intrinsic(lambda typing: None))
        list(extensions()), target(dispatcher.targetctx), compiler_lock().is_locked()
    except (ImportError, AttributeError, TypeError, ValueError):
        return False
    except RuntimeError:  # Python has begun to exit
        return False
    required = {
        dispatcher: ["_cache", "overloads"],
        caching.NullCache: ["load_overload", "save_overload"],
        compiler.CompileResult: ["_reduce", "_rebuild", "entry_point"],
        cpu.CPUTargetOptions: ["_nrt"],
        imputils: ["impl_ret_borrowed"],
        rtsys: ["initialize"],
        serialize: ["dumps"],
    }
    return all(hasattr(owner, name) for owner, names in required.items() for name in names)


def compiler_lock() -> Any:
    """Return the lock that a thread holds while it compiles, or None if Numba is not loaded."""
    return getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)


def is_compiling() -> bool:
    """Return whether this thread holds the compiler's lock, as it does within an `@overload`."""
    return hasattr(lock := compiler_lock(), "is_locked") and lock.is_locked()


def target(context: Any) -> tuple[Any, ...]:
    """Return the processor, features and settings that code is generated for."""
    from numba import config

    return *context.codegen().magic_tuple(), *[repr(getattr(config, name)) for name in _SETTINGS]


def disable_reference_counts(dispatcher: Any) -> None:
    """Compile `dispatcher` without Numba's runtime."""
    dispatcher.targetoptions["_nrt"] = False


def entry_point(dispatcher: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    """Return the machine code for `signature`, which checks none of its arguments."""
    known = dispatcher.overloads.get(signature)
    return known.entry_point if known else dispatcher.compile(signature)


def borrow(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Lower an intrinsic that returns its only argument."""
    from numba.core import imputils

    return imputils.impl_ret_borrowed(context, builder, signature.return_type, *arguments)


def set_cache(
    dispatcher: Any,
    read: Callable[[Any, tuple[Any, ...]], bytes | None],
    write: Callable[[Any, bytes], None],
) -> None:
    """Try `read(signature, target)` before each compile, and `write(signature, code)` after it."""
    from numba.core import caching, compiler, serialize
    from numba.core.runtime import rtsys

    class Cache(caching.NullCache):
        def load_overload(self, signature: Any, context: Any) -> Any:
            if (payload := read(signature, target(context))) is None:
                return None
            # Numba's own cache would import all that the compiler knows, SciPy's BLAS included.
            rtsys.initialize(context)
            return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

        def save_overload(self, signature: Any, compiled: Any) -> None:
            if not compiled.library.has_dynamic_globals:  # addresses that hold in one process
                write(signature, serialize.dumps(compiled._reduce()))

    dispatcher._cache = Cache()


def definition_of(value: Any) -> tuple[Any, ...]:
    """Return the Python function and options of a jitted function or an intrinsic, else `()`."""
    from numba.core.extending import _Intrinsic, is_jitted

    if is_jitted(value):
        return value.py_func, value.targetoptions, dict(value.locals)
    if isinstance(value, _Intrinsic):
        return value._defn, value._prefer_literal, value._ctor_kwargs
    return ()


def extensions() -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield what was registered through `numba.extending`, each with what it was registered for."""
    from numba.core import datamodel, imputils, pythonapi
    from numba.core.typing import templates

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
