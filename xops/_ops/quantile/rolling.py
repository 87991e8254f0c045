"""The three public functions on moving windows."""

from collections.abc import Sequence
from typing import Any

from xops._ops.quantile.methods import MethodName
from xops._ops.quantile.rolling_plan import MEDIAN_FILTER, ROLLING_MEDIAN, ROLLING_QUANTILE
from xops._primitives.sliding.window import Mode
from xops.spec.typing import ArrayLike, ArrayT, Axis, NumPyLike


@ROLLING_QUANTILE.public
def rolling_quantile(
    x: ArrayT | NumPyLike,
    q: ArrayLike,
    window: int | Sequence[int],
    axis: Axis = -1,
    *,
    method: MethodName = "linear",
    center: bool = False,
    mode: Mode | None = None,
    min_count: int | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
) -> ArrayT:
    """Compute the exact `q`-th quantiles of the window at each element of `x`.

    NaN and masked values are left out of a window. An infinity is a value like any other.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library.
    q : number, list, or eager or traced array
        The quantiles to compute, in [0, 1].
    window : int or tuple of ints
        The window's size: one for all of `axis`, or one for each. It may exceed the axis's length.
    axis : int, str or tuple of those, default -1
        The axes that the window spans, by position or by xarray dimension. None stands for all.
    method : str, default "linear"
        What to take when `q` falls between two values: any method of `quantile`.
    center : bool, default False
        Cover ``i - window // 2`` to ``i + (window - 1) // 2``, rather than end at element ``i``.
    mode : {"reflect", "mirror", "nearest", "wrap"}, optional
        How to extend `x` beyond its edges, as in `scipy.ndimage`. By default windows are cut there.
    min_count : int, optional
        The fewest values that give a result. By default the window's full size.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a window with too few values. By default NaN or NaT.

    Returns
    -------
    array
        Of `x`'s library, with the axes of `q` and then those of `x`. It has `x`'s dtype, but
        integers and bools give float64 under the methods that interpolate.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, `window` does not match `axis`, or `where` does not
        fit `x`.
    DomainError
        If `q`, `window` or `min_count` is out of range, or a window has too few values and the
        result's dtype has no NaN and no `fill_value`.

    See Also
    --------
    rolling_median : The same, for `q` of 0.5.
    median_filter : A centered median that keeps the dtype.
    nanquantile : Quantiles of whole axes.

    Examples
    --------
    >>> import xops
    >>> xops.rolling_quantile([4, 0, 8, 2, 6], [0.25, 1], 3)
    array([[nan, nan,  2.,  1.,  4.],
           [nan, nan,  8.,  8.,  8.]])
    >>> xops.rolling_quantile([4, 0, 8, 2, 6], 0, 3, method="lower", center=True, mode="wrap")
    array([0, 0, 0, 2, 2])
    """
    return ROLLING_QUANTILE.call(locals())


@ROLLING_MEDIAN.public
def rolling_median(
    x: ArrayT | NumPyLike,
    window: int | Sequence[int],
    axis: Axis = -1,
    *,
    center: bool = False,
    mode: Mode | None = None,
    min_count: int | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
) -> ArrayT:
    """Compute the exact median of the window at each element of `x`.

    NaN and masked values are left out of a window. An infinity is a value like any other.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library.
    window : int or tuple of ints
        The window's size: one for all of `axis`, or one for each. It may exceed the axis's length.
    axis : int, str or tuple of those, default -1
        The axes that the window spans, by position or by xarray dimension. None stands for all.
    center : bool, default False
        Cover ``i - window // 2`` to ``i + (window - 1) // 2``, rather than end at element ``i``.
    mode : {"reflect", "mirror", "nearest", "wrap"}, optional
        How to extend `x` beyond its edges, as in `scipy.ndimage`. By default windows are cut there.
    min_count : int, optional
        The fewest values that give a result. By default the window's full size.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a window with too few values. By default NaN or NaT.

    Returns
    -------
    array
        Of `x`'s library and shape. It has `x`'s dtype, but integers and bools give float64.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, `window` does not match `axis`, or `where` does not
        fit `x`.
    DomainError
        If `window` or `min_count` is out of range, or `mode` is unknown.

    See Also
    --------
    rolling_quantile : Any quantiles, by any method.
    median_filter : A centered median that keeps the dtype.

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.rolling_median([1, np.inf, 3, 5], 3)
    array([nan, nan,  3.,  5.])
    >>> xops.rolling_median([1, np.nan, 3, 5], 3, center=True, min_count=1)
    array([1., 2., 4., 4.])
    """
    return ROLLING_MEDIAN.call(locals())


@MEDIAN_FILTER.public
def median_filter(
    x: ArrayT | NumPyLike,
    size: int | Sequence[int],
    *,
    axes: Axis = None,
    mode: Mode | None = "reflect",
    where: ArrayLike | None = None,
    fill_value: Any = None,
) -> ArrayT:
    """Replace each element of `x` by the median of the box around it.

    Of two middle values it takes the higher, and so equals `scipy.ndimage.median_filter` where
    nothing is missing. NaN and masked values are left out, and so are filled from their neighbors.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library.
    size : int or tuple of ints
        The box's size: one for all of `axes`, or one for each. It may exceed the axis's length.
    axes : int, str or tuple of those, optional
        The axes that the box spans, by position or by xarray dimension. By default all.
    mode : {"reflect", "mirror", "nearest", "wrap"} or None, default "reflect"
        How to extend `x` beyond its edges, as in `scipy.ndimage`. None cuts the boxes there.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a box with no values left. By default NaN or NaT.

    Returns
    -------
    array
        Of `x`'s library, shape and dtype.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, `size` does not match `axes`, or `where` does not
        fit `x`.
    DomainError
        If `size` is out of range, `mode` is unknown, or a box has no values left and the dtype has
        no NaN and no `fill_value`.

    See Also
    --------
    rolling_median : A median that interpolates, with a least number of values.
    rolling_quantile : Any quantiles, by any method.

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.median_filter(np.uint8([[1, 1, 2], [1, 255, 2], [1, 2, 2]]), 3)
    array([[1, 1, 2],
           [1, 2, 2],
           [1, 2, 2]], dtype=uint8)
    """
    return MEDIAN_FILTER.call(locals())
