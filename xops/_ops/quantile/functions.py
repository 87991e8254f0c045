"""The six public functions."""

from typing import Any

from xops._ops.quantile.declarations import (
    MEDIAN,
    NANMEDIAN,
    NANPERCENTILE,
    NANQUANTILE,
    PERCENTILE,
    QUANTILE,
)
from xops._ops.quantile.methods import MethodName
from xops.spec.typing import ArrayLike, ArrayT, Axis, NumPyLike


@PERCENTILE.public
def percentile(
    x: ArrayT | NumPyLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: MethodName = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
    min_count: int = 1,
    by: Any = None,
    num_groups: int | None = None,
    window: int | None = None,
) -> ArrayT:
    """Compute the exact `q`-th percentiles of `x`.

    A *lane* is the set of values that one result reduces. One NaN in a lane makes its result NaN.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library. Masked values are left out.
    q : number, list, or eager or traced array
        The percentiles to compute, in [0, 100].
    axis : int, str or tuple of those, optional
        The axes to reduce, by position or by xarray dimension. By default all.
    method : str, default "linear"
        What to take when `q` falls between two values, as in `numpy.percentile`: "inverted_cdf",
        "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen",
        "weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint" or
        "nearest". Or "nearest_lower": the nearest rank, with ties to the lower.
    keepdims : bool, default False
        Keep the reduced axes, with size 1.
    weights : array, optional
        Shaped like the reduced axes, or of `x`'s rank and broadcast to it. They may have any scale
        under "inverted_cdf" and "averaged_inverted_cdf"; else they are whole numbers that repeat
        their values. A value of weight zero is left out.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a lane with too few values left. By default NaN or NaT.
    min_count : int, default 1
        The fewest values from which a lane gets a result.
    by : array of int, optional
        Ids, shaped as `weights` may be. Each group of each lane gets a result, along an axis in
        the place of the first reduced one. On xarray, whatever `groupby` takes for one variable.
    num_groups : int, optional
        By default the greatest id + 1. Lazy or traced ids need it.
    window : int, optional
        With `by` and one reduced axis, each member brings so many values, centered on it.

    Returns
    -------
    array
        Of `x`'s library, with the axes of `q` and then those that are kept. It has `x`'s dtype,
        but integers and bools give float64 under the methods that interpolate.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, or `where`, `weights` or `by` do not fit `x`.
    DomainError
        If `q` or an id is out of range, a weight is negative, not finite or not whole where it must
        be, or a lane is empty and the result's dtype has no NaN and no `fill_value`.

    See Also
    --------
    quantile : The same, with `q` in [0, 1].
    nanpercentile : The same, leaving out NaN.
    median : The 50th percentile.

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.percentile([[1, 2, 4], [10, 20, 40]], [25, 50], axis=1)
    array([[ 1.5, 15. ],
           [ 2. , 20. ]])
    >>> xops.percentile([2, 7, np.inf], 50)
    np.float64(7.0)
    """
    return PERCENTILE.call(locals())


@QUANTILE.public
def quantile(
    x: ArrayT | NumPyLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: MethodName = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
    min_count: int = 1,
    by: Any = None,
    num_groups: int | None = None,
    window: int | None = None,
) -> ArrayT:
    """Compute the exact `q`-th quantiles of `x`.

    A *lane* is the set of values that one result reduces. One NaN in a lane makes its result NaN.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library. Masked values are left out.
    q : number, list, or eager or traced array
        The quantiles to compute, in [0, 1].
    axis : int, str or tuple of those, optional
        The axes to reduce, by position or by xarray dimension. By default all.
    method : str, default "linear"
        What to take when `q` falls between two values, as in `numpy.quantile`: "inverted_cdf",
        "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen",
        "weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint" or
        "nearest". Or "nearest_lower": the nearest rank, with ties to the lower.
    keepdims : bool, default False
        Keep the reduced axes, with size 1.
    weights : array, optional
        Shaped like the reduced axes, or of `x`'s rank and broadcast to it. They may have any scale
        under "inverted_cdf" and "averaged_inverted_cdf"; else they are whole numbers that repeat
        their values. A value of weight zero is left out.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a lane with too few values left. By default NaN or NaT.
    min_count : int, default 1
        The fewest values from which a lane gets a result.
    by : array of int, optional
        Ids, shaped as `weights` may be. Each group of each lane gets a result, along an axis in
        the place of the first reduced one. On xarray, whatever `groupby` takes for one variable.
    num_groups : int, optional
        By default the greatest id + 1. Lazy or traced ids need it.
    window : int, optional
        With `by` and one reduced axis, each member brings so many values, centered on it.

    Returns
    -------
    array
        Of `x`'s library, with the axes of `q` and then those that are kept. It has `x`'s dtype,
        but integers and bools give float64 under the methods that interpolate.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, or `where`, `weights` or `by` do not fit `x`.
    DomainError
        If `q` or an id is out of range, a weight is negative, not finite or not whole where it must
        be, or a lane is empty and the result's dtype has no NaN and no `fill_value`.

    See Also
    --------
    percentile : The same, with `q` in [0, 100].
    nanquantile : The same, leaving out NaN.

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.quantile([0, 1, 2, 3], 1 / 3, method="lower")
    np.int64(1)
    >>> xops.quantile([1, 4, 10], 0.5, method="inverted_cdf", weights=[1, 1, 5])
    np.int64(10)
    """
    return QUANTILE.call(locals())


