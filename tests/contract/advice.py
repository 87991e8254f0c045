"""Following the advice in an error's text, as a user would."""

import ast
import datetime
import re

import numpy

import xops

# More refusals in a row than any call has arguments and layers.
MOST_STEPS = 12


def follow_advice(function, arguments, **names):
    """Call `function`, replacing each refused argument with what the error says to pass.

    `names` are what the advice leaves to the user, such as `unit`. Returns the result and the
    errors' texts.
    """
    import dask.array

    scope = {"numpy": numpy, "dask": dask, "datetime": datetime, **names}
    arguments = {name: _own_list(value) for name, value in arguments.items()}
    texts = []
    for _ in range(MOST_STEPS):
        try:
            return function(**arguments), texts
        except xops.XopsError as error:
            if "; pass " not in str(error):
                raise
            texts.append(str(error))
        label = re.match(r"\w+: (?:variable '\w+': )?(\w+(?:\[\d+\])*)", texts[-1])[1]
        exec(f"{label} = {_expression(texts[-1].partition('; pass ')[2])}", scope, arguments)
    raise AssertionError(f"the advice leads in a circle: {texts}")


def _own_list(value):
    return list(value) if isinstance(value, list) else value


def _expression(advice):
    """Return the code at the start of `advice`, less the remark that may follow it."""
    parts = advice.split(", ")
    for count in range(1, len(parts) + 1):
        try:
            return ast.unparse(ast.parse(", ".join(parts[:count]), mode="eval"))
        except SyntaxError:
            continue
    raise AssertionError(f"the advice holds no code: {advice}")
