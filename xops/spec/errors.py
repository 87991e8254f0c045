"""The errors that xops raises."""


class XopsError(Exception):
    """The base of every xops error.

    Code raises it with the cause alone; the op that was running adds its name on the way out.
    """

    op: str | None = None

    def __str__(self) -> str:
        cause = super().__str__()
        return f"{self.op}: {cause}" if self.op else cause


class DTypeError(XopsError, TypeError):
    """An argument has a dtype, or is a kind of object, that the op does not take."""


class ShapeError(XopsError, ValueError):
    """A shape or an axis does not fit the op or the other arguments."""


class DomainError(XopsError, ValueError):
    """A value or an option lies outside what the op allows."""


class NumericsError(XopsError, FloatingPointError):
    """`check_numerics` met NaN, infinity or a value out of range.

    The counts cover what was checked, which on Dask is one block. `index` is the position of
    the first bad value in the whole array, or None where chunk sizes are unknown. `path` holds
    the keys that lead to that array in a nested structure or a Dataset.
    """

    def __init__(
        self,
        text: str,
        *,
        nan_count: int = 0,
        posinf_count: int = 0,
        neginf_count: int = 0,
        out_of_range_count: int = 0,
        index: tuple[int, ...] | None = None,
        path: tuple[object, ...] = (),
    ) -> None:
        super().__init__(text)
        self.nan_count = nan_count
        self.posinf_count = posinf_count
        self.neginf_count = neginf_count
        self.out_of_range_count = out_of_range_count
        self.index = index
        self.path = path
