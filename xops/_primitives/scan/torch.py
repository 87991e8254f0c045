"""The scan of tensors that lacked a NumPy view only for their gradient or their dtype."""

from contextlib import suppress
from typing import Any

import torch

from xops._backends import views
from xops._backends.device import HOST, Array, DeviceContext
from xops._primitives.scan.portable import Criteria, has_bad


@has_bad.register("torch")
def has_bad_torch(ctx: DeviceContext, x: Array, where: Array | None, criteria: Criteria) -> Any:
    with suppress(views.NoView):
        where = None if where is None else views.as_numpy(where)
        if x.dtype != torch.bfloat16:
            return has_bad(HOST, views.as_numpy(x), where, criteria)
        # Read as float16, a bfloat16 is not finite if it was not, or if it is beyond 2**121.
        halves = views.as_numpy(x.view(torch.float16))
        if not (criteria.bounds or has_bad(HOST, halves, where, Criteria(nan=True, inf=True))):
            return False
    return NotImplemented
