"""The formula compiler: elementwise array API code, run as one loop or one kernel.

`evaluation` is the entry for every library. A formula is called once on tracers (`tracing`), which
gives a graph (`ir`). That is reduced to a few core ops (`lowering`), and becomes an LLVM loop
(`cpu`) or a CUDA kernel (`cuda`). All but the entry is imported on first use.
"""

from xops._fusion.evaluation import evaluate, evaluate_whole, specialize
from xops._fusion.formula import (
    ForeignCall,
    Formula,
    apply_where,
    lookup,
    shared_formula,
    tracing_namespace,
)

__all__ = [
    "ForeignCall",
    "Formula",
    "apply_where",
    "evaluate",
    "evaluate_whole",
    "lookup",
    "shared_formula",
    "specialize",
    "tracing_namespace",
]
