"""The scan of tensors that lacked a NumPy view only for their gradient or their dtype."""

from contextlib import suppress
from typing import Any

import torch

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.scan.portable import has_bad


@has_bad.register("torch")
def has_bad_torch(ctx: DeviceContext, x: Array, nan: bool, inf: bool) -> Any:
    with suppress(views.NoView):
        if x.dtype != torch.bfloat16:
            return has_bad(HOST, views.as_numpy(x), nan, inf)
        # Read as float16, a bfloat16 is not finite if it was not, or if it is beyond 2**121.
        if not has_bad(HOST, views.as_numpy(x.view(torch.float16)), True, True):
            return False
    return NotImplemented
