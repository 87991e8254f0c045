"""An op on xarray objects.

The op runs once for each variable, on plain arrays whose axes are in one order. Its `form` says
the rest: a reduction has `x`, `axis`, `keepdims` and perhaps `q`; an identity `x` and `message`.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xops._backends.device import Array, has_values, to_host
from xops._core.inputs import category_of
from xops._core.labeled.labels import Coords, Labeled, common_attrs, coordinate, following, joined
from xops._core.op import Op
from xops._core.specs import spec_of
from xops.spec import ArraySpec, DTypeError, ShapeError, XopsError
from xops.spec.shapes import reduced_axes, whole_number

Dims = tuple[Hashable, ...]


def call(op: Op[Any], arguments: dict[str, Any]) -> Any:
    """The op's result, as the kind of xarray object that came in."""
    if op.form == "identity" and type(x := arguments["x"]) is xr.DataArray:
        data = x.variable.data  # a guard in a loop should cost little more than its scan
        result = op.call(arguments | {"x": data})
        return x if result is data else x.copy(deep=False, data=result)
    form = _FORMS[op.form](op, arguments, inferring=False)
    return form.assembled(form.results())


def infer(op: Op[Any], arguments: dict[str, Any]) -> Any:
    """The spec of the result's data; for a Dataset, a dict of them by variable."""
    form = _FORMS[op.form](op, arguments, inferring=True)
    specs = {key: _spec(one.data) for key, one in form.results().items()}
    return specs if form.datasets else specs[None]


class _Result(NamedTuple):
    """One variable of a result, in the form that xarray's constructors take."""

    dims: Dims
    data: Array
    attrs: dict[Any, Any]


class _Elementwise:
    """The arguments meet as in xarray's arithmetic. The other forms say how they differ."""

    def __init__(self, op: Op[Any], arguments: dict[str, Any], inferring: bool) -> None:
        self.op, self.arguments, self.inferring = op, arguments, inferring
        given = {name: arguments[name] for name in op.inputs}
        labeled = {name: one for name, one in given.items() if category_of(type(one)) == "labeled"}
        self.labeled = self.aligned({name: _container(name, labeled[name]) for name in labeled})
        self.datasets = [one for one in self.sources if isinstance(one, xr.Dataset)]

    @property
    def sources(self) -> list[Any]:
        """The arguments that the result takes its labels from."""
        return list(self.labeled.values())

    def aligned(self, labeled: Labeled) -> Labeled:
        return joined(labeled, xr.get_options()["arithmetic_join"])

    def results(self) -> dict[Hashable, _Result]:
        """The result's variables, by their names in a Dataset; a lone array's is None."""
        if not self.datasets:
            return {None: self.result({n: one.variable for n, one in self.labeled.items()}, None)}
        results = {}
        for key in dict.fromkeys(key for dataset in self.datasets for key in dataset):
            try:
                variables = {n: _variable(n, one, key) for n, one in self.labeled.items()}
                results[key] = self.result(variables, key)
            except XopsError as error:
                if self.op.form != "identity":  # whose message names the variable
                    error.args = (f"variable {key!r}: {error.args[0]}",)
                raise
        return results

    def result(self, variables: Labeled, key: Hashable) -> _Result:
        sizes = {dim: size for one in variables.values() for dim, size in one.sizes.items()}
        data = self.run(variables, tuple(sizes))
        if (shape := _spec(data).shape) != ArraySpec(sizes.values(), bool).shape:
            raise ShapeError(
                f"the arguments broadcast to {shape}, but their labels cover only {sizes}; "
                "give every array its dimension names"
            )
        return _Result(tuple(sizes), data, common_attrs([*variables.values()]))

    def run(self, variables: Labeled, dims: Dims, **options: Any) -> Any:
        """Call the op with each variable's axes in the order of `dims`."""
        arrays = {name: self.laid_out(name, one, dims) for name, one in variables.items()}
        return (self.op.infer if self.inferring else self.op.call)(
            self.arguments | arrays | options
        )

    def laid_out(self, name: str, variable: Any, dims: Dims) -> Array:
        if not set(variable.dims) <= set(dims):
            raise ShapeError(f"{name} has dimensions {variable.dims}; they must be among {dims}")
        if self.inferring and not variable._in_memory:  # `.data` would load it from its file
            return ArraySpec([variable.sizes.get(dim, 1) for dim in dims], variable.dtype)
        if variable.dims == dims:
            return variable.data
        ordered = variable.transpose(*dims, missing_dims="ignore").data
        return ordered[tuple(slice(None) if dim in variable.dims else None for dim in dims)]

    def unchanged(self, variable: Any) -> _Result:
        return _Result(variable.dims, self.laid_out("x", variable, variable.dims), variable.attrs)

    def coords(self) -> Coords:
        return Coords.of(*self.sources)

    def assembled(self, results: dict[Hashable, _Result]) -> Any:
        if self.datasets:
            return self.coords().around_dataset(results, common_attrs(self.datasets))
        variable = xr.Variable(*results[None])
        if all(isinstance(self.arguments[name], xr.Variable) for name in self.labeled):
            return variable
        name, *others = {source.name for source in self.sources}
        return self.coords().around_array(variable, None if others else name)


