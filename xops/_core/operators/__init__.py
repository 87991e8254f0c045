"""Every op as a `torch.library` operator, made from its declaration.

`torch.compile`, `torch.export` and `torch.vmap` then see one node for a call, which runs the same
tuned code as an eager call. Importing this package registers the operators.
"""

from xops._core.operators.library import call_operator, call_outside_graph, call_under_dynamo

__all__ = ["call_operator", "call_outside_graph", "call_under_dynamo"]
