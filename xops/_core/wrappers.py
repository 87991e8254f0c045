"""Calls on wrapped arrays: labels, units and masks come off the inputs and go on the result.

One layer comes off at a time, and the op is called again on what lay inside.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xops._backends.masked import is_masked
from xops._core import tables, trees
from xops._core.categories import category_of
from xops._core.inputs import each
from xops._core.refusals import reworded
from xops._core.specs import map_outputs
from xops._core.unwrap import Layer, is_wrapped, outer_layer

if TYPE_CHECKING:
    from xops._core.op import Op


Handler = Callable[["Op[Any]", dict[str, Any], bool], Any]
"""Takes one kind of wrapper off an op's arguments and calls the op, or if told so infers it."""


def find(op: "Op[Any]", arguments: dict[str, Any]) -> Handler | None:
    """Return what handles the outermost wrapper among a call's inputs, or None if all are bare."""
    if op.passes_through and trees.is_tree(arguments[op.passes_through]):
        return trees.apply_to_tree
    categories = {category_of(type(arguments[name])) for name in op.inputs}
    if "labeled" in categories and op.dims is not None:
        from xops._core.labeled.apply import apply_labeled

        return apply_labeled
    for name, declared in op.inputs.items():
        value = arguments[name]
        listed = declared.many and isinstance(value, list | tuple)
        for array in value if listed else (value,):
            if category_of(type(array)) == "table" or is_wrapped(array):
                return _apply_unwrapped
    return None


def _apply_unwrapped(op: "Op[Any]", arguments: dict[str, Any], inferring: bool) -> Any:
    """Handle units and masks. Also convert tables, of which the result keeps nothing."""
    bare, layers = _unwrap(op, arguments)
    with reworded({label: layer.reword for label, layer in layers.items()}):
        if inferring:
            return op.infer(bare)
        result = op.call(bare)
    if op.passes_through and result is bare[op.passes_through]:
        return arguments[op.passes_through]
    # `_unwrap` has refused every unit that is not to be kept.
    kept = [layers[name] for name in op.inputs if name in layers and not op.inputs[name].index_like]
    if not kept:
        return result
    if is_masked(result) and result.ndim == 0:  # NumPy's `masked` is always float64
        result = np.ma.MaskedArray(result, dtype=op.infer(bare).dtype)
    if isinstance(result, tuple):
        return type(result)(
            kept[0].around(result[0]), *map(kept[0].without_unit().around, result[1:])
        )
    return map_outputs(kept[0].around, result)


def _unwrap(op: "Op[Any]", arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Layer]]:
    """Return the arguments with one layer off each input, and those layers by label."""
    _require_same_indexes(op, arguments)
    bare = dict(arguments)
    bare.update({name: [] for name, declared in op.inputs.items() if declared.many})
    layers = {}
    for name, label, value in each(op.inputs, arguments):
        declared = op.inputs[name]
        if category_of(type(value)) == "table":
            value = tables.to_numpy(label, value, declared.dtypes)
        elif is_wrapped(value):
            layers[label] = layer = outer_layer(label, value)
            value = layer.inner
            if name == op.passes_through:
                bare |= _caption_with_unit(op, arguments, layer)
            elif declared.ignores_unit:
                layers[label] = layer.without_unit()
            elif not declared.keeps_unit:
                layer.reject_unit(label)
        if declared.many:
            bare[name].append(value)
        else:
            bare[name] = value
    return bare, layers


def _caption_with_unit(op: "Op[Any]", arguments: dict[str, Any], layer: Layer) -> dict[str, str]:
    """Return a guard's message with the unit added, since the values that it shows are bare."""
    caption = op.dims and op.dims.caption
    if not caption or layer.unit is None or not isinstance(arguments[caption], str):
        return {}
    return {caption: f"{arguments[caption]} [{layer.unit}]".lstrip()}


def _require_same_indexes(op: "Op[Any]", arguments: dict[str, Any]) -> None:
    """Compare the indexes of all single inputs, and of lists the items at the same position."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, label, value in each(op.inputs, arguments):
        if category_of(type(value)) == "table":
            groups[label.removeprefix(name)][label] = value
    for group in groups.values():
        tables.require_same_indexes(group)