class _Identity(_Elementwise):
    """`x` comes back whole. In a Dataset, variables that the op has no use for pass by."""

    def result(self, variables: Labeled, key: Hashable) -> _Result:
        same, message = self.unchanged(variables["x"]), self.arguments["message"]
        if self.datasets and _spec(same.data).dtype not in self.op.inputs["x"].dtypes:
            return same
        if self.datasets and isinstance(message, str):
            message = f"{message} [{key}]".lstrip()
        return same._replace(data=self.run({}, same.dims, x=same.data, message=message))

    def assembled(self, results: dict[Hashable, _Result]) -> Any:
        x, data = self.arguments["x"], {key: one.data for key, one in results.items()}
        if all(map(has_values, data.values())):  # only lazy arrays come back as other objects
            return x
        return x.copy(deep=False, data=data if self.datasets else data[None])


class _Reduction(_Elementwise):
    """The labels are those of `x`, which masks and weights follow, and those of `q`."""

    def __init__(self, op: Op[Any], arguments: dict[str, Any], inferring: bool) -> None:
        super().__init__(op, arguments, inferring)
        self.reduced = _named_axes(arguments["axis"], self.labeled["x"])
        self.q = arguments.get("q")
        if category_of(type(self.q)) == "labeled":
            self.q = _container("q", self.q)
            if isinstance(self.q, xr.Dataset):
                raise DTypeError("q is a Dataset; it must be a number, an array or a DataArray")
            self.arguments = arguments | {"q": self.q.data}

    @property
    def sources(self) -> list[Any]:
        return [self.labeled["x"]]

    def aligned(self, labeled: Labeled) -> Labeled:
        if "x" not in labeled:
            name = next(iter(labeled))
            raise DTypeError(f"{name} has labels but x has none; label x, or pass {name}.data")
        x = labeled["x"]
        return {name: x if name == "x" else following(x, name, labeled[name]) for name in labeled}

    def result(self, variables: Labeled, key: Hashable) -> _Result:
        x = variables["x"]
        axes = tuple(x.dims.index(dim) for dim in self.reduced if dim in x.dims)
        if self.datasets and not axes:
            return self.unchanged(x)
        data = self.run(variables, x.dims, axis=axes)
        kept = tuple(dim for dim in x.dims if self.arguments["keepdims"] or dim not in self.reduced)
        leading = self.q_dims(data.ndim - len(kept))
        if clash := {self.op.coordinate, *leading} & set(kept):
            raise ShapeError(f"x has a dimension {clash.pop()!r}, a name that q needs; rename it")
        return _Result(leading + kept, data, x.attrs)

    def q_dims(self, ndim: int) -> Dims:
        if isinstance(self.q, xr.DataArray):
            return self.q.dims
        if ndim > 1:
            raise ShapeError(f"q has {ndim} dimensions; beside labels, that takes a DataArray")
        return (self.op.coordinate,) * ndim

    def coords(self) -> Coords:
        x = self.labeled["x"]
        coords = Coords.of(x).without(self.reduced)
        if self.op.coordinate is None:
            return coords
        q = self.arguments["q"]
        q = np.array(to_host(q) if category_of(type(q)) == "array" else q, float)
        if isinstance(self.q, xr.DataArray):  # where names clash, the labels of `x` stay
            clashing = [name for name in (*x.dims, *coords.variables) if name not in self.q.dims]
            coords = coords.beside(Coords.of(self.q.drop_vars(clashing, errors="ignore")))
        return coords.beside(coordinate(self.op.coordinate, self.q_dims(q.ndim), q))


_FORMS = {"elementwise": _Elementwise, "identity": _Identity, "reduction": _Reduction}


def _spec(data: Any) -> ArraySpec:
    """Of a variable's data, which may be one of pandas' own arrays."""
    return spec_of(np.asarray(data) if category_of(type(data)) == "numpy" else data)


def _container(name: str, value: Any) -> Any:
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
    """The dimensions that an `axis` option names. A Dataset's have no positions."""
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
