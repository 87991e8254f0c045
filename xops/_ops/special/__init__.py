"""The gamma family. Each function is a formula, its derivatives, and one declaration."""

from xops._ops.special.functions import betaln, digamma, gammaln, inverse_digamma, polygamma

__all__ = ["betaln", "digamma", "gammaln", "inverse_digamma", "polygamma"]
