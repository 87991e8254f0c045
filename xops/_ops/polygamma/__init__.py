"""The derivatives of log-gamma."""

from xops._ops.polygamma.functions import digamma, polygamma

__all__ = ["digamma", "polygamma"]
