"""Compiled passes over weighted lanes, which lie one to a row."""

from typing import Any

import numpy as np

from xops._backends.cpu.jit import helper, kernel

_MAGNITUDE = np.iinfo(np.int64).max


@kernel
def weigh(values: Any, weights: Any, where: Any, skip_nan: bool, tallies: Any, bounds: Any) -> None:
    """Zero the weights of what is left out, and make NaN values infinite.

    `tallies` gets each lane's values and NaNs that have weight. `bounds` gets the bits of its least
    and greatest weight, whose order as unsigned integers puts negative ones and NaN last: those
    are compared because a loop over floats that must not lose a NaN does not vectorise.
    """
    bits, none = weights.view(np.uint64), np.float64(np.inf).view(np.uint64)
    for lane in range(values.shape[0]):
        count = nans = 0
        least, most = none, np.uint64(0)
        for at in range(values.shape[1]):
            present = where[lane, at] & (bits[lane, at] << np.uint64(1) != 0)
            nan = values[lane, at] != values[lane, at]
            count += present & (not nan)
            nans += present & nan
            weight = bits[lane, at] * np.uint64(present & (not (nan & skip_nan)))
            bits[lane, at] = weight
            least, most = min(least, weight if weight else none), max(most, weight)
        for at in range(values.shape[1]):
            if values[lane, at] != values[lane, at]:
                values[lane, at] = np.inf
        tallies[0, lane], tallies[1, lane] = count, nans
        bounds[0, lane], bounds[1, lane] = least, most


@kernel
def scale(weights: Any, factor: Any, floor: Any, base: float, digits: Any) -> None:
    """Write each weight, scaled and split in two, into `digits`."""
    for lane in range(weights.shape[0]):
        times, at_least = factor[lane], floor[lane]
        for at in range(weights.shape[1]):
            weight = weights[lane, at]
            number = (max(weight * times, at_least) if weight > 0 else 0.0) * base
            high = np.floor(number)
            digits[0, lane, at] = np.int64(high)
            digits[1, lane, at] = np.int64(np.rint((number - high) * base))


@kernel
def reach(values: Any, digits: Any, targets: Any, bits: int, found: Any) -> None:
    """Quickselect on weights of two digits: weigh what is below a pivot, keep the target's side."""
    length = values.shape[1]
    kept, sides = np.empty(length, values.dtype), np.empty((2, length), np.int64)
    random = np.uint64(0)
    for lane in range(values.shape[0]):
        for row in range(targets.shape[1]):
            need_high, need_low = targets[0, row, lane], targets[1, row, lane]
            left, highs, lows = values[lane], digits[0, lane], digits[1, lane]
            size = length
            while size:  # only an empty lane runs out
                random = random * np.uint64(6364136223846793005) + np.uint64(1)
                pivot = left[(random >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)]
                found[row, lane] = pivot
                under_high = under_low = upto_high = upto_low = 0
                for at in range(size):
                    under, upto = left[at] < pivot, left[at] <= pivot
                    under_high += highs[at] * under
                    under_low += lows[at] * under
                    upto_high += highs[at] * upto
                    upto_low += lows[at] * upto
                below = under_high - need_high + (under_low - need_low >> bits) >= 0
                if not below:
                    if upto_high - need_high + (upto_low - need_low >> bits) >= 0:
                        break
                    need_high, need_low = need_high - upto_high, need_low - upto_low
                to = np.uint64(0)
                for at in range(size):
                    value = left[at]
                    kept[to], sides[0, to], sides[1, to] = value, highs[at], lows[at]
                    to += np.uint64(value < pivot if below else value > pivot)
                left, highs, lows, size = kept, sides[0], sides[1], np.int64(to)


@helper
def _key(bits: Any) -> Any:
    """From a float64's bits, an integer that rises with it. These spread skewed data out."""
    return bits ^ (bits >> 63 & _MAGNITUDE)


@kernel
def tally(values: Any, digits: Any, ends: Any, sums: Any, buckets: Any) -> None:
    """Note each value's bucket and add its digits there. Buckets divide the keys between `ends`."""
    bits = values.view(np.int64)
    low, high = _key(ends.view(np.int64)[0]), _key(ends.view(np.int64)[1])
    low, high = min(low, high), max(low, high)  # the two zeros may come in either order
    shift = np.uint64(0)
    while np.uint64(high - low) >> shift >= np.uint64(sums.shape[1] - 2):
        shift += np.uint64(1)
    for at in range(len(bits)):
        key = _key(bits[at])
        apart = np.uint64((key >= low) + (key > high))  # what lies beyond an end has its own
        buckets[at] = (np.uint64(min(max(key, low), high) - low) >> shift) + apart
    for place in range(len(sums)):
        for at in range(len(bits)):
            sums[place, buckets[at]] += digits[place, at]