@MEDIAN.public
def median(
    x: ArrayT | NumPyLike,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
    min_count: int = 1,
    by: Any = None,
    num_groups: int | None = None,
    window: int | None = None,
) -> ArrayT:
    """Compute the middle value of each lane of `x`, or the mean of the middle two.

    A *lane* is the set of values that one result reduces. One NaN in a lane makes its result NaN.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library. Masked values are left out.
    axis : int, str or tuple of those, optional
        The axes to reduce, by position or by xarray dimension. By default all.
    keepdims : bool, default False
        Keep the reduced axes, with size 1.
    weights : array, optional
        Of any scale. Shaped like the reduced axes, or of `x`'s rank and broadcast to it. A value of
        weight zero is left out.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a lane with too few values left. By default NaN or NaT.
    min_count : int, default 1
        The fewest values from which a lane gets a result.
    by : array of int, optional
        Ids, shaped as `weights` may be. Each group of each lane gets a result, along an axis in
        the place of the first reduced one. On xarray, whatever `groupby` takes for one variable.
    num_groups : int, optional
        By default the greatest id + 1. Lazy or traced ids need it.
    window : int, optional
        With `by` and one reduced axis, each member brings so many values, centered on it.

    Returns
    -------
    array
        Of `x`'s library, with the axes that are kept. Integers and bools give float64; other
        dtypes are kept.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, or `where`, `weights` or `by` do not fit `x`.
    DomainError
        If an id is out of range, a weight is negative or not finite, or `fill_value` does not fit
        the result's dtype.

    See Also
    --------
    nanmedian : The same, leaving out NaN.
    percentile : Any other rank.

    Examples
    --------
    >>> import numpy as np, xops
    >>> x = np.array([[1, 5, 900], [2, 4, 9]])
    >>> xops.median(x, axis=1, where=x < 900)
    array([3., 4.])
    >>> xops.median([3, 1, 8, 5, 9], by=[0, 0, 2, 2, 2])
    array([ 2., nan,  8.])
    """
    return MEDIAN.call(locals())


@NANPERCENTILE.public
def nanpercentile(
    x: ArrayT | NumPyLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: MethodName = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
    min_count: int = 1,
    by: Any = None,
    num_groups: int | None = None,
    window: int | None = None,
) -> ArrayT:
    """Compute the exact `q`-th percentiles of `x`, leaving out NaN and NaT.

    A *lane* is the set of values that one result reduces. One that holds only NaN is empty.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library. Masked values are left out.
    q : number, list, or eager or traced array
        The percentiles to compute, in [0, 100].
    axis : int, str or tuple of those, optional
        The axes to reduce, by position or by xarray dimension. By default all.
    method : str, default "linear"
        What to take when `q` falls between two values, as in `numpy.percentile`: "inverted_cdf",
        "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen",
        "weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint" or
        "nearest". Or "nearest_lower": the nearest rank, with ties to the lower.
    keepdims : bool, default False
        Keep the reduced axes, with size 1.
    weights : array, optional
        Shaped like the reduced axes, or of `x`'s rank and broadcast to it. They may have any scale
        under "inverted_cdf" and "averaged_inverted_cdf"; else they are whole numbers that repeat
        their values. A value of weight zero is left out.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a lane with too few values left. By default NaN or NaT.
    min_count : int, default 1
        The fewest values from which a lane gets a result.
    by : array of int, optional
        Ids, shaped as `weights` may be. Each group of each lane gets a result, along an axis in
        the place of the first reduced one. On xarray, whatever `groupby` takes for one variable.
    num_groups : int, optional
        By default the greatest id + 1. Lazy or traced ids need it.
    window : int, optional
        With `by` and one reduced axis, each member brings so many values, centered on it.

    Returns
    -------
    array
        Of `x`'s library, with the axes of `q` and then those that are kept. It has `x`'s dtype,
        but integers and bools give float64 under the methods that interpolate.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, or `where`, `weights` or `by` do not fit `x`.
    DomainError
        If `q` or an id is out of range, a weight is negative, not finite or not whole where it must
        be, or a lane is empty and the result's dtype has no NaN and no `fill_value`.

    See Also
    --------
    percentile : The same, where a NaN makes the result NaN.
    nanquantile : The same, with `q` in [0, 1].

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.nanpercentile([1, np.nan, 3, 5], [0, 75])
    array([1., 4.])
    """
    return NANPERCENTILE.call(locals())


