"""What an op declares of gradients, handed to PyTorch's autograd or JAX's autodiff."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xops._backends import views
from xops._backends.device import Array, DeviceContext, library_of

if TYPE_CHECKING:
    from xops._core.op import Arguments, Op

Derivative = Callable[..., Array]
"""A partial derivative, as a function of all the op's arrays.

It is written with ops that have derivatives themselves, which gives those of higher order.
"""


def call_differentiably(
    ctx: DeviceContext,
    function: Callable[..., Array],
    derivatives: Sequence[Derivative | None],
    *arrays: Array,
) -> Array:
    """Return `function(*arrays)`, whose steps the library does not see, but only `derivatives`."""
    backend = views.backend_of(ctx.library)
    operands = {at: array for at, array in enumerate(arrays) if backend.is_differentiable(array)}
    if not operands:
        return function(*arrays)
    # The caller may write to a NumPy array before the backward pass, and no library would notice.
    constants = {
        at: array.copy() if isinstance(array, np.ndarray) else array
        for at, array in enumerate(arrays)
        if at not in operands
    }
    of_operands = [
        None if (derivative := derivatives[at]) is None else partial(_call, derivative, constants)
        for at in operands
    ]
    return backend.call_elementwise(
        partial(_call, function, constants), tuple(of_operands), *operands.values()
    )


def hand_on(op: "Op[Any]", arguments: "Arguments") -> Any:
    """Return a guard's input, on whose gradient the guard is called too if it asks for that."""
    assert op.passes_through
    x = arguments[op.passes_through]
    changes = op.on_gradient and op.on_gradient(arguments)
    if changes is None or library_of(type(x)) not in views.LIBRARIES:
        return x
    backend = views.backend_of(library_of(type(x)))
    names = [name for name in op.inputs if backend.is_differentiable(arguments[name])]
    if op.passes_through not in names:
        return x
    constants = arguments | changes | dict.fromkeys(names)  # which does not keep `x` alive

    def guard(*arrays: Array) -> None:
        op.call(constants | dict(zip(names, arrays, strict=True)))

    return backend.with_gradient(guard, *(arguments[name] for name in names))


def _call(function: Callable[..., Array], constants: dict[int, Array], *operands: Array) -> Array:
    """Call `function` with `constants` at their positions, and `operands` at the others."""
    arrays = list(operands)
    for position, constant in constants.items():
        arrays.insert(position, constant)
    return function(*arrays)
