"""Running on the host: a thread pool, Numba kernels and their disk cache, and SIMD."""

from xops._backends.cpu.tiering import has_compiled, jit_mode, tiered

__all__ = ["has_compiled", "jit_mode", "tiered"]
