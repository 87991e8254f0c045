"""The formula compiler: elementwise array API code, run as one loop or one kernel.

`evaluation` is the entry for every library. A formula is called once on tracers (`tracing`), which
gives a graph (`ir`). That is reduced to a few core ops (`lowering`), and becomes an LLVM loop
(`cpu`) or a CUDA kernel (`cuda`). All but the entry is imported on first use.
"""

from xops._backends.device import HOST
from xops._fusion import evaluation
from xops._fusion.evaluation import evaluate, evaluate_whole, is_fused, map_blocks
from xops._fusion.formula import Formula, apply_where, lookup, tracing_namespace

__all__ = [
    "Formula",
    "apply_where",
    "evaluate",
    "evaluate_whole",
    "is_fused",
    "lookup",
    "map_blocks",
    "specialize",
    "tracing_namespace",
]


def specialize(*args, dtype):  # type: ignore[no-untyped-def]
    if isinstance(args[0], Formula):
        args = HOST, *args
    return evaluation.specialize(*args, dtype=dtype)
