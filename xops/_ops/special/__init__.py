"""The derivatives of log-gamma."""

from xops._ops.special.functions import digamma, polygamma

__all__ = ["digamma", "polygamma"]
