"""Guards: ops that look at an array and hand it back."""

from xops._ops.debug.check import check_numerics
from xops._ops.debug.printing import print_variable

__all__ = ["check_numerics", "print_variable"]
