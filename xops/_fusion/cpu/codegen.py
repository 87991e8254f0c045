"""A schedule as the text of an LLVM module, in vector instructions that need no optimizer.

The module defines `loop(table, first, stop, *operands, out)`, which takes the arrays as Python
objects and fills the elements from `first` to `stop`, tile by tile. `table` holds words: for each
operand, the index of its stride descriptor (see gather.ll) or 0; then, for each call, the address
of NumPy's inner loop and that of its data.

Stages work on whole vectors. The last few elements, which fill none, are copied to buffers and
take the same instructions, so no result depends on where its element lies.
"""

from collections import Counter

from xops._backends.cpu import llvm
from xops._backends.cpu.structs import ARRAY_DATA
from xops._fusion.cpu.instructions import Builder, Value, element_type
from xops._fusion.cpu.schedule import Schedule, Stage
from xops._fusion.ir import Signature, Unfusable

TILE = 512
"""Elements in a tile. Fewer spend more on calls; more leave the first-level cache."""
# Bytes of stack for all tiles together. Formulas that keep many values get shorter tiles.
_STACK_BYTES = 2**18
# Spare elements after a tile, which keep tiles from falling on the same cache sets.
_TILE_PADDING = 16

# Registers that a value fills outside branches. Two hide latency, and take longer to compile.
_REGISTERS = 2

_MODULE = """
declare ptr @memchr(ptr, i32, i64)
declare ptr @memmove(ptr, ptr, i64)

; Return `count` adjacent elements of an operand: in place, or in `buffer` if need be.
define internal ptr @fetch(ptr %table, i64 %position, ptr %array, i64 %itemsize,
                           i64 %start, i64 %count, ptr %buffer, i1 %is_tail) noinline nounwind {{
entry:
  %field = getelementptr i8, ptr %array, i64 {array_data}
  %data = load ptr, ptr %field
  %offset = mul i64 %start, %itemsize
  %in_place = getelementptr i8, ptr %data, i64 %offset
  %slot = getelementptr i64, ptr %table, i64 %position
  %index = load i64, ptr %slot
  %is_dense = icmp eq i64 %index, 0
  br i1 %is_dense, label %fetched, label %strided
strided:
  %descriptor = getelementptr i64, ptr %table, i64 %index
  %gather = load ptr, ptr %descriptor
  %gathered = call ptr %gather(ptr %descriptor, ptr %data, i64 %start, i64 %count, ptr %buffer)
  br label %fetched
fetched:
  %elements = phi ptr [%in_place, %entry], [%gathered, %strided]
  br i1 %is_tail, label %tail, label %done
tail:
  %bytes = mul i64 %count, %itemsize
  call ptr @memmove(ptr %buffer, ptr %elements, i64 %bytes)
  ret ptr %buffer
done:
  ret ptr %elements
}}

define void @loop(ptr %table, i64 %first, i64 %stop, {operands}ptr %out) nounwind {{
entry:
  %out_field = getelementptr i8, ptr %out, i64 {array_data}
  %out_data = load ptr, ptr %out_field
  %call_pointers = alloca ptr, i32 {max_call_arguments}
  %call_strides = alloca i64, i32 {max_call_arguments}
  %call_count = alloca i64
{prologue}
  br label %tile
tile:
  %start = phi i64 [%first, %entry], [%next_start, %advance]
  %remaining = sub i64 %stop, %start
  %is_tail = icmp ult i64 %remaining, {granule}
  %is_full = icmp uge i64 %remaining, {tile}
  %whole_vectors = and i64 %remaining, -{granule}
  %vector_count = select i1 %is_full, i64 {tile}, i64 %whole_vectors
  %count = select i1 %is_tail, i64 %remaining, i64 %vector_count
  %target = getelementptr {result_type}, ptr %out_data, i64 %start
  %result = select i1 %is_tail, ptr %result_buffer, ptr %target
{body}
  br i1 %is_tail, label %tail, label %advance
advance:
  %next_start = add i64 %start, %count
  %has_more = icmp ult i64 %next_start, %stop
  br i1 %has_more, label %tile, label %done
tail:
  %bytes = mul i64 %count, {result_itemsize}
  call ptr @memmove(ptr %target, ptr %result_buffer, i64 %bytes)
  br label %done
done:
  ret void
}}
"""


def loop_source(schedule: Schedule, signature: Signature) -> str:
    """Return the module of a formula's loop. It must be called with `first < stop`."""
    return _LoopWriter(schedule, signature).write()


