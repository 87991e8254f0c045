"""Taking the units and masks of astropy, pint, unyt and marray off an array, one layer at a time.

A library is imported here only once one of its arrays has come by.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xops._backends.device import Array, library_of
from xops._backends.masked import is_masked
from xops._core.categories import category_of, wrapper_base
from xops._core.refusals import Refusal, unsupported
from xops.spec import DTypeError


class Layer(NamedTuple):
    """The outermost layer of a wrapped array. In the expressions, "@" is the wrapper."""

    inner: Array
    """The array inside, which may be a wrapper again. A mask has become NumPy's."""
    source: str
    """An expression for `inner`."""
    rewrap: Callable[[Array], Array]
    """Puts the layer around a result, or around each block of a lazy one. It holds no data."""
    unit: Any = None
    in_unit: str = "@.to_value(unit)"
    """An expression for the values in a unit of the user's choice."""
    holds_dask: bool = False
    """`rewrap` takes a Dask array whole."""

    def reword(self, advice: str) -> str:
        """Turn advice on `inner` into advice on the wrapper."""
        return advice.replace("@", self.source)

    def around(self, result: Array) -> Array:
        """Return `result` inside this layer."""
        if library_of(type(result)) == "dask" and not self.holds_dask:
            return result.map_blocks(self.rewrap, meta=self.rewrap(result._meta))
        return self.rewrap(result)

    def without_unit(self) -> "Layer":
        """Return the layer for a result that has no unit."""
        return self if self.unit is None else self._replace(rewrap=_as_it_is, holds_dask=True)

    def reject_unit(self, label: str) -> None:
        """Raise if the layer has a unit."""
        if self.unit is not None:
            problem = f"has the unit '{self.unit}', which could change the result"
            raise Refusal(label, problem, self.in_unit, ", with the unit that you mean").error()


def is_wrapped(value: Any) -> bool:
    """Return whether `value`, or the array that it is made of, is more than a plain array."""
    if category_of(type(value)) == "wrapper":
        return True
    contents = _contents(value)
    return contents is not None and category_of(contents) in ("wrapper", "unsupported")


def outer_layer(label: str, value: Any) -> Layer:
    """Return the outermost layer of a value that `is_wrapped`."""
    if base := wrapper_base(type(value)):
        return _marray(label, value) if base == "MArray" else _LAYERS[base](value)
    if is_masked(value):
        return _masked_around(label, value)
    return _dask_blocks(label, value)


def _contents(value: Any) -> type | None:
    """Return the type of a Dask array's blocks or of a masked array's data, else None."""
    if is_masked(value):
        return value.baseclass
    is_dask_array = library_of(type(value)) == "dask" and category_of(type(value)) == "array"
    return type(value._meta) if is_dask_array and hasattr(value, "_meta") else None


def _dask_blocks(label: str, array: Array) -> Layer:
    if category_of(type(array._meta)) == "unsupported":
        problem = f"has blocks of type {type(array._meta).__name__}, which may mean more than"
        advice = "@.map_blocks(numpy.asarray, meta=numpy.empty(0, @.dtype))"
        raise Refusal(
            label, f"{problem} their values show", advice, ", if they alone count"
        ).error()
    layer = outer_layer(label, array._meta)
    each_block = "@.map_blocks(lambda block: {})"
    return layer._replace(
        inner=array.map_blocks(partial(_unwrap_block, label, layer.unit), meta=layer.inner),
        source=each_block.format(layer.source.replace("@", "block")),
        in_unit=each_block.format(layer.in_unit.replace("@", "block")),
        holds_dask=False,
    )


def _unwrap_block(label: str, unit: Any, block: Array) -> Array:
    layer = outer_layer(label, block) if is_wrapped(block) else Layer(block, "@", _as_it_is)
    if str(layer.unit) != str(unit):  # a worker's copy of a unit may not compare with another
        raise DTypeError(f"{label} has a block in '{layer.unit}'; all must be in '{unit}'")
    return layer.inner


def _masked_around(label: str, array: Array) -> Layer:
    """Return the layer of a wrapper that lies inside a NumPy masked array."""
    if category_of(array.baseclass) == "unsupported":
        refusal = vars(unsupported(label, array.data))["refusal"]
        raise refusal._replace(advice="numpy.ma.MaskedArray(numpy.asarray(@), @.mask)").error()
    layer = outer_layer(label, array.data)
    masked = "numpy.ma.MaskedArray({}, @.mask)"
    return layer._replace(
        inner=np.ma.MaskedArray(layer.inner, array.mask),
        source=masked.format(layer.source.replace("@", "@.data")),
        in_unit=masked.format(layer.in_unit.replace("@", "@.data")),
    )


