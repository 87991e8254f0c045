"""Compiling by llvmlite: what it loads, for which processor, and beside what else."""

import ctypes
import gc
import platform
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from llvmlite import binding

from tests import processes
from xops import _fusion as fusion
from xops._backends.cpu import llvm
from xops._backends.device import HOST
from xops._fusion.cpu import loop

ANSWER = "define i64 @answer() { ret i64 42 }"
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


def test_a_formula_loads_llvmlite_when_it_first_runs_and_never_numba():
    processes.run(
        """
        import xops
        assert not {"llvmlite", "xops._fusion.tracing"} & set(sys.modules)
        assert abs(xops.digamma(1.0) + np.euler_gamma) < 1e-15
        assert "llvmlite" in sys.modules and "numba" not in sys.modules
        """,
        XOPS_JIT="auto",
    )


def test_with_no_jit_it_loads_no_llvmlite():
    processes.run(
        """
        import xops
        assert abs(xops.digamma(1.0) + np.euler_gamma) < 1e-15
        assert "llvmlite" not in sys.modules
        """,
        XOPS_JIT="never",
    )


@on_x86
def test_the_oldest_x86_gives_the_bits_of_numpy():
    processes.run(
        """
        import xops
        from xops._backends.cpu import llvm
        def formula(xp, x):
            return xp.floor(x) * xp.exp(x) + xp.round(x * 3) % 2
        assert np.array_equal(xops.elementwise(formula)(x), formula(np, x))
        assert llvm.target() == ("generic", "", 16, False)
        """,
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
    )


@pytest.mark.parametrize(
    ("triple", "target", "add", "multiply_add"),
    [
        ("x86_64", llvm.Target("haswell", "+avx2,+fma", 32, True), "vaddpd.*ymm", "vfmadd.*ymm"),
        ("x86_64", llvm.Target("znver4", "+avx512f,+fma", 64, True), "vaddpd.*zmm", "vfmadd.*zmm"),
        ("aarch64", llvm.Target("neoverse-n1", "+neon", 16, True), "fadd.*2d", "fmla.*2d"),
        ("aarch64", llvm.Target("neoverse-v1", "+sve", 16, True), "fadd.*2d", "fmla.*2d"),
    ],
)
@pytest.mark.parametrize("fastmath", [False, True])
def test_loops_fill_the_vectors_of_the_target_and_fuse_only_under_fastmath(
    monkeypatch, triple, target, add, multiply_add, fastmath
):
    listings = []
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(f"{triple}-linux").create_target_machine(*target[:2])
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")

    def list_assembly(source, *args):
        listings.append(machine.emit_assembly(binding.parse_assembly(source)))
        return list_assembly

    monkeypatch.setattr(llvm, "target", lambda: target)
    monkeypatch.setattr(llvm, "compile_function", list_assembly)
    formula = fusion.Formula(lambda xp, x: x * x + 1, fastmath)
    fusion.specialize(HOST, formula, np.ones(3), dtype="float64")
    assert bool(re.search(add, listings[0])) != fastmath
    assert bool(re.search(multiply_add, listings[0])) == fastmath


def test_machine_code_lives_as_long_as_its_function():
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64)
    kept = llvm.compile_function(ANSWER, "answer", prototype)
    gc.collect()
    addresses = {llvm.compile_function(ANSWER, "answer", prototype).address for _ in range(20)}
    assert len(addresses) < 20
    assert kept() == 42


def test_threads_that_meet_a_layout_together_share_its_gather_function(monkeypatch):
    """Loops hold only its address, so a second copy would be freed while they use it."""

    def slowly(*args, **kwargs):
        time.sleep(0.05)
        return compile_function(*args, **kwargs)

    compile_function, strided = llvm.compile_function, np.ones(8)[::2]
    monkeypatch.setattr(llvm, "compile_function", slowly)
    monkeypatch.setattr(loop, "_gather_function", cache(loop._gather_function.__wrapped__))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: loop._stride_descriptor(strided, (4,), (0,)), range(2))
    assert first == second
    assert loop._gather_function.cache_info().misses == 1


@pytest.mark.skipif(platform.system() != "Linux", reason="forks")
def test_threads_compile_beside_numba_and_forked_children_compile_too():
    processes.run(
        """
        import signal, warnings, numba, xops
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads

        def by_formula(k):
            return xops.elementwise(lambda xp, x: x + k)(np.ones(1))[0] - 1

        def by_numba(k):
            return numba.njit(lambda x: x + k)(0)

        with ThreadPoolExecutor(3) as pool:
            results = pool.map(by_numba, range(3)), pool.map(by_formula, range(12))
            assert [*map(list, results)] == [[*range(3)], [*range(12)]]
            busy = pool.map(by_formula, range(100, 130))
            for k in range(200, 204):
                if not (child := os.fork()):
                    signal.alarm(60)
                    os._exit(int(by_formula(k) != k))
                assert os.waitpid(child, 0)[1] == 0
            assert list(busy) == [*range(100, 130)]
        """
    )
