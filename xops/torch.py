"""Importing this module registers xops's ops as the operators `torch.ops.xops.<name>`.

That happens by itself when PyTorch captures a call. Import it to load a saved `ExportedProgram`.
"""

import xops._core.operators  # noqa: F401
