"""Calls on JAX arrays whose sharding is part of their type, as on `jax.make_mesh`'s default mesh.

Each gather and reshape would have to name its result's sharding. So the op runs with the mesh's
axes left to the compiler, and its dims rule then says how the result is sharded.
"""

from typing import TYPE_CHECKING, Any

from xops._backends import views
from xops._backends.device import Array, library_of
from xops._core.dims import BROADCAST
from xops._core.inputs import each
from xops._core.specs import map_outputs
from xops.spec import shapes

if TYPE_CHECKING:
    from xops._core.op import Arguments, Op


def find_mesh(op: "Op[Any]", arguments: "Arguments") -> Any:
    """Return the mesh that the op needs help with, or None. Elementwise steps need none."""
    if op.dims is not BROADCAST:
        for *_, array in each(op.inputs, arguments):
            is_jax = library_of(type(array)) == "jax"
            if is_jax and (mesh := views.backend_of("jax").explicit_mesh(array)) is not None:
                return mesh
    return None


def call_on_mesh(op: "Op[Any]", arguments: "Arguments", mesh: Any) -> Any:
    """Return the op's result, sharded as its leading input is along the axes that it keeps."""
    backend = views.backend_of("jax")
    with backend.automatic_axes(mesh) as release:
        released = {name: release(value) for name, value in arguments.items()}
        result = op.call(released)
    if op.passes_through and result is released[op.passes_through]:
        return arguments[op.passes_through]
    return map_outputs(lambda out: backend.shard(out, mesh, *_kept(op, arguments, out)), result)


def _kept(op: "Op[Any]", arguments: "Arguments", output: Array) -> tuple[Array, dict[int, int]]:
    """Return the leading input, and for some axes of `output`, from the end, which of its own."""
    if op.dims is None or library_of(type(x := arguments[op.dims.follows or ""])) != "jax":
        return None, {}
    along = shapes.reduced_axes(arguments[op.dims.axis], x.ndim) if op.dims.axis else ()
    names = op.dims.result(tuple(range(x.ndim)), along, arguments)
    return x, {
        axis: name
        for axis, name in enumerate(names, -len(names))
        if isinstance(name, int) and output.shape[axis] == x.shape[name]
    }
