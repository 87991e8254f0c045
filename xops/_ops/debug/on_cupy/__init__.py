"""Guards and prints on a GPU."""

from xops._ops.debug.on_cupy.printing import print_from_device
from xops._ops.debug.on_cupy.scanning import any_found

__all__ = ["any_found", "print_from_device"]