def _as_it_is(result: Array) -> Array:
    return result


def _astropy_quantity(quantity: Any) -> Layer:
    return Layer(quantity.value, "@.value", partial(_to_astropy, quantity.unit), quantity.unit)


def _astropy_masked(array: Any) -> Layer:
    inner = np.ma.MaskedArray(array.unmasked, array.mask)
    return Layer(inner, "numpy.ma.MaskedArray(@.unmasked, @.mask)", partial(_to_astropy, None))


def _astropy_container(container: Any) -> Layer:
    """Return the layer of an `NDData`, such as a `CCDData`, or of a table's column."""
    inner, source = container.data, "@.data"
    if is_masked(inner):  # a column's, which still carries the column's attributes
        inner = np.ma.MaskedArray(np.asarray(inner), inner.mask)
    elif getattr(container, "mask", None) is not None:
        if library_of(type(inner)) == "dask" or library_of(type(container.mask)) == "dask":
            from dask.array.ma import masked_array

            inner = masked_array(inner, container.mask)
            source = "dask.array.ma.masked_array(@.data, @.mask)"
        else:
            inner = np.ma.MaskedArray(inner, container.mask)
            source = "numpy.ma.MaskedArray(@.data, @.mask)"
    unit = container.unit
    rewrap = _as_it_is if unit is None else partial(_to_astropy, unit)
    return Layer(inner, source, rewrap, unit, f"{source} * @.unit.to(unit)")


def _to_astropy(unit: Any, result: Array) -> Array:
    from astropy.units import Quantity
    from astropy.utils.masked import Masked

    if is_masked(result):
        result = Masked(np.asarray(result), np.ma.getmaskarray(result))
    if isinstance(result, Masked) and unit is not None:
        return Masked(_to_astropy(unit, result.unmasked), result.mask)
    # Without `dtype` integers would become floats, and without `subok` magnitudes are refused.
    return result if unit is None else Quantity(result, unit, dtype=None, copy=None, subok=True)


def _pint_quantity(quantity: Any) -> Layer:
    rewrap = partial(_to_pint, type(quantity)(1, quantity.units))
    return Layer(quantity.magnitude, "@.magnitude", rewrap, quantity.units, "@.m_as(unit)", True)


def _to_pint(model: Any, result: Array) -> Array:
    return type(model)(result, model.units)


def _unyt_array(array: Any) -> Layer:
    return Layer(array.ndview, "@.ndview", partial(_to_unyt, array.units), array.units)


def _unyt_dask_array(array: Any) -> Layer:
    layer = Layer(array.to_dask(), "@.to_dask()", partial(_to_unyt, array.units), array.units)
    return layer._replace(in_unit="@.to(unit).to_dask()", holds_dask=True)


def _to_unyt(unit: Any, result: Array) -> Array:
    import unyt

    if library_of(type(result)) == "dask":
        from unyt.dask_array import unyt_from_dask

        return unyt_from_dask(result, unit)
    if is_masked(result):  # unyt has no masks of its own
        return np.ma.MaskedArray(unyt.unyt_array(np.asarray(result), unit), result.mask)
    return (unyt.unyt_array if result.ndim else unyt.unyt_quantity)(result, unit)


def _marray(label: str, array: Any) -> Layer:
    if category_of(type(array.data)) != "numpy":
        problem = f"is a marray of {library_of(type(array.data))} arrays, whose mask would be lost"
        raise Refusal(label, problem, "@.data", ", and ~mask as where if the op has it").error()
    inner = np.ma.MaskedArray(array.data, array.mask)
    rewrap = partial(_to_marray, array.__array_namespace__())
    return Layer(inner, "numpy.ma.MaskedArray(@.data, @.mask)", rewrap, holds_dask=True)


def _to_marray(xp: Any, result: Array) -> Array:
    if library_of(type(result)) == "dask":  # another argument was lazy; its blocks have the mask
        return result
    return xp.asarray(np.asarray(result), mask=np.ma.getmaskarray(result))


_LAYERS: dict[str, Callable[[Any], Layer]] = {
    "Quantity": _astropy_quantity,
    "Masked": _astropy_masked,
    "NDData": _astropy_container,
    "Column": _astropy_container,
    "PlainQuantity": _pint_quantity,
    "unyt_array": _unyt_array,
    "unyt_dask_array": _unyt_dask_array,
}
