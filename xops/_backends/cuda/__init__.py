"""Running on a GPU: header-free CUDA C, compiled and launched through CuPy."""

from xops._backends.cuda.kernels import Kernel, blocks_for, by_value, source
from xops._backends.cuda.layouts import Layout

__all__ = ["Kernel", "Layout", "blocks_for", "by_value", "source"]
