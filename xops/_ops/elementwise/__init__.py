"""Users' own formulas as ops."""

from xops._ops.elementwise.decorator import elementwise

__all__ = ["elementwise"]
