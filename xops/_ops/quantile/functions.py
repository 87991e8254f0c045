"""The six public functions."""

from typing import Any

from xops._backends.device import Array
from xops._ops.quantile.declarations import (
    MEDIAN,
    NANMEDIAN,
    NANPERCENTILE,
    NANQUANTILE,
    PERCENTILE,
    QUANTILE,
)

Axis = int | str | tuple[int | str, ...] | None


@PERCENTILE.public
def percentile(
    x: Array,
    q: Any,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Array | None = None,
    where: Array | None = None,
    fill_value: Any = None,
) -> Array:
    """The exact `q`-th percentiles of `x`.

    The values that one result reduces are its *lane*. One NaN in a lane makes its result NaN.

    Args:
        x: Real numbers, bools, dates or durations. Masked values are left out.
        q: A number, list or eager array, in [0, 100].
        axis: The axis or axes to reduce; None for all.
        method: One of NumPy's thirteen, or "nearest_lower": the nearest rank, ties to the lower.
        keepdims: Keep the reduced axes, with size 1.
        weights: For "inverted_cdf" only. Shaped like the reduced axes, or of `x`'s rank and
            broadcast to it. A value of weight zero is left out.
        where: Bools that broadcast to `x`. Values are left out where it is false.
        fill_value: The result for a lane with nothing left; by default NaN.

    Returns:
        An array of shape `q.shape` + the kept axes, in `x`'s dtype; but integers and bool give
        float64 under the methods that interpolate.
    """
    return PERCENTILE.call(locals())


@QUANTILE.public
def quantile(
    x: Array,
    q: Any,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Array | None = None,
    where: Array | None = None,
    fill_value: Any = None,
) -> Array:
    """`percentile`, with `q` in [0, 1]."""
    return QUANTILE.call(locals())


@MEDIAN.public
def median(
    x: Array,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    where: Array | None = None,
    fill_value: Any = None,
) -> Array:
    """The 50th `percentile`: the middle value of each lane, or the mean of the middle two."""
    return MEDIAN.call(locals())


@NANPERCENTILE.public
def nanpercentile(
    x: Array,
    q: Any,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Array | None = None,
    where: Array | None = None,
    fill_value: Any = None,
) -> Array:
    """`percentile`, leaving out NaN and NaT."""
    return NANPERCENTILE.call(locals())


@NANQUANTILE.public
def nanquantile(
    x: Array,
    q: Any,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: Array | None = None,
    where: Array | None = None,
    fill_value: Any = None,
) -> Array:
    """`quantile`, leaving out NaN and NaT."""
    return NANQUANTILE.call(locals())


@NANMEDIAN.public
def nanmedian(
    x: Array,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    where: Array | None = None,
    fill_value: Any = None,
) -> Array:
    """`median`, leaving out NaN and NaT."""
    return NANMEDIAN.call(locals())
