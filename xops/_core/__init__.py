"""What all ops share: the declaration, the rules for arguments, and dispatch."""

from xops._core import dims
from xops._core.dispatch import primitive
from xops._core.inputs import Input
from xops._core.op import Op
from xops._core.refusals import reject_masked

__all__ = ["Input", "Op", "dims", "primitive", "reject_masked"]
