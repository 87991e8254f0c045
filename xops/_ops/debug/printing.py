"""print_variable."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext, is_traced
from xops._backends.execution import host_callback
from xops._backends.masked import is_masked
from xops._core import Input, Op, dims, primitive
from xops._ops.debug.printout import Printout
from xops.spec import ArraySpec, options
from xops.spec.dtypes import ANY

X = TypeVar("X")


@dataclass(frozen=True)
class Print:
    """What to print, and from where."""

    x: ArraySpec
    message: str
    on_device: bool

    def header(self, home: str) -> str:
        """The first line, for an array that lives at `home`."""
        described = f"{self.x.dtype} {self.x.shape}, {home}"
        return f"{self.message}: {described}" if self.message else described


def _plan(x: ArraySpec, message: Any, on_device: Any) -> Print:
    return Print(x, options.text("message", message), options.switch("on_device", on_device))


@primitive(dask=".on_dask", torch=".on_torch")
def show(ctx: DeviceContext, plan: Print, result: ArraySpec, x: Array) -> Array:
    """`x`, with the print done, or arranged for when its values exist."""
    display(ctx, plan, x)
    return x


def display(ctx: DeviceContext, plan: Print, x: Array) -> None:
    """Print the whole of an array that is not lazy."""
    header = plan.header(home_of(ctx, x))
    if ctx.library in views.LIBRARIES:
        with suppress(views.NoView):
            ctx, x = HOST, views.as_numpy(x)
    emit(ctx, plan, Printout(header, tuple(x.shape), dict(np.get_printoptions())), x)


def home_of(ctx: DeviceContext, x: Array) -> str:
    """The library and the device of `x`. While JAX traces a function there is no device yet."""
    if is_traced(x):
        return f"{ctx.library} (traced)"
    return f"{ctx.library} on {array_api_compat.device(x)}"


def emit(ctx: DeviceContext, plan: Print, printout: Printout, x: Array) -> None:
    """Print an array, or a block of one, from where the plan says."""
    if ctx is HOST and not is_masked(x):  # NumPy finds the values to show by itself
        write(printout.text(x))
    else:
        printer = print_from_device if plan.on_device else _print_from_host
        printer(ctx, printout, printout.excerpt(ctx, x))


@primitive(cupy=".on_cupy.printing")
def print_from_device(ctx: DeviceContext, printout: Printout, excerpt: Array) -> None:
    """Print where the values live, if the library can.

    A tuned version prints `printout.texts_around(excerpt)` and the excerpt's values in turn.
    """
    _print_from_host(ctx, printout, excerpt)


def _print_from_host(ctx: DeviceContext, printout: Printout, excerpt: Array) -> None:
    host_callback(lambda values: write(printout.text(values)), excerpt)


def write(text: str) -> None:
    """Write to standard output in one piece, so that prints from several threads do not mix."""
    print(text, end="", flush=True)


PRINT_VARIABLE = Op(
    name="print_variable",
    inputs={"x": Input(ANY, partial_read=True)},
    plan=_plan,
    outputs=lambda plan: plan.x,
    specialize=lambda ctx, plan, result, x: partial(show, ctx, plan, result),
    dims=dims.DimsRule(follows="x", caption="message"),
    passes_through="x",
    numpy_views=False,  # the header names the array's own library
)


@PRINT_VARIABLE.public
def print_variable(x: X, message: str = "", *, on_device: bool = False) -> X:
    """Print `message`, the dtype, shape, library and device of `x`, and its values; return `x`.

    The values are shortened as NumPy's print options say, and only those shown leave the device.
    On Dask the result is a lazy array equal to `x`; it prints once, on the client, when any of
    its blocks is computed.

    Args:
        x: The array to print.
        message: Text for the first line, used as typed.
        on_device: Print from where the values live: by a kernel on CuPy, and block by block on
            the workers on Dask (as always when chunk sizes are unknown).
    """
    return PRINT_VARIABLE.call(locals())
