"""print_variable."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from xops._backends import views
from xops._backends.places import HOST, Array, Place, is_traced
from xops._backends.running import when_known
from xops._core import Input, Op, primitive
from xops._core.inputs import is_masked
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


@primitive
def show(place: Place, plan: Print, result: ArraySpec, x: Array) -> Array:
    """`x`, with the print done, or arranged for when its values exist."""
    display(place, plan, x)
    return x


def display(place: Place, plan: Print, x: Array) -> None:
    """Print the whole of an array that is not lazy."""
    header = plan.header(home_of(place, x))
    if place.library in views.LIBRARIES:
        with suppress(views.NoView):
            place, x = HOST, views.as_numpy(x)
    emit(place, plan, Printout(header, tuple(x.shape), dict(np.get_printoptions())), x)


def home_of(place: Place, x: Array) -> str:
    """The library and the device of `x`. While JAX traces a function there is no device yet."""
    if is_traced(x):
        return f"{place.library} (traced)"
    return f"{place.library} on {array_api_compat.device(x)}"


def emit(place: Place, plan: Print, printout: Printout, x: Array) -> None:
    """Print an array, or a block of one, from where the plan says."""
    if place is HOST and not is_masked(x):  # NumPy finds the values to show by itself
        write(printout.text(x))
    else:
        printer = print_from_device if plan.on_device else _print_from_host
        printer(place, printout, printout.excerpt(place, x))


@primitive
def print_from_device(place: Place, printout: Printout, excerpt: Array) -> None:
    """Print where the values live, if the library can.

    A tuned version prints `printout.texts_around(excerpt)` and the excerpt's values in turn.
    """
    _print_from_host(place, printout, excerpt)


def _print_from_host(place: Place, printout: Printout, excerpt: Array) -> None:
    when_known(lambda values: write(printout.text(values)), excerpt)


def write(text: str) -> None:
    """Write to standard output in one piece, so that prints from several threads do not mix."""
    print(text, end="", flush=True)


PRINT_VARIABLE = Op(
    name="print_variable",
    form="identity",
    inputs={"x": Input(ANY, skimmed=True)},
    plan=_plan,
    dtype_rule=lambda plan: plan.x.dtype,
    shape_function=lambda plan: plan.x.shape,
    run=show,
    through_numpy=False,  # the header names the array's own library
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
