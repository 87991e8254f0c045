"""Dtypes by name, the sets of them that ops allow, and the rules that ops share."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from xops.spec.errors import DTypeError

Kind = Literal["bool", "signed", "unsigned", "float", "float8", "complex", "time", "text", "other"]

_KINDS: dict[str, Kind] = {
    "bool": "bool",
    **{f"int{bits}": "signed" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": "unsigned" for bits in (8, 16, 32, 64)},
    "float": "float",
    "bfloat": "float",
    "complex": "complex",
    "datetime": "time",
    "timedelta": "time",
    "<U": "text",
    ">U": "text",
    "|S": "text",
    "StringDType": "text",
}

# Formats to store floats in, which have no arithmetic.
_STORAGE_ONLY = "float4_", "float6_", "float8_"
# How the names start of PyTorch's and JAX's dtypes that NumPy lacks.
FOREIGN = "bfloat16", "complex32", *_STORAGE_ONLY


def name_of(dtype: Any) -> str:
    """Return the name of anything that NumPy takes for a dtype. Byte order is no part of it."""
    # NumPy prints record and variable-width string dtypes in a form that it cannot read back.
    if isinstance(dtype, str) and (dtype.startswith(FOREIGN) or dtype.endswith((")", ")]", "}"))):
        return dtype
    try:
        parsed = np.dtype("None" if dtype is None else dtype)  # NumPy reads None as float64
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{dtype!r} is not a dtype; give a name such as 'float32'") from None
    return _format(parsed)


@lru_cache(maxsize=256)  # NumPy takes microseconds to print a dtype
def _format(dtype: np.dtype[Any]) -> str:
    return str(dtype if dtype.isnative else dtype.newbyteorder("="))


@lru_cache(maxsize=256)
def kind_of(dtype: str) -> Kind:
    """Return the kind that a dtype belongs to."""
    if dtype.startswith(_STORAGE_ONLY):
        return "float8" if dtype.startswith("float8_") else "other"
    return next((kind for prefix, kind in _KINDS.items() if dtype.startswith(prefix)), "other")


@dataclass(frozen=True, init=False)
class DTypes:
    """A set of dtypes, given by their kinds: `"float32" in FLOAT`."""

    kinds: tuple[Kind, ...]

    def __init__(self, *kinds: Kind) -> None:
        object.__setattr__(self, "kinds", kinds)

    def __contains__(self, dtype: str) -> bool:
        return kind_of(dtype) in self.kinds

    def __or__(self, other: "DTypes") -> "DTypes":
        return DTypes(*dict.fromkeys(self.kinds + other.kinds))

    def __str__(self) -> str:
        if "other" in self.kinds:
            return "any dtype"
        spoken = {"signed": "integer", "unsigned": "integer", "time": "datetime64 timedelta64"}
        *most, last = dict.fromkeys(" ".join(spoken.get(kind, kind) for kind in self.kinds).split())
        return f"{', '.join(most)} or {last}" if most else last

    def require(self, argument: str, dtype: str) -> None:
        """Raise unless `dtype` is in this set."""
        if dtype not in self:
            raise DTypeError(f"{argument} has dtype {dtype}; it must be {self}")


BOOL = DTypes("bool")
INTEGER = DTypes("signed", "unsigned")
FLOAT = DTypes("float")
FLOAT8 = DTypes("float8")
COMPLEX = DTypes("complex")
TIME = DTypes("time")
REAL = INTEGER | FLOAT
ORDERED = BOOL | REAL | TIME
HOLDS_NAN = FLOAT | TIME
ANY = BOOL | REAL | FLOAT8 | COMPLEX | TIME | DTypes("text", "other")


def floating(dtype: str) -> str:
    """Return `dtype` if it is a float, and float64 for integers and bool."""
    return dtype if dtype in FLOAT else "float64"
