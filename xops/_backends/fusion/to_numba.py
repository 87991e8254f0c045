"""A record as the source of a Numba function.

The function goes over its arrays in tiles. For each it runs *stages*: loops without calls or
branches, which LLVM vectorises. A stage ends where one of NumPy's inner loops is called on the
tile, and where a patch opens or closes. Only values that outlive their stage touch memory.
"""

from collections.abc import Sequence

import numpy as np

from xops._backends.fusion.program import Program, Step, expression, type_name

# Elements in a tile. Fewer spend more on calls; more leave the first-level cache.
_TILE = 512
# Bytes of stack for all tiles together. Formulas that keep many values get shorter tiles.
_STACK = 2**18


class Source:
    """Defines `formula(out, loops, *operands)`. `loops` holds two addresses for each of `calls`."""

    def __init__(self, program: Program, numbers: Sequence[bool], relaxed: bool) -> None:
        self.program, self.numbers, self.relaxed = program, numbers, relaxed
        self.calls: list[Step] = []
        self.globals: list[str] = []
        self.tiles: set[int] = set()
        """The steps whose values are kept in memory."""
        self.stage: list[str] = []
        self.known: set[int] = set()
        """The steps whose values the current stage holds in variables."""
        self.stage_of: dict[int, list[str]] = {}
        self.depth = 2
        self.body: list[tuple[int, str | list[str]]] = []

        for number, step in program.steps.items():
            self._add(number, step)
        if program.steps[program.result].action == "operand":
            self._store("result", self._value(program.result), program.steps[program.result])
        else:
            self._tile(program.result)
        self._end_stage()
        self.text = self._whole()

    def _add(self, number: int, step: Step) -> None:
        if step.action == "constant":
            self.globals.append(f"v{number} = {_array(step, [step.detail])}[0]")
        elif step.action == "open":
            condition, otherwise = map(self._value, step.inputs)
            self.tiles.add(number)
            self._store(f"t{number}", otherwise, step)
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
            self._assign(number, f"pointer(table{number}, {self._value(step.inputs[0])})[0]")
        elif step.action != "operand":
            names = [self._name(one) for one in step.inputs]
            if text := expression(self.program, step, names, self.relaxed):
                for one in step.inputs:
                    self._value(one)
                self._assign(number, text)
            else:
                self._call(number, step)

    def _call(self, number: int, step: Step) -> None:
        self.tiles.add(number)
        tiles = ", ".join(map(self._tile, (*step.inputs, number)))
        at = 2 * len(self.calls)
        self.calls.append(step)
        self._end_stage(f"call(loops[{at}], loops[{at + 1}], count, ({tiles}))")

    def _name(self, number: int) -> str:
        step = self.program.steps[number]
        return f"a{step.detail}" if self._is_number(step) else f"v{number}"

    def _is_number(self, step: Step) -> bool:
        return step.action == "operand" and self.numbers[step.detail]

    def _value(self, number: int) -> str:
        """The variable that holds a step's value in the current stage."""
        step = self.program.steps[number]
        if number not in self.known and step.action != "constant" and not self._is_number(step):
            read = f"{self._tile(number)}[i]"
            self._assign(number, f"{read} != 0" if step.dtype.kind == "b" else read)
        return self._name(number)

    def _tile(self, number: int) -> str:
        """The pointer to a step's values, which the stage that has them now also stores."""
        step = self.program.steps[number]
        if step.action == "constant" or self._is_number(step):
            self.tiles.add(number)
            self._store(f"t{number}", self._name(number), step)
        elif step.action != "operand" and number not in self.tiles:
            self.tiles.add(number)
            self._store(f"t{number}", f"v{number}", step, self.stage_of[number])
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

    def _whole(self) -> str:
        steps, result = self.program.steps, self.program.result
        kept = sorted(self.tiles - {result})
        size = min(_TILE, max(16, _STACK // (8 * len(kept) or 1) // 16 * 16))
        operands = "".join(f", a{position}" for position in range(len(self.numbers)))
        lines = [(0, line) for line in [*self.globals, f"def formula(out, loops{operands}):"]]
        for number in kept:
            stored = type_name(steps[number].dtype).replace("boolean", "uint8")
            # The spare elements keep tiles from falling on the same cache sets.
            lines.append((1, f"t{number} = scratch({stored}, {size + 16})"))
        lines.append((1, f"for start in range(0, out.size, {size}):"))
        lines.append((2, f"count = min({size}, out.size - start)"))
        target = "result" if steps[result].action == "operand" else f"t{result}"
        lines.append((2, f"{target} = pointer(out, start)"))
        for number, step in steps.items():
            if step.action == "operand" and not self._is_number(step):
                lines.append((2, f"t{number} = pointer(a{step.detail}, start)"))
        for depth, part in self.body:
            if isinstance(part, str):
                lines.append((depth, part))
            else:
                lines += [(depth, "for i in range(count):"), *((depth + 1, one) for one in part)]
        return "".join(f"{'    ' * depth}{line}\n" for depth, line in lines)


def _array(step: Step, values: Sequence[float]) -> str:
    """Source for these values in the step's dtype, exact to the bit."""
    bits = np.array(values, step.dtype).tobytes().hex()
    return f"np.frombuffer(bytes.fromhex('{bits}'), '{step.dtype.name}')"
