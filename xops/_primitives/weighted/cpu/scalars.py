"""The `xp` that kernels give to `rules`: the array API's functions, for scalars."""

from typing import Any

import numpy as np

from xops._backends.cpu.jit import helper

floor, log2, round = np.floor, np.log2, np.rint


@helper
def where(condition: bool, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


@helper
def clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)
