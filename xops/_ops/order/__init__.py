"""Where values stand in the order of their lanes: the best of them, their ranks, their shares."""

from xops._ops.order.ecdf import ecdf
from xops._ops.order.rankdata import rankdata
from xops._ops.order.top_k import top_k

__all__ = ["ecdf", "rankdata", "top_k"]