@NANQUANTILE.public
def nanquantile(
    x: ArrayT | NumPyLike,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: MethodName = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
    min_count: int = 1,
    by: Any = None,
    num_groups: int | None = None,
    window: int | None = None,
) -> ArrayT:
    """Compute the exact `q`-th quantiles of `x`, leaving out NaN and NaT.

    A *lane* is the set of values that one result reduces. One that holds only NaN is empty.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library. Masked values are left out.
    q : number, list, or eager or traced array
        The quantiles to compute, in [0, 1].
    axis : int, str or tuple of those, optional
        The axes to reduce, by position or by xarray dimension. By default all.
    method : str, default "linear"
        What to take when `q` falls between two values, as in `numpy.quantile`: "inverted_cdf",
        "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen",
        "weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint" or
        "nearest". Or "nearest_lower": the nearest rank, with ties to the lower.
    keepdims : bool, default False
        Keep the reduced axes, with size 1.
    weights : array, optional
        Shaped like the reduced axes, or of `x`'s rank and broadcast to it. They may have any scale
        under "inverted_cdf" and "averaged_inverted_cdf"; else they are whole numbers that repeat
        their values. A value of weight zero is left out.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a lane with too few values left. By default NaN or NaT.
    min_count : int, default 1
        The fewest values from which a lane gets a result.
    by : array of int, optional
        Ids, shaped as `weights` may be. Each group of each lane gets a result, along an axis in
        the place of the first reduced one. On xarray, whatever `groupby` takes for one variable.
    num_groups : int, optional
        By default the greatest id + 1. Lazy or traced ids need it.
    window : int, optional
        With `by` and one reduced axis, each member brings so many values, centered on it.

    Returns
    -------
    array
        Of `x`'s library, with the axes of `q` and then those that are kept. It has `x`'s dtype,
        but integers and bools give float64 under the methods that interpolate.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, or `where`, `weights` or `by` do not fit `x`.
    DomainError
        If `q` or an id is out of range, a weight is negative, not finite or not whole where it must
        be, or a lane is empty and the result's dtype has no NaN and no `fill_value`.

    See Also
    --------
    quantile : The same, where a NaN makes the result NaN.
    nanpercentile : The same, with `q` in [0, 100].

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.nanquantile([[1, np.nan, 3], [np.nan] * 3], 0.25, axis=1, fill_value=-1)
    array([ 1.5, -1. ])
    """
    return NANQUANTILE.call(locals())


@NANMEDIAN.public
def nanmedian(
    x: ArrayT | NumPyLike,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    fill_value: Any = None,
    min_count: int = 1,
    by: Any = None,
    num_groups: int | None = None,
    window: int | None = None,
) -> ArrayT:
    """Compute the median of each lane of `x`, leaving out NaN and NaT.

    A *lane* is the set of values that one result reduces. One that holds only NaN is empty.

    Parameters
    ----------
    x : array
        Real numbers, bools, dates or durations, of any array library. Masked values are left out.
    axis : int, str or tuple of those, optional
        The axes to reduce, by position or by xarray dimension. By default all.
    keepdims : bool, default False
        Keep the reduced axes, with size 1.
    weights : array, optional
        Of any scale. Shaped like the reduced axes, or of `x`'s rank and broadcast to it. A value of
        weight zero is left out.
    where : array of bool, optional
        Broadcasts to `x`. Values are left out where it is false.
    fill_value : scalar, optional
        The result for a lane with too few values left. By default NaN or NaT.
    min_count : int, default 1
        The fewest values from which a lane gets a result.
    by : array of int, optional
        Ids, shaped as `weights` may be. Each group of each lane gets a result, along an axis in
        the place of the first reduced one. On xarray, whatever `groupby` takes for one variable.
    num_groups : int, optional
        By default the greatest id + 1. Lazy or traced ids need it.
    window : int, optional
        With `by` and one reduced axis, each member brings so many values, centered on it.

    Returns
    -------
    array
        Of `x`'s library, with the axes that are kept. Integers and bools give float64; other
        dtypes are kept.

    Raises
    ------
    DTypeError
        If `x` is complex or not numeric, or the arrays are of libraries that do not mix.
    ShapeError
        If an axis is out of range or repeated, or `where`, `weights` or `by` do not fit `x`.
    DomainError
        If an id is out of range, a weight is negative or not finite, or `fill_value` does not fit
        the result's dtype.

    See Also
    --------
    median : The same, where a NaN makes the result NaN.
    nanpercentile : Any other rank.

    Examples
    --------
    >>> import numpy as np, xops
    >>> xops.nanmedian([[3, np.nan], [8, 1], [4, 2]], axis=0)
    array([4. , 1.5])
    """
    return NANMEDIAN.call(locals())
