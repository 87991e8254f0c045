"""The former name of `simd.kernel`."""

from xops._backends.cpu.simd import kernel as vector_kernel

__all__ = ["vector_kernel"]
