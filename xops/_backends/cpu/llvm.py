"""Compiling the text of an LLVM module to a function, by llvmlite alone.

That takes a tenth of the time that importing Numba does. Each function has a context and an engine
of its own, and llvmlite serializes calls into LLVM, so Numba may compile beside it on any thread.
"""

import os
import threading
import weakref
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from llvmlite import binding

Function: TypeAlias = Any
"""A ctypes function, which releases the GIL, with its `address`. It owns its machine code."""

# A fork waits for this lock, so that no child finds llvmlite's own held by a thread that it lacks.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
# The engines of functions that are gone. The garbage collector must not wait for the lock.
_unused_engines: list[tuple[Any, Any]] = []


class Target(NamedTuple):
    """The processor that code is compiled for."""

    name: str
    features: str
    vector_bytes: int
    has_fma: bool


@cache
def target() -> Target:
    """Return this processor, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe."""
    with lock:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        name = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
        features = os.environ.get("NUMBA_CPU_FEATURES", "" if name == "generic" else None)
        if features is None:
            features = binding.get_host_cpu_features().flatten()
        is_x86 = binding.get_process_triple().startswith("x86")
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    vector_bytes = 64 if "avx512f" in enabled else 32 if enabled & {"avx", "avx2"} else 16
    return Target(name, features, vector_bytes, has_fma="fma" in enabled or not is_x86)


def compile_function(source: str, name: str, prototype: Any, optimize: bool = False) -> Function:
    """Compile a module and return its function `name`, whose ctypes type is `prototype`.

    LLVM's optimizer and vectorizer run only if asked to, as they take most of the time.
    """
    with lock:
        while _unused_engines:
            for resource in _unused_engines.pop():
                resource.close()
        context, machine = binding.create_context(), _target_machine()
        module = binding.parse_assembly(source, context)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if optimize:
            passes = binding.create_pass_builder(machine, binding.PipelineTuningOptions(3))
            passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        address = engine.get_function_address(name)
    function = prototype(address)
    function.address = address
    weakref.finalize(function, _unused_engines.append, (engine, context))
    return function


def _target_machine() -> Any:
    """Return a new one, since an engine takes over the machine that it is given."""
    processor = target()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        processor.name, processor.features, opt=2, jit=True
    )
