"""Special functions. Each is a formula, its derivatives, and one declaration."""

from xops._ops.special.functions import digamma, polygamma

__all__ = ["digamma", "polygamma"]
