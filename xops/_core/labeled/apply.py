"""Applying an op to xarray objects, as its `DimsRule` says.

The op runs once for each variable, on plain arrays whose axes are in one order.
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from xops._backends.device import Array, has_values
from xops._core.dims import Dims, DimsRule, OptionDims, Resized
from xops._core.inputs import category_of
from xops._core.labeled.labels import Coords, Labeled, common_attrs, coordinate, following, joined
from xops._core.numbers import read_numbers
from xops._core.specs import map_outputs, spec_of
from xops.spec import ArraySpec, DTypeError, ShapeError, XopsError
from xops.spec.shapes import reduced_axes, whole_number

if TYPE_CHECKING:
    from xops._core.op import Op


def call(op: "Op[Any]", arguments: dict[str, Any]) -> Any:
    """Return the op's result, as the kind of xarray object that came in."""
    name = op.passes_through
    if name and len(op.inputs) == 1 and type(source := arguments[name]) is xr.DataArray:
        data = source.variable.data  # a guard in a loop should cost little more than its scan
        result = op.call(arguments | {name: data})
        return source if result is data else source.copy(deep=False, data=result)
    labeled_call = _LabeledCall(op, arguments, inferring=False)
    return labeled_call.assemble(labeled_call.results())


def infer(op: "Op[Any]", arguments: dict[str, Any]) -> Any:
    """Return the spec of the result's data; for a Dataset, a dict of them by variable."""
    labeled_call = _LabeledCall(op, arguments, inferring=True)
    specs = {key: map_outputs(_spec, result.data) for key, result in labeled_call.results().items()}
    return specs if labeled_call.datasets else specs[None]


class _Result(NamedTuple):
    """The result for one variable."""

    dims: Dims
    data: Any
    """An array, or a named tuple of them."""
    attrs: dict[Any, Any]


