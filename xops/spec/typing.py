"""The types in the public signatures."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np


class SupportsArray(Protocol):
    """An array of any library, or an xarray Dataset. No standard protocol covers them all."""

    def __getitem__(self, key: Any, /) -> Any: ...

    def __abs__(self) -> Any: ...


NumPyLike: TypeAlias = (
    np.ndarray[Any, Any] | np.generic | complex | list[Any] | tuple[Any, ...] | range
)
"""What gives a NumPy result, whose dtype may differ from its own."""

ArrayLike: TypeAlias = SupportsArray | NumPyLike
"""Any argument that holds numbers."""

Axis: TypeAlias = Hashable | list[Hashable]
"""None, a position or a dimension's name, or several of those."""

# An argument of type `ArrayT | NumPyLike` gives a result of type `ArrayT`: its own, or NumPy's.
if TYPE_CHECKING:
    import typing_extensions  # for the default, which Python has from 3.13

    ArrayT = typing_extensions.TypeVar("ArrayT", bound=SupportsArray, default=np.ndarray[Any, Any])
else:
    ArrayT = TypeVar("ArrayT", bound=SupportsArray)
