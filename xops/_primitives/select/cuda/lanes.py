"""An array's lanes as the selection kernels take them. See keys.cu."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from xops._backends import cuda
from xops._backends.device import Array, DeviceContext
from xops.spec.dtypes import kind_of, name_of


def kernel(file: str, name: str) -> cuda.Kernel:
    """Return a kernel of this folder."""
    return cuda.Kernel(cuda.source(__file__, "keys.cu", file), name)


@dataclass
class Lanes:
    ctx: DeviceContext
    x: Array
    where: Array | None
    kept: cuda.Layout
    reduced: cuda.Layout

    @classmethod
    def of(
        cls, ctx: DeviceContext, x: Array, axes: tuple[int, ...], where: Array | None
    ) -> "Lanes":
        both = x, x if where is None else where
        kept = cuda.Layout.of(both, (axis for axis in range(x.ndim) if axis not in axes))
        return cls(ctx, x, where, kept, cuda.Layout.unordered(both, axes))

    @property
    def number(self) -> int:
        return self.kept.size

    @property
    def length(self) -> int:
        return self.reduced.size

    @property
    def key_dtype(self) -> str:
        return "uint64" if self.x.itemsize == 8 else "uint32"

    @property
    def side_by_side(self) -> bool:
        """Whether the next lane lies nearer in memory than a lane's next value."""
        return self.number > 1 and abs(self.kept.strides[0][-1]) < abs(self.reduced.strides[0][-1])

    def arguments(self, number: int | None = None) -> tuple[Any, ...]:
        """Return a kernel's LANES_PARAMETERS, for all lanes or for a batch of `number`."""
        return self.x, self.where, self.kept, self.reduced, number or self.number, self.length

    def constants(self) -> dict[str, int | str]:
        """Return the macros of keys.cu."""
        return _format(self.x.dtype) | {
            "MASKED": self.where is not None,
            "KEPT": self.kept.rank,
            "REDUCED": self.reduced.rank,
            "ADJACENT": self.reduced.strides[0] == (1,),
        }


@cache
def _format(dtype: np.dtype[Any]) -> dict[str, int | str]:
    kind = kind_of(name_of(dtype))
    infinity = np.array(np.inf, dtype).view(f"u{dtype.itemsize}") if kind == "float" else 0
    signed = kind in ("float", "signed")
    return {"BITS": 8 * dtype.itemsize, "SIGNED": signed, "INFINITY_BITS": f"{infinity}ull"}
