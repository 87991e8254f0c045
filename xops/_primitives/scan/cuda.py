"""The scan on a GPU: one read, and one flag back. See scan.cu."""

from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.device import Array, DeviceContext, to_host
from xops._primitives.scan.portable import any_found, bad_bits

_SCAN = cuda.Kernel(cuda.source(__file__, "scan.cu"), "scan")

_THREADS = 256
_WIDEST_LOAD = 16


@any_found.register("cupy")
def any_found_cuda(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> bool:
    magnitude, low, width = bad_bits(x.dtype, nan, inf)
    layout = cuda.Layout.unordered([x], range(x.ndim))
    load = _WIDEST_LOAD if layout.dense and driver.address(x) % _WIDEST_LOAD == 0 else x.itemsize
    loads, rest = divmod(x.nbytes, load)
    found = ctx.xp.zeros(1, dtype="bool")
    _SCAN(
        cuda.blocks_for(loads, 4 * _THREADS, _THREADS),
        _THREADS,
        *(x, layout, loads, rest // low.itemsize, magnitude, low, low.dtype.type(width), found),
        Raw=f"u{8 * low.itemsize}",
        PARTS=load // low.itemsize,
        RANK=layout.rank,
    )
    return bool(to_host(found)[0])
