"""Exact, fast array ops for NumPy, CuPy, Dask and any array-API library."""

from xops import nd4j
from xops._backends.cpu.threads import get_num_threads, set_num_threads
from xops._core.registry import get_op, infer, list_ops
from xops._ops.debug.check import check_numerics
from xops._ops.debug.printing import print_variable
from xops._ops.elementwise.decorator import elementwise
from xops._ops.order.ecdf import ecdf
from xops._ops.order.rankdata import rankdata
from xops._ops.order.top_k import top_k
from xops._ops.quantile.along_axis import quantile_along_axis
from xops._ops.quantile.functions import (
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
)
from xops._ops.quantile.rolling import median_filter, rolling_median, rolling_quantile
from xops._ops.routing.partition import dynamic_partition
from xops._ops.routing.stitch import dynamic_stitch
from xops._ops.special.functions import betaln, digamma, gammaln, inverse_digamma, polygamma
from xops.spec import ArraySpec, DomainError, DTypeError, NumericsError, ShapeError, XopsError

__version__ = "0.2.0"

__all__ = [
    "ArraySpec",
    "DTypeError",
    "DomainError",
    "NumericsError",
    "ShapeError",
    "XopsError",
    "betaln",
    "check_numerics",
    "digamma",
    "dynamic_partition",
    "dynamic_stitch",
    "ecdf",
    "elementwise",
    "gammaln",
    "get_num_threads",
    "get_op",
    "infer",
    "inverse_digamma",
    "list_ops",
    "median",
    "median_filter",
    "nanmedian",
    "nanpercentile",
    "nanquantile",
    "nd4j",
    "percentile",
    "polygamma",
    "print_variable",
    "quantile",
    "quantile_along_axis",
    "rankdata",
    "rolling_median",
    "rolling_quantile",
    "set_num_threads",
    "top_k",
]
