"""Moving rows on a GPU."""

from xops._backends.cuda import driver
from xops._backends.places import Place
from xops._ops.routing.on_cupy.splitting import split_rows
from xops._ops.routing.on_cupy.stitching import scatter_rows, stitch_rows

__all__ = ["memory", "scatter_rows", "split_rows", "stitch_rows"]


def memory(place: Place) -> int:
    return driver.memory()
