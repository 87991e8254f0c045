"""The blocks of runs as a task gets them: checked, named in messages, and put in a line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xops._backends.dask.blocks import as_array
from xops._backends.dask.graphs import Index
from xops._backends.device import Array, DeviceContext, context_of
from xops._core.inputs import reject_masked
from xops._core.specs import spec_of
from xops._ops.routing import checks
from xops._primitives.scatter.portable import as_rows
from xops.spec import ShapeError
from xops.spec.dtypes import INTEGER


class Labels(NamedTuple):
    """How messages name a pair's arguments, and where in them one run lies."""

    control: str
    data: str
    block: Index
    origin: tuple[int, ...] | None
    """None if the chunks before it are of unknown size."""

    def admit(self, control: Array, data: Array) -> tuple[Array, Array]:
        """Blocks as arrays, unless they show a mask, or sizes that differ."""
        control, data = as_array(control), as_array(data)
        reject_masked(self.data, data)
        if data.shape[: control.ndim] == control.shape:
            return control, data
        try:
            checks.row_shape(
                self._named(self.data), spec_of(data), self._named(self.control), spec_of(control)
            )
        except ShapeError as error:
            hint = "if only their chunks differ, call compute_chunk_sizes() on both"
            raise ShapeError(f"{error}; {hint}") from None
        return control, data

    def check(self, control: Array, limit: checks.Limit) -> int:
        """Check a run's indices or ids; give the greatest + 1."""
        reject_masked(self.control, control := as_array(control))
        if control.dtype.kind not in "iu":
            INTEGER.require(self._named(self.control), spec_of(control).dtype)
        label = self._named(self.control) if self.origin is None else self.control
        with context_of(control).current():
            return checks.check(label, control, limit, self.origin or ())

    def _named(self, label: str) -> str:
        return f"{label}.blocks{list(self.block)}"


def admitted(labels: Sequence[Labels], blocks: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """Each run's pair of blocks, from the indices or ids of all runs and then the data of all."""
    return map(Labels.admit, labels, blocks[: len(labels)], blocks[len(labels) :])


def in_line(ctx: DeviceContext, blocks: Sequence[Array], controls: Sequence[Array]) -> Array:
    """The rows of some runs' blocks, as one array."""
    pairs = zip(blocks, controls, strict=True)
    rows = [as_rows(ctx, ctx.to_device(one), control) for one, control in pairs]
    return rows[0] if len(rows) == 1 else ctx.xp.concat(rows)
