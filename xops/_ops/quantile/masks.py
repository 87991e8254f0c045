"""Masked arrays: taking masks off the arguments, and putting one on the result."""

import numpy as np

from xops._backends.device import Array
from xops._backends.masked import default_fill
from xops._ops.quantile.plan import Plan


def fill_value(plan: Plan) -> Array:
    """That of a masked result."""
    dtype = np.dtype(plan.dtype)
    asked = default_fill(dtype) if plan.fill_value is None else plan.fill_value
    return np.asarray(asked).astype(dtype)