class _LabeledCall:
    """One call, with its labeled inputs aligned."""

    def __init__(self, op: "Op[Any]", arguments: dict[str, Any], inferring: bool) -> None:
        assert op.dims is not None
        self.op, self.rule, self.inferring = op, op.dims, inferring
        self.arguments = arguments
        self.inputs = _align(self.rule, _labeled_inputs(op, arguments))
        self.sources = (
            [self.inputs[self.rule.follows]] if self.rule.follows else [*self.inputs.values()]
        )
        """The inputs that the result takes its labels from."""
        self.datasets = [source for source in self.sources if isinstance(source, xr.Dataset)]
        self.dims = tuple(dict.fromkeys(dim for source in self.sources for dim in source.dims))
        axis = self.rule.axis
        self.along = _named_axes(arguments[axis], self.sources[0]) if axis else ()
        self.result_dims = self.rule.result(self.dims, self.along, arguments)
        self.options = {
            dim.option: _labeled_option(dim.option, arguments[dim.option])
            for dim in self.result_dims
            if isinstance(dim, OptionDims) and _is_labeled(arguments[dim.option])
        }
        """The options that bring dimensions, and have their own labels for them."""
        self.arguments = arguments | {name: option.data for name, option in self.options.items()}

    def results(self) -> dict[Hashable, _Result]:
        """Run the op on each variable, by its name in a Dataset; a lone array's is None."""
        if not self.datasets:
            variables = {name: array.variable for name, array in self.inputs.items()}
            return {None: self._result(variables, {})}
        results = {}
        for key in dict.fromkeys(key for dataset in self.datasets for key in dataset):
            try:
                results[key] = self._dataset_result(key)
            except XopsError as error:
                if self.rule.caption is None:
                    error.args = (f"variable {key!r}: {error.args[0]}",)
                raise
        return results

    def assemble(self, results: dict[Hashable, _Result]) -> Any:
        """Return the results as xarray objects."""
        if self.op.passes_through:
            source = self.arguments[self.op.passes_through]
            data = {key: result.data for key, result in results.items()}
            if all(map(has_values, data.values())):  # only lazy arrays come back as other objects
                return source
            return source.copy(deep=False, data=data if self.datasets else data[None])
        several = [result.data for result in results.values() if isinstance(result.data, tuple)]
        if not several:
            return self._assemble_output(results)
        outputs = (
            {key: _output(result, number) for key, result in results.items()}
            for number in range(len(several[0]))
        )
        return type(several[0])(*map(self._assemble_output, outputs))

    def _dataset_result(self, key: Hashable) -> _Result:
        variables = {name: _variable(name, source, key) for name, source in self.inputs.items()}
        if self.rule.follows:
            own = variables[self.rule.follows]
            unchanged = _Result(own.dims, self._data(self.rule.follows, own, own.dims), own.attrs)
            allowed = _spec(unchanged.data).dtype in self.op.inputs[self.rule.follows].dtypes
            lacks_axes = self.rule.axis and set(self.along).isdisjoint(own.dims)
            if lacks_axes or (self.op.passes_through and not allowed):
                return unchanged
        caption = self.rule.caption
        if caption and isinstance(self.arguments[caption], str):
            return self._result(variables, {caption: f"{self.arguments[caption]} [{key}]".lstrip()})
        return self._result(variables, {})

    def _result(self, variables: Labeled, options: dict[str, Any]) -> _Result:
        sources = [variables[self.rule.follows]] if self.rule.follows else [*variables.values()]
        sizes = {dim: size for source in sources for dim, size in source.sizes.items()}
        dims = tuple(sizes)
        along = tuple(dim for dim in self.along if dim in dims)
        if self.rule.axis:
            options[self.rule.axis] = tuple(map(dims.index, along))
        arrays = {name: self._data(name, variable, dims) for name, variable in variables.items()}
        run = self.op.infer if self.inferring else self.op.call
        data = run(self.arguments | arrays | options)
        if self.rule.follows is None and _spec(data).shape != ArraySpec(sizes.values(), bool).shape:
            raise ShapeError(
                f"the arguments broadcast to {_spec(data).shape}, but their labels cover only "
                f"{sizes}; give every array its dimension names"
            )
        result_dims = self._names(self.rule.result(dims, along, self.arguments))
        return _Result(result_dims, data, common_attrs(sources))

    def _data(self, name: str, variable: Any, dims: Dims) -> Array:
        """Return a variable's data, with an axis for each of `dims`."""
        if not set(variable.dims) <= set(dims):
            raise ShapeError(f"{name} has dimensions {variable.dims}; they must be among {dims}")
        if self.inferring and not variable._in_memory:  # `.data` would load it from its file
            return ArraySpec([variable.sizes.get(dim, 1) for dim in dims], variable.dtype)
        if variable.dims == dims:
            return variable.data
        ordered = variable.transpose(*dims, missing_dims="ignore").data
        return ordered[tuple(slice(None) if dim in variable.dims else None for dim in dims)]

    def _names(self, result_dims: Any) -> Dims:
        """Return the names of the dimensions that the rule gave."""
        own = [dim.name if isinstance(dim, Resized) else dim for dim in result_dims]
        names: list[Hashable] = []
        for dim in own:
            if not isinstance(dim, OptionDims):
                names.append(dim)
                continue
            names += (added := self._option_dims(dim))
            if clash := {dim.coordinate, *added} & set(own):
                raise ShapeError(
                    f"{self.rule.follows} has a dimension {clash.pop()!r}, a name that "
                    f"{dim.option} needs; rename it"
                )
        return tuple(names)

    def _option_dims(self, dim: OptionDims) -> Dims:
        if dim.option in self.options:
            return self.options[dim.option].dims
        values = self.arguments[dim.option]
        if (ndim := values.ndim if hasattr(values, "ndim") else np.ndim(values)) > 1:
            raise ShapeError(
                f"{dim.option} has {ndim} dimensions; beside labels, that takes a DataArray"
            )
        return (dim.coordinate,) * ndim

    def _coords(self) -> Coords:
        lost = [dim for dim in self.dims if dim not in self.result_dims]
        coords = Coords.of(*self.sources).without(lost)
        for dim in self.result_dims:
            if isinstance(dim, OptionDims):
                if (option := self.options.get(dim.option)) is not None:
                    taken = [
                        name for name in (*self.dims, *coords.variables) if name not in option.dims
                    ]
                    coords = coords.beside(Coords.of(option.drop_vars(taken, errors="ignore")))
                values = read_numbers(dim.option, self.arguments[dim.option])
                added = coordinate(dim.coordinate, self._option_dims(dim), values)
                coords = coords.beside(added)
        return coords

    def _assemble_output(self, results: dict[Hashable, _Result]) -> Any:
        if self.datasets:
            return self._coords().around_dataset(results, common_attrs(self.datasets))
        variable = xr.Variable(*results[None])
        if all(isinstance(self.arguments[name], xr.Variable) for name in self.inputs):
            return variable
        name, *others = {source.name for source in self.sources}
        return self._coords().around_array(variable, None if others else name)


