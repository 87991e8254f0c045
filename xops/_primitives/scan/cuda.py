"""The scan on a GPU: one read, and one flag back. See scan.cu."""

from xops._backends import cuda
from xops._backends.cuda import driver
from xops._backends.device import Array, DeviceContext, to_host
from xops._primitives.scan.portable import bad_bits, has_bad

_SCAN = cuda.Kernel(cuda.source(__file__, "scan.cu"), "scan")

_THREADS = 256
_WIDEST_LOAD = 16  # bytes
_LOADS_PER_THREAD = 4  # AT_ONCE in scan.cu


@has_bad.register("cupy")
def has_bad_cuda(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> bool:
    magnitude, low, width = bad_bits(x.dtype, nan, inf)
    layout = cuda.Layout.unordered([x], range(x.ndim))
    load = _WIDEST_LOAD if layout.dense and driver.address(x) % _WIDEST_LOAD == 0 else x.itemsize
    loads, rest = divmod(x.nbytes, load)
    flag = ctx.xp.zeros(1, dtype="bool")
    _SCAN(
        cuda.blocks_for(loads, _LOADS_PER_THREAD * _THREADS, _THREADS),
        _THREADS,
        *(x, layout, loads, rest // low.itemsize, magnitude, low, width, flag),
        Raw=f"u{8 * low.itemsize}",
        PARTS=load // low.itemsize,
        RANK=layout.rank,
    )
    return bool(to_host(flag)[0])
