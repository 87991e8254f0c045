"""What a call's options, shapes and dtypes settle before any of `x` is read."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from xops._backends.device import has_values, library_of, to_host
from xops._core.fill import resolve_fill
from xops._core.inputs import category_of, reject_masked
from xops._ops.quantile.methods import METHODS
from xops._ops.quantile.quantiles import Quantiles
from xops.spec import ArraySpec, DomainError, DTypeError, ShapeError, dtypes, options, shapes
from xops.spec.dtypes import FLOAT, HOLDS_NAN, REAL, TIME
from xops.spec.shapes import Shape


@dataclass(frozen=True)
class Plan:
    """One call, less its arrays."""

    quantiles: Quantiles
    q_shape: Shape
    axes: tuple[int, ...]
    """The axes that are reduced, ascending."""
    keepdims: bool
    skip_nan: bool
    shape: Shape
    dtype: str
    """The result's, before a device narrows it."""
    nan: Any
    """NaN or NaT, whichever the result's dtype has, or None."""
    fill_value: Any
    """What an empty lane gives; None if nothing will do."""
    all_count: bool
    """Only a mask can leave values out."""
    weight_axes: tuple[int, ...]
    """The axis of `x` that each axis of the weights runs along."""

    def is_whole(self, masked: bool) -> bool:
        """Whether all lanes have a known count above zero, but for those that a NaN spoils."""
        return self.all_count and not masked and bool(self.quantiles.longest)


def make_plan(
    x: ArraySpec,
    q: Any,
    axis: Any,
    keepdims: Any,
    where: ArraySpec | None,
    fill_value: Any,
    method: Any = "linear",
    weights: ArraySpec | None = None,
    *,
    top: int,
    skip_nan: bool,
) -> Plan:
    """Check a call whose `q` runs from 0 to `top`."""
    if not isinstance(method, str) or method not in METHODS:
        raise DomainError(f"method is {method!r}; it must be one of {', '.join(METHODS)}")
    keepdims = options.switch("keepdims", keepdims)
    if where is not None and not shapes.broadcasts_to(where.shape, x.shape):
        raise ShapeError(f"where has shape {where.shape}; it must broadcast to x's, {x.shape}")
    if weights is not None and method != "inverted_cdf":
        raise DomainError(f"method is {method!r}; with weights it must be 'inverted_cdf'")
    axes = shapes.reduced_axes(axis, x.ndim)
    sizes = [size for size in (x.shape[axis] for axis in axes) if size is not None]
    q_shape, fractions = _read_q(q, top)
    quantiles = Quantiles(fractions, method, prod(sizes) if len(sizes) == len(axes) else None)
    dtype = x.dtype if quantiles.picks or x.dtype in TIME else dtypes.floating(x.dtype)
    nan = np.array("NaT", dtype)[()] if dtype in TIME else np.nan if dtype in FLOAT else None
    return Plan(
        quantiles=quantiles,
        q_shape=q_shape,
        axes=tuple(sorted(axes)),
        keepdims=keepdims,
        skip_nan=skip_nan,
        shape=q_shape + shapes.reduce(x.shape, axes, keepdims),
        dtype=dtype,
        nan=nan,
        fill_value=nan if fill_value is None else resolve_fill(fill_value, dtype),
        all_count=where is None and weights is None and not (skip_nan and x.dtype in HOLDS_NAN),
        weight_axes=() if weights is None else _weight_axes(weights.shape, x.shape, axes),
    )


def _read_q(given: Any, top: int) -> tuple[Shape, tuple[float, ...]]:
    """The shape of `q`, and its values as fractions of 1. A spec has none to give."""
    if isinstance(given, ArraySpec):
        REAL.require("q", given.dtype)
        return given.shape, ()
    if category_of(type(given)) == "labeled":
        given = given.data
    reject_masked("q", given)
    if category_of(type(given)) == "array":
        if not has_values(given):
            raise DTypeError(
                f"q is a {library_of(type(given))} array with no values yet; it must be known at "
                "the call (computed on Dask, static under jax.jit)"
            )
        given = to_host(given)
    try:
        q = np.asarray(given)
    except ValueError as error:
        raise ShapeError(f"q does not form an array: {error}") from None
    REAL.require("q", dtypes.name_of(q.dtype))
    flat = q.astype(np.float64).ravel()
    outside = flat[~((flat >= 0) & (flat <= top))]
    if outside.size:
        raise DomainError(f"q {'holds' if q.ndim else 'is'} {outside[0]}; it must be in [0, {top}]")
    return q.shape, tuple((flat / top).tolist())


def _weight_axes(weights: Shape, x: Shape, axes: tuple[int, ...]) -> tuple[int, ...]:
    if len(weights) == len(x) and shapes.broadcasts_to(weights, x):
        return tuple(range(len(x)))
    reduced = tuple(x[axis] for axis in axes)
    if shapes.agree(weights, reduced):
        return axes
    raise ShapeError(
        f"weights has shape {weights}; it must be that of the reduced axes, {reduced}, "
        f"or have x's rank and broadcast to {x}"
    )
