"""A record as a formula again, which nothing that happens to the recorded function can change."""

from functools import lru_cache
from typing import Any

import numpy as np

from xops._backends.fusion.formula import Formula
from xops._backends.fusion.program import Program, Step
from xops._backends.places import Array


def replayed(program: Program) -> Formula:
    """A formula for NumPy and CuPy. Equal records share one, and so its kernels."""
    return _formula(Replay(program))


_formula = lru_cache(maxsize=256)(Formula)


class Replay:
    """Takes the steps of a user's formula, among which are no patches and no lookups."""

    def __init__(self, program: Program) -> None:
        self.program = program
        # By their bits, 0.0 differs from -0.0, and NaN equals itself.
        self.key = tuple(
            (number, *step[:3], step.detail.tobytes() if step.action == "constant" else step.detail)
            for number, step in program.steps.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Replay) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __call__(self, xp: Any, *arrays: Array) -> Array:
        steps, values = self.program.steps, dict[int, Array]()
        last_use = {one: number for number, step in steps.items() for one in step.inputs}
        for number, step in steps.items():
            values[number] = _value(xp, step, [values[one] for one in step.inputs], arrays)
            for one in set(step.inputs):
                if last_use[one] == number:
                    del values[one]
        return values[self.program.result]


def _value(xp: Any, step: Step, inputs: list[Array], arrays: tuple[Array, ...]) -> Array:
    match step.action:
        case "operand":
            return xp.asarray(arrays[step.detail], dtype=step.dtype)
        case "constant":
            return xp.asarray(step.detail)
        case "astype":
            return xp.astype(*inputs, step.dtype)
        case "foreign":
            return step.detail(*inputs)
    return getattr(np, step.action)(*inputs)
