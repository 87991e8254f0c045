"""Calls as data. Each family lists its own in `tests/<family>/samples.py`, as GOOD and BAD."""

from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

import xops


@dataclass
class Sample:
    """One call. NumPy arrays among the op's inputs move to the backend under test."""

    op: str
    title: str
    arguments: dict[str, Any]

    def __str__(self):
        return f"{self.op}-{self.title}".replace(" ", "_")

    @property
    def function(self):
        """The op's function, which here takes all its arguments by name."""
        function = getattr(xops, self.op)
        parameters = signature(function).parameters.values()
        first = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]

        def call(**arguments):
            by_name = {name: value for name, value in arguments.items() if name not in first}
            return function(*[arguments[name] for name in first], **by_name)

        return call

    def arrays(self, only=None):
        """Return the NumPy arrays among the inputs, or in the one named."""
        arrays = []
        self.with_arrays(arrays.append, only)
        return arrays

    def array_inputs(self):
        """Return the names of the inputs that hold NumPy arrays."""
        return [name for name in xops.get_op(self.op).inputs if self.arrays(name)]

    def with_arrays(self, change, only=None):
        """Return the arguments with `change` applied to the NumPy arrays of all inputs, or one."""

        def changed(value):
            if isinstance(value, list):
                return [changed(item) for item in value]
            return change(value) if isinstance(value, np.ndarray) else value

        inputs = [only] if only else xops.get_op(self.op).inputs
        return {
            name: changed(value) if name in inputs else value
            for name, value in self.arguments.items()
        }


@dataclass
class Good(Sample):
    expected: Any
    """A NumPy array of the right dtype, from an outside source; a list of them for a partition."""
    ulps: float = 0
    """The error allowed, in units of the result dtype's epsilon."""


@dataclass
class Bad(Sample):
    error: type[Exception]
    match: str
    in_values: bool = False
    """Only an array's values show the fault, so that Dask may raise it at compute time."""


def listed(result):
    """Return the outputs of a call as a list."""
    return list(result) if isinstance(result, list | tuple) else [result]


def assert_right(result, sample, canonicalize=str):
    """Assert that a result in NumPy has the sample's values, shape and (canonical) dtype."""
    for actual, expected in zip(listed(result), listed(sample.expected), strict=True):
        expected = np.asarray(expected)
        if str(expected.dtype) != canonicalize(str(expected.dtype)):
            expected = expected.astype(canonicalize(str(expected.dtype)))
        native = actual.dtype if actual.dtype.isnative else actual.dtype.newbyteorder()
        actual = np.asarray(actual, native)
        if sample.ulps:
            bound = sample.ulps * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(actual, expected, rtol=bound, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def one_of_each_form(samples):
    """Return the first sample for each op and set of array arguments, of those with no 0-d or
    empty array. Tests that multiply the samples by many kinds of input take these."""
    chosen = {}
    for sample in samples:
        if all(array.ndim and array.size for array in sample.arrays()):
            chosen.setdefault((sample.op, *sample.array_inputs()), sample)
    return list(chosen.values())


def collect(name):
    """Return the GOOD or BAD samples of all families."""
    paths = sorted(Path(__file__).parents[1].glob("*/samples.py"))
    families = [path.parent.name for path in paths if path.parent.name != "contract"]
    return [
        sample
        for family in families
        for sample in getattr(import_module(f"tests.{family}.samples"), name)
    ]
