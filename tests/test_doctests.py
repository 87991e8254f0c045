"""The examples in the package's docstrings give what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import xops

ROOT = Path(xops.__file__).parents[1]
# Only these are imported, since other modules need a GPU or an optional library.
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("xops/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    # With no globals, an example must import what it uses.
    for test in doctest.DocTestFinder().find(import_module(name), globs={}):
        runner.run(test)
    assert runner.tries
    assert not runner.failures
