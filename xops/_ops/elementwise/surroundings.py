"""The variables outside a function that it reads, which its kernels hold as constants."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import unwrap
from types import CellType, CodeType, FunctionType
from typing import Any


class Surroundings:
    """Notices when a global or enclosing variable of a function, or of a helper, is reassigned."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.changes = function, 0
        self._look()

    def version(self) -> int:
        """A number that stays the same for as long as those variables do."""
        for read, seen in self.variables:
            if read() is not seen:
                self.changes += 1
                self._look()
                break
        return self.changes

    def _look(self) -> None:
        variables, waiting, visited = [], [self.function], set()
        while waiting:
            function = waiting.pop()
            if isinstance(function, FunctionType) and function not in visited:
                visited.add(function)
                found = [(read, read()) for read in _readers(unwrap(function))]
                waiting += [value for _, value in found]
                variables += found
        self.variables = variables


def _readers(function: Any) -> Iterator[Callable[[], Any]]:
    if isinstance(function, FunctionType):
        yield from (partial(function.__globals__.get, name) for name in _names(function.__code__))
        yield from (partial(_contents, cell) for cell in function.__closure__ or ())


def _names(code: CodeType) -> set[str]:
    inner = (_names(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*inner)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