class _LoopWriter:
    def __init__(self, schedule: Schedule, signature: Signature) -> None:
        self.schedule, self.nodes = schedule, schedule.graph.nodes
        self.operand_count = len(signature.dtypes)
        self.builder = Builder()
        self.scalars: dict[int, Value] = {}
        """The values of the uniform nodes."""

    def write(self) -> str:
        schedule, lines, result = self.schedule, self.builder.lines, self.schedule.graph.dtype
        granule = max((self._lanes(stage) for stage in schedule.stages if stage.stores), default=1)
        tile = self._tile_length(granule)
        self._allocate("%result_buffer", schedule.graph.result, granule)
        for node_id in sorted(schedule.in_memory):
            if self.nodes[node_id].op == "operand" and node_id not in schedule.uniform:
                self._allocate(f"%buffer{node_id}", node_id, tile + _TILE_PADDING)
            elif self._tile(node_id) == f"%tile{node_id}":
                self._allocate(f"%tile{node_id}", node_id, tile + _TILE_PADDING)
        for node_id in sorted(schedule.uniform):
            if self.nodes[node_id].op != "constant":
                self.scalars[node_id] = self._compute_uniform(node_id)
        body_start = len(lines)
        for node_id in sorted(schedule.in_memory - schedule.uniform):
            if self.nodes[node_id].op == "operand":
                fetch = self._fetch(node_id, "%start", "%count", f"%buffer{node_id}", "%is_tail")
                lines.append(f"%tile{node_id} = {fetch}")
        for number, stage in enumerate(schedule.stages):
            if stage.stores:
                self._write_stage(stage, f"stage{number}")
            if stage.end is not None:
                self._write_stage_end(stage.end)
        module = _MODULE.format(
            array_data=ARRAY_DATA,
            operands="".join(f"ptr %array{position}, " for position in range(self.operand_count)),
            max_call_arguments=max((len(self.nodes[x].inputs) for x in schedule.calls), default=0)
            + 1,
            prologue="\n".join(lines[:body_start]),
            body="\n".join(lines[body_start:]),
            tile=tile,
            granule=granule,
            result_type=element_type(result),
            result_itemsize=result.itemsize,
        )
        return "\n".join([*self.builder.globals.values(), module])

    def _lanes(self, stage: Stage) -> int:
        """Return the elements in a vector, going by the size that most of a stage's work has."""
        work: Counter[int] = Counter()
        for node_id in (*stage.nodes, *stage.stores):
            for dtype in (self.nodes[x].dtype for x in (node_id, *self.nodes[node_id].inputs)):
                work[dtype.itemsize] += dtype.itemsize
        itemsize = max(work, key=work.__getitem__)
        registers = 1 if stage.in_branch else _REGISTERS
        return registers * llvm.target().vector_bytes // itemsize

    def _tile_length(self, granule: int) -> int:
        element_bytes = sum(self.nodes[x].dtype.itemsize for x in self.schedule.in_memory)
        tile = TILE
        while tile * element_bytes > _STACK_BYTES:
            tile //= 2
        if tile < granule:
            raise Unfusable
        return tile

    def _tile(self, node_id: int) -> str:
        """Return the pointer to a node's values. A branch has one; the result's is in `out`."""
        node, result = self.nodes[node_id], self.nodes[self.schedule.graph.result]
        if node is result or (result.op == "endif" and node_id == result.inputs[0]):
            return "%result"
        return f"%tile{node.inputs[0] if node.op == 'endif' else node_id}"

    def _allocate(self, name: str, node_id: int, length: int) -> str:
        element = element_type(self.nodes[node_id].dtype)
        self.builder.lines.append(f"{name} = alloca {element}, i32 {length}, align 64")
        return name

    def _fetch(self, node_id: int, start: str, count: str, buffer: str, is_tail: str) -> str:
        position, itemsize = self.nodes[node_id].attr, self.nodes[node_id].dtype.itemsize
        return (
            f"call ptr @fetch(ptr %table, i64 {position}, ptr %array{position}, i64 {itemsize}, "
            f"i64 {start}, i64 {count}, ptr {buffer}, i1 {is_tail})"
        )

    def _scalar(self, node_id: int) -> Value:
        node = self.nodes[node_id]
        if node.op == "constant":
            return self.builder.constant(node.dtype, node.attr)
        return self.scalars[node_id]

    def _compute_uniform(self, node_id: int) -> Value:
        builder, node = self.builder, self.nodes[node_id]
        if node.op == "operand":
            cell = self._allocate(f"%cell{node_id}", node_id, 1)
            pointer = builder.emit("ptr", self._fetch(node_id, "0", "1", cell, "false"))
            return builder.load(node.dtype, pointer.name)
        if node_id not in self.schedule.calls:
            return builder.apply(
                node, self.nodes[node.inputs[0]].dtype, *map(self._scalar, node.inputs)
            )
        cells = []
        for position, source in enumerate((*node.inputs, node_id)):
            cells.append(self._allocate(f"%cell{node_id}.{position}", source, 1))
            if source != node_id:
                builder.store(self.nodes[source].dtype, self._scalar(source), cells[-1])
        self._call_numpy(node_id, cells, "1")
        return builder.load(node.dtype, cells[-1])

    def _write_stage(self, stage: Stage, label: str) -> None:
        builder, nodes = self.builder, self.nodes
        builder.lanes = self._lanes(stage)
        used = {source for node_id in stage.nodes for source in nodes[node_id].inputs}
        outside = sorted(used.union(stage.stores).difference(stage.nodes))

        builder.lines += f"br label %{label}.entry", f"{label}.entry:"
        values: dict[int, Value] = {}
        for node_id in filter(self.schedule.uniform.__contains__, outside):
            scalar = self._scalar(node_id)
            values[node_id] = scalar if nodes[node_id].op == "constant" else builder.splat(scalar)
        builder.lines += f"br label %{label}", f"{label}:"
        builder.lines.append(f"%{label}.i = phi i64 [0, %{label}.entry], [%{label}.next, %{label}]")

        index = Value("i64", f"%{label}.i")
        for node_id in outside:
            if node_id not in values:
                values[node_id] = builder.load(nodes[node_id].dtype, self._address(node_id, index))
        for node_id in stage.nodes:
            node = nodes[node_id]
            inputs = [values[source] for source in node.inputs]
            values[node_id] = builder.apply(node, nodes[node.inputs[0]].dtype, *inputs)
        for node_id in stage.stores:
            builder.store(nodes[node_id].dtype, values[node_id], self._address(node_id, index))
        builder.lines += (
            f"%{label}.next = add i64 %{label}.i, {builder.lanes}",
            f"%{label}.has_more = icmp ult i64 %{label}.next, %count",
            f"br i1 %{label}.has_more, label %{label}, label %{label}.exit",
            f"{label}.exit:",
        )

    def _address(self, node_id: int, index: Value) -> str:
        element, tile = element_type(self.nodes[node_id].dtype), self._tile(node_id)
        return self.builder.emit("ptr", f"getelementptr {element}, ptr {tile}, {index}").name

    def _write_stage_end(self, node_id: int) -> None:
        builder, node = self.builder, self.nodes[node_id]
        if node.op == "if":
            conditions = self._tile(node.inputs[0])
            first_true = builder.emit(
                "ptr", f"call ptr @memchr(ptr {conditions}, i32 1, i64 %count)"
            )
            is_taken = builder.emit("i1", f"icmp ne {first_true}, null")
            builder.lines += (
                f"br {is_taken}, label %if{node_id}, label %endif{node_id}",
                f"if{node_id}:",
            )
        elif node.op == "endif":
            builder.lines += f"br label %endif{node.inputs[0]}", f"endif{node.inputs[0]}:"
        else:
            self._call_numpy(node_id, [*map(self._tile, (*node.inputs, node_id))], "%count")

    def _call_numpy(self, node_id: int, pointers: list[str], count: str) -> None:
        """Call NumPy's inner loop on `count` adjacent elements of the inputs and the output."""
        builder, arguments = self.builder, (*self.nodes[node_id].inputs, node_id)

        def word_at(array: str, index: int) -> Value:
            return builder.emit("ptr", f"getelementptr i64, ptr {array}, i64 {index}")

        for position, (argument, pointer) in enumerate(zip(arguments, pointers, strict=True)):
            stride = self.nodes[argument].dtype.itemsize
            builder.lines.append(f"store ptr {pointer}, {word_at('%call_pointers', position)}")
            builder.lines.append(f"store i64 {stride}, {word_at('%call_strides', position)}")
        slot = self.operand_count + 2 * self.schedule.calls.index(node_id)
        function = builder.emit("ptr", f"load ptr, {word_at('%table', slot)}")
        data = builder.emit("ptr", f"load ptr, {word_at('%table', slot + 1)}")
        builder.lines += (
            f"store i64 {count}, ptr %call_count",
            f"call void {function.name}(ptr %call_pointers, ptr %call_count, ptr %call_strides, "
            f"{data})",
        )