def _output(result: _Result, number: int) -> _Result:
    """Return one of several outputs. A variable that passed by stands in each."""
    return result._replace(data=result.data[number]) if isinstance(result.data, tuple) else result


def _is_labeled(value: Any) -> bool:
    return category_of(type(value)) == "labeled"


def _labeled_inputs(op: "Op[Any]", arguments: dict[str, Any]) -> Labeled:
    names = [name for name in op.inputs if _is_labeled(arguments[name])]
    return {name: _as_container(name, arguments[name]) for name in names}


def _labeled_option(name: str, value: Any) -> Any:
    option = _as_container(name, value)
    if isinstance(option, xr.Dataset):
        raise DTypeError(f"{name} is a Dataset; it must be a number, an array or a DataArray")
    return option


def _align(rule: DimsRule, inputs: Labeled) -> Labeled:
    if rule.follows is None:
        return joined(inputs, xr.get_options()["arithmetic_join"])
    if rule.follows not in inputs:
        name, first = next(iter(inputs)), rule.follows
        raise DTypeError(
            f"{name} has labels but {first} has none; label {first}, or pass {name}.data"
        )
    leader = inputs[rule.follows]
    return {
        name: leader if name == rule.follows else following(leader, name, source)
        for name, source in inputs.items()
    }


def _spec(data: Any) -> ArraySpec:
    """Return the spec of a variable's data, which may be one of pandas' own arrays."""
    return spec_of(np.asarray(data) if category_of(type(data)) == "numpy" else data)


def _as_container(name: str, value: Any) -> Any:
    if isinstance(value, xr.Variable):
        return xr.DataArray(value)
    if not isinstance(value, xr.DataArray | xr.Dataset):
        raise DTypeError(
            f"{name} is a {type(value).__name__}; it must be a DataArray or a Dataset. "
            "Pass the function to its reduce or map method instead"
        )
    return value


def _variable(name: str, value: Any, key: Hashable) -> Any:
    if isinstance(value, xr.DataArray):
        return value.variable
    if key not in value.data_vars:
        raise ShapeError(f"{name} lacks it; Datasets in one call must hold the same variables")
    return value.variables[key]


def _named_axes(axis: Any, x: Any) -> Dims:
    """Return the dimensions that an `axis` option names. A Dataset's have no positions."""
    dims = tuple(x.dims)
    if axis is None or axis is ...:
        return dims
    positions = []
    for given in axis if isinstance(axis, tuple | list) else (axis,):
        if isinstance(given, Hashable) and given in dims:
            positions.append(dims.index(given))
        elif whole_number(given) is not None and not isinstance(x, xr.Dataset):
            positions.append(given)
        else:
            raise ShapeError(f"axis {given!r} is not a dimension of x, which has {dims}")
    return tuple(dims[position] for position in reduced_axes(positions, len(dims)))
