"""The part of the array API that this family's formulas use, for single numbers.

On one number, Python's arithmetic takes a tenth of the time of NumPy's calls, and rounds alike.
"""

import math
from types import SimpleNamespace

SCALAR_XP = SimpleNamespace(
    abs=abs,
    astype=lambda number, dtype, copy=False: float(number),
    ceil=math.ceil,
    float64=float,
    floor=math.floor,
    isfinite=math.isfinite,
    minimum=min,
    round=round,
    where=lambda condition, if_true, if_false: if_true if condition else if_false,
)
