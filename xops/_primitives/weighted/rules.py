"""The rules about weights, as elementwise functions.

The portable code calls them on arrays, and the host's kernels compile the same functions for
scalars and vectors. So they use only operators and what `cpu.scalars` has of `xp`.
"""

from collections.abc import Sequence
from typing import Any

from xops._primitives.select.arithmetic import TOLERANCE_ULPS, rank_tolerance


def classify(has_weight: Any, wanted: Any, is_nan: Any, skip_nan: bool) -> tuple[Any, Any, Any]:
    """Return the masks of the values that count, the NaNs that do, and the weights that are used.

    A weight of zero leaves its value out, as `where` does. An unused weight may be anything.
    """
    present = has_weight & wanted
    counted = present & ~is_nan
    return counted, present & is_nan, counted if skip_nan else present


def scale_factor(xp: Any, greatest: Any, max_exponent: float) -> Any:
    """Return the factor that brings a lane's greatest weight near 1, and always below 4.

    It is a power of two, which leaves whole weights exact.
    """
    return 2.0 ** -xp.clip(xp.floor(xp.log2(greatest)), -max_exponent, max_exponent)


def normalize(
    xp: Any, weight: Any, least: Any, greatest: Any, factor: Any, resolution: float
) -> Any:
    """Return a weight at the scale of the fixed-point format, given its lane's bounds.

    Equal weights all become 1, which gives the unweighted result. Only zero becomes zero.
    """
    scaled = weight * factor
    scaled = xp.where(scaled > resolution, scaled, resolution)
    return xp.where(weight > 0, xp.where(least == greatest, 1.0, scaled), 0.0)


def split_limb(xp: Any, number: Any, base: float, is_last: bool) -> tuple[Any, Any]:
    """Return the leading limb of `number`, as a float, and the number that the others make up."""
    shifted = number * base
    limb = xp.round(shifted) if is_last else xp.floor(shifted)
    return limb, shifted - limb


def target(
    xp: Any, q: Any, exceeds: Any, total: Sequence[Any], base: float, resolution: float
) -> Any:
    """Return the running sum that `q` asks for, as a float, from the limbs of a lane's total."""
    whole: Any = 0.0
    for limb in range(len(total) - 1, -1, -1):
        whole = (whole + total[limb]) / base
    rank = q * whole
    tolerance = rank_tolerance(rank)
    just_beyond = tolerance + tolerance / TOLERANCE_ULPS + resolution
    moved = rank + xp.where(exceeds, just_beyond, -tolerance)
    return xp.where(moved > resolution, moved, resolution)


def target_limb(xp: Any, q: Any, limb: Any, total_limb: Any) -> Any:
    """Return a limb of `target`, or for `q` = 1 that of the total, which a float cannot hold."""
    return xp.where(q == 1, total_limb, limb)


def falls_short(sums: Sequence[Any], targets: Sequence[Any], bits: int) -> Any:
    """Return `sums < targets`, exactly. Their limbs may be negative, or wider than `bits`."""
    last = len(sums) - 1
    gap = sums[last] - targets[last]
    for limb in range(last - 1, -1, -1):
        gap = sums[limb] - targets[limb] + (gap >> bits)
    return gap < 0
