"""A record as a formula again, which nothing that happens to the recorded function can change."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xops._backends.device import Array, DeviceContext
from xops._fusion.formula import Formula
from xops._fusion.program import Program, Step

# The ufuncs that the array API standard has under another name.
_STANDARD = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: f"bitwise_{name}" for name in ("invert", "left_shift", "right_shift")},
    "absolute": "abs",
    "conjugate": "conj",
    "power": "pow",
    "rint": "round",
}


def replayed(program: Program) -> Formula:
    """A formula for NumPy and CuPy. Equal records share one, and so its kernels."""
    return _formula(Replay(program))


def in_library(program: Program, ctx: DeviceContext, xp: Any, *arrays: Array) -> Array:
    """A record by the calls of any library, whose own rules of promotion then play no part."""
    return _walk(program, partial(_library_value, ctx, xp, arrays))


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
        return _walk(self.program, partial(_value, xp, arrays))


def _walk(program: Program, value: Callable[[Step, list[Array]], Array]) -> Array:
    steps, values = program.steps, dict[int, Array]()
    last_use = {one: number for number, step in steps.items() for one in step.inputs}
    for number, step in steps.items():
        values[number] = value(step, [values[one] for one in step.inputs])
        for one in set(step.inputs):
            if last_use[one] == number:
                del values[one]
    return values[program.result]


def _value(xp: Any, arrays: tuple[Array, ...], step: Step, inputs: list[Array]) -> Array:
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


def _library_value(
    ctx: DeviceContext, xp: Any, arrays: tuple[Array, ...], step: Step, inputs: list[Array]
) -> Array:
    name = step.detail.__name__ if step.action == "foreign" else step.action
    match step.action:
        case "operand":
            return xp.astype(arrays[step.detail], ctx.dtype(step.dtype.name), copy=False)
        case "constant":  # as a Python number, for which NumPy checks that it fits
            return ctx.to_device(
                np.asarray(step.detail.item(), ctx.canonicalize_dtype(step.dtype.name))
            )
        case "astype":
            return xp.astype(*inputs, ctx.dtype(step.dtype.name))
        case "foreign" if getattr(np, name, None) is not step.detail:
            return step.detail(*inputs)
    return getattr(xp, _STANDARD.get(name, name))(*inputs)
