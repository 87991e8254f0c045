"""The `fill_value` attribute of a masked result."""

from functools import cache
from typing import Any

import numpy as np


@cache
@np.errstate(all="ignore")
def default_fill(dtype: np.dtype[Any]) -> Any:
    """NumPy's default, as a scalar of `dtype`.

    As it comes it is out of range for narrow dtypes. Dask then warns as it joins blocks, and a
    cluster cannot send them.
    """
    return np.asarray(np.ma.default_fill_value(dtype)).astype(dtype)[()]
