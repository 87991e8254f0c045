"""A record as the source of a Numba function.

The function goes over its arrays in tiles. For each it runs *stages*: loops without calls or
branches, which LLVM vectorises. A stage ends where one of NumPy's inner loops is called on the
tile, and where a patch opens or closes. Only values that outlive their stage touch memory, and
those that are the same for all elements are worked out once, before the first tile.
"""

from collections.abc import Sequence

import numpy as np

from xops._fusion.program import HALVES, Program, Step, expression

# Elements in a tile. Fewer spend more on calls; more leave the first-level cache.
TILE = 512
# Bytes of stack for all tiles together. Formulas that keep many values get shorter tiles.
_STACK = 2**18
# The time that a step takes for each byte of its value, where a plain step takes 1.
_COSTS = {"operand": 8, "divide": 8, "reciprocal": 8, "sqrt": 8, "lookup": 8}
_CALL_COST = 30


class Source:
    """Defines `formula(table, first, stop, *operands, out)`, on arrays of the dtypes `stored`.

    `table` holds the place in it of each operand's walk, then two addresses for each of `calls`.
    """

    def __init__(
        self, program: Program, numbers: Sequence[bool], relaxed: bool, stored: Sequence[str]
    ) -> None:
        self.program, self.numbers, self.relaxed, self.stored = program, numbers, relaxed, stored
        self.calls: list[Step] = []
        self.cost = _COSTS["operand"] * program.steps[program.result].dtype.itemsize
        """Roughly the time for an element, from storing it on. Patches are taken to be rare."""
        self.globals: list[str] = []
        self.once: list[str] = []
        """The lines that run before the first tile."""
        self.uniform: set[int] = set()
        """The steps whose values those two hold in variables."""
        self.tiles: dict[str, str] = {}
        """The room on the stack, by name, with the dtype of each."""
        self.stage: list[str] = []
        self.known: set[int] = set()
        """The steps whose values the current stage holds in variables."""
        self.stage_of: dict[int, list[str]] = {}
        self.in_memory: set[int] = set()
        self.depth = 2
        self.body: list[tuple[int, str | list[str]]] = []

        for number, step in program.steps.items():
            self._add(number, step)
        self._finish(program.result)
        self.text = self._whole()

    def _add(self, number: int, step: Step) -> None:
        if step.action == "constant":
            self.globals.append(f"v{number} = {_array(step, [step.detail])}[0]")
            self.uniform.add(number)
        elif step.action == "operand":
            self._fetch(number, step.detail)
        elif step.action == "open":
            condition, otherwise = map(self._value, step.inputs)
            self._store(self._room(number), otherwise, step)
            self.stage.append(f"any{number} |= {condition}")
            self.body.append((self.depth, f"any{number} = False"))
            self._end_stage(f"if any{number}:")
            self.depth += 1
        elif step.action == "close":
            opened, condition, value = map(self._value, step.inputs)
            self._store(f"t{step.inputs[0]}", f"choose({condition}, {value}, {opened})", step)
            self._end_stage()
            self.depth -= 1
        elif step.action == "lookup":
            self.globals.append(f"table{number} = {_array(step, step.detail)}")
            self._compute(number, step, f"entry(table{number}, v{step.inputs[0]})")
        elif step.action == "view":
            self._compute(number, step, f"view(v{step.inputs[0]}, {step.dtype.name})")
        elif step.action == "fma":
            self._compute(number, step, "fma(v{}, v{}, v{})".format(*step.inputs))
        elif text := expression(self.program, step, [f"v{x}" for x in step.inputs], self.relaxed):
            self._compute(number, step, text)
        else:
            self._call(number, step)

    def _fetch(self, number: int, position: int) -> None:
        name = self.stored[position]
        self.tiles[f"s{number}"] = held_as(name)
        fetch = f"a{number} = fetch(table, table[{position}], x{position}, {{}}, s{number})"
        if self.numbers[position]:
            self.once += fetch.format("0, 1"), f"v{number} = {_read(f'a{number}[0]', name)}"
            self.uniform.add(number)
        else:
            self.body.append((2, fetch.format("start, count")))
            self._count(self.program.steps[number])

    def _compute(self, number: int, step: Step, text: str) -> None:
        if self.uniform.issuperset(step.inputs):
            self.once.append(f"v{number} = {text}")
            self.uniform.add(number)
            return
        for one in step.inputs:
            self._value(one)
        self._assign(number, text)
        self._count(step)

    def _call(self, number: int, step: Step) -> None:
        at = len(self.numbers) + 2 * len(self.calls)
        self.calls.append(step)
        call = f"call(table[{at}], table[{at + 1}], {{}}, ({{}}))"
        if not self.uniform.issuperset(step.inputs):
            tiles = *map(self._tile, step.inputs), self._room(number)
            self._end_stage(call.format("count", ", ".join(tiles)))
            self._count(step, _CALL_COST)
            return
        cells: list[str] = []
        for one in (*step.inputs, number):
            cells.append(cell := f"c{number}_{len(cells)}")
            dtype = held_as(self.program.steps[one].dtype.name)
            self.once.append(f"{cell} = scratch({dtype}, 1)")
            if one != number:
                self.once.append(f"{cell}[0] = {dtype}(v{one})")
        self.once.append(call.format(1, ", ".join(cells)))
        self.once.append(f"v{number} = {_read(f'{cell}[0]', step.dtype.name)}")
        self.uniform.add(number)

    def _count(self, step: Step, cost: int = 1) -> None:
        self.cost += _COSTS.get(step.action, cost) * step.dtype.itemsize * (self.depth == 2)

    def _value(self, number: int) -> str:
        """The variable that holds a step's value in the current stage."""
        step = self.program.steps[number]
        if number not in self.known and number not in self.uniform:
            if step.action == "operand":
                self._assign(number, _read(f"a{number}[i]", self.stored[step.detail]))
            else:
                self._assign(number, _read(f"{self._tile(number)}[i]", step.dtype.name))
        return f"v{number}"

    def _tile(self, number: int) -> str:
        """The pointer to a step's values, which the stage that has them now also stores."""
        step = self.program.steps[number]
        is_operand = step.action == "operand" and number not in self.uniform
        if is_operand and self.stored[step.detail] not in HALVES:
            return f"a{number}"
        if is_operand or number in self.uniform:
            self._store(self._room(number), self._value(number), step)
        elif number not in self.in_memory:
            self._store(self._room(number), f"v{number}", step, self.stage_of[number])
        return f"t{number}"

    def _room(self, number: int) -> str:
        self.in_memory.add(number)
        self.tiles[f"t{number}"] = held_as(self.program.steps[number].dtype.name)
        return f"t{number}"

    def _assign(self, number: int, text: str) -> None:
        self.stage.append(f"v{number} = {text}")
        self.known.add(number)
        self.stage_of[number] = self.stage

    def _store(self, tile: str, value: str, step: Step, stage: list[str] | None = None) -> None:
        stored = f"uint8({value})" if step.dtype.kind == "b" else value
        (self.stage if stage is None else stage).append(f"{tile}[i] = {stored}")

    def _end_stage(self, *then: str) -> None:
        if self.stage:
            self.body.append((self.depth, self.stage))
        self.body += [(self.depth, line) for line in then]
        self.stage, self.known = [], set()

    def _finish(self, result: int) -> None:
        """The result's own tile, if it has one that fits, is a part of `out`."""
        step, name = self.program.steps[result], self.stored[-1]
        if name not in HALVES and result in self.in_memory:
            del self.tiles[target := f"t{result}"]
        else:
            target, value = "result", self._value(result)
            self._store(target, f"to_{name}({value})" if name in HALVES else value, step)
        self.body.insert(0, (2, f"{target} = pointer(out, start)"))
        self._end_stage()

    def _whole(self) -> str:
        size = TILE
        while size > 16 and 8 * size * len(self.tiles) > _STACK:
            size //= 2
        operands = "".join(f"x{position}, " for position in range(len(self.numbers)))
        lines = [(0, one) for one in self.globals]
        lines.append((0, f"def formula(table, first, stop, {operands}out):"))
        # The spare elements keep tiles from falling on the same cache sets.
        lines += [(1, f"{name} = scratch({one}, {size + 16})") for name, one in self.tiles.items()]
        lines += [(1, one) for one in (*self.once, f"for start in range(first, stop, {size}):")]
        lines.append((2, f"count = min({size}, stop - start)"))
        for depth, part in self.body:
            if isinstance(part, str):
                lines.append((depth, part))
            else:
                lines += [(depth, "for i in range(count):"), *((depth + 1, one) for one in part)]
        return "".join(f"{'    ' * depth}{line}\n" for depth, line in lines)


def held_as(dtype: str) -> str:
    """The Numba type through which the elements of an array are reached."""
    return "uint8" if dtype == "bool" else "uint16" if dtype in HALVES else dtype


def _read(element: str, dtype: str) -> str:
    if dtype in HALVES:
        return f"from_{dtype}({element})"
    return f"{element} != 0" if dtype == "bool" else element


def _array(step: Step, values: Sequence[float]) -> str:
    """Source for these values in the step's dtype, exact to the bit."""
    bits = np.array(values, step.dtype).tobytes().hex()
    return f"np.frombuffer(bytes.fromhex('{bits}'), '{step.dtype.name}')"
