"""Sortable keys: signed integers that have the order of the values whose bits they hold.

Integers sort fast and alike on every device, subnormal floats included, and let one kernel serve
all dtypes of a width. The key of -0.0 lies just below that of 0.0. NaN has a key beyond the
infinity of its sign, and NaT the least key of all.
"""

from xops._backends.device import Array, DeviceContext
from xops.spec import dtypes


def flips(dtype: str, width: int) -> tuple[int, int]:
    """Return the bits to flip in negative values and in all values, for a dtype of `width` bits.

    The same flips turn a key back into its value.
    """
    sign = -(1 << width - 1)
    kind = dtypes.kind_of(dtype)
    if kind == "float":  # sign and magnitude become two's complement
        return ~sign, 0
    # A bool is an unsigned byte, since any byte but 0 is true: Pillow's is 255.
    return 0, sign if kind in ("unsigned", "bool") else 0


def to_keys(ctx: DeviceContext, values: Array) -> Array:
    """Return the keys of `values`, which have at most 64 bits and native byte order.

    The standard cannot reinterpret bits, so the array needs `view`, as those of NumPy, CuPy,
    PyTorch and JAX have. The keys of signed integers and times may share their memory.
    """
    bits = values.view(ctx.dtype(f"int{8 * values.dtype.itemsize}"))
    return _flip(bits, ctx.dtype_name(values.dtype))


def from_keys(ctx: DeviceContext, keys: Array, dtype: object) -> Array:
    """Return the values that have these keys, in the library's own `dtype`."""
    return _flip(keys, ctx.dtype_name(dtype)).view(dtype)


def is_ungatherable(ctx: DeviceContext, values: Array) -> bool:
    """Return whether a gather needs the keys of `values`: PyTorch's lacks wide unsigned dtypes."""
    return ctx.library == "torch" and ctx.dtype_name(values.dtype) in ("uint16", "uint32", "uint64")


def _flip(bits: Array, dtype: str) -> Array:
    width = 8 * bits.dtype.itemsize
    in_negative, in_all = flips(dtype, width)
    if not in_negative:
        return bits ^ in_all if in_all else bits
    keys = bits >> width - 1
    keys &= in_negative
    keys ^= bits
    return keys
