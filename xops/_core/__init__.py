"""What all ops share: the declaration, the rules for arguments, and dispatch."""

from xops._core.inputs import Input, refuse_masked
from xops._core.op import Op
from xops._core.primitive import primitive

__all__ = ["Input", "Op", "primitive", "refuse_masked"]
