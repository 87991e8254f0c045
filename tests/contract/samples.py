"""Calls as data. Each family lists its own in `tests/<family>/samples.py`, as GOOD and BAD."""

from dataclasses import dataclass
from importlib import import_module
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

    def with_arrays(self, change):
        """The arguments, each NumPy array among the inputs replaced by `change(array)`."""

        def changed(value):
            if isinstance(value, list):
                return [changed(item) for item in value]
            return change(value) if isinstance(value, np.ndarray) else value

        inputs = xops.get_op(self.op).inputs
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


def collect(name):
    found = sorted(Path(__file__).parents[1].glob("*/samples.py"))
    families = [path.parent.name for path in found if path.parent.name != "contract"]
    return [
        sample
        for family in families
        for sample in getattr(import_module(f"tests.{family}.samples"), name)
    ]
