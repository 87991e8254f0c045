"""The spec layer: shapes, dtypes and errors. Nothing here reads an array's values."""

from xops.spec.array import ArraySpec
from xops.spec.errors import DomainError, DTypeError, NumericsError, ShapeError, XopsError

__all__ = ["ArraySpec", "DTypeError", "DomainError", "NumericsError", "ShapeError", "XopsError"]
