"""Where the family's formulas run as one kernel."""

from xops._backends import fusion
from xops._backends.places import Array, Place


def fuses(place: Place) -> bool:
    """On CuPy each call costs more than its work, and flushes subnormal float32 to zero.

    Other libraries have little to gain, and a compiler to wait for.
    """
    return place.library == "cupy"


def evaluate(
    place: Place, formula: fusion.Formula, *arrays: Array, dtype: str, compiled: bool = False
) -> Array:
    """`formula` of arrays in `place`, or of NumPy arrays. The host uses Numba if `compiled`."""
    if compiled or fuses(place):
        return fusion.evaluate(place, formula, *arrays, dtype=dtype)
    found = formula.function(place.xp, *map(place.put, arrays))
    return place.xp.astype(found, place.dtype(dtype), copy=False)
