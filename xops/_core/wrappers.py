"""Arguments that wrap an array in something that the result must keep, such as labels."""

from typing import TYPE_CHECKING, Any, Protocol

from xops._core.inputs import category_of

if TYPE_CHECKING:
    from xops._core.op import Op


class Wrapper(Protocol):
    """A module that takes one kind of wrapper off the arguments, and puts it on the result."""

    def call(self, op: "Op[Any]", arguments: dict[str, Any]) -> Any: ...

    def infer(self, op: "Op[Any]", arguments: dict[str, Any]) -> Any: ...


def find(op: "Op[Any]", arguments: dict[str, Any]) -> Wrapper | None:
    """Return what handles the outermost wrapper among a call's inputs, or None if all are bare."""
    categories = {category_of(type(arguments[name])) for name in op.inputs}
    if "labeled" in categories and op.dims is not None:
        from xops._core import labeled

        return labeled
    return None
