"""Shows from a launch's grid and arguments that a mask in Triton's IR leaves out no element.

Each integer gets the range of its values over all elements, programs and iterations. Whatever is loaded, carried
through a loop or able to overflow has none.
"""

import operator
import re
from collections.abc import Callable, Sequence
from itertools import product

from laneprobe.engines.sink import Grid
from laneprobe.frontends.triton.ir_tree import Operation, Value

Range = tuple[int, int]
"""The least and the greatest value."""

_SAME_VALUES = "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans", "tt.reshape", "ttg.convert_layout"
_CASTS = "arith.extsi", "arith.trunci"
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul, "arith.minsi": min,
    "arith.maxsi": max, "slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge,
}  # fmt: skip
"""Their extremes lie at those of their operands."""
_INTEGER = re.compile(r"(?:^|x|\s)i(\d+)\b[^ ]*(?: #\S+)?$")
_DEEPEST = 100


class MaskRanges:
    def __init__(self, module: Operation, grid: Grid, arguments: Sequence[bytes]) -> None:
        self._grid, self._known, self._loops = grid, dict[Value, Range | None](), dict[Value, Operation]()
        for operation in module.walk():
            if operation.name == "scf.for" and "unsigned" not in operation.text:
                self._loops[operation.regions[0].parameters[0]] = operation
            # A descriptor is several arguments.
            elif operation.name == "tt.func" and "public" in operation.text and "tensordesc" not in operation.text:
                for parameter, given in zip(operation.regions[0].parameters, arguments, strict=False):
                    if f"{parameter.name}: i{8 * len(given)} " in operation.text.replace(",", " ").replace(")", " "):
                        self._known[parameter] = (int.from_bytes(given, "little", signed=True),) * 2

    def is_always_true(self, mask: Value) -> bool:
        return self._range(mask, _DEEPEST) == (1, 1)

    def _range(self, value: Value, depth: int) -> Range | None:
        if value not in self._known:
            maker = value.maker or self._loops.get(value)
            is_known = maker and depth and (value in self._loops or not maker.regions)
            given = (
                [self._range(operand, depth - 1) for operand in maker.operands[:3]] if maker and is_known else [None]
            )
            self._known[value] = self._made(maker, [*filter(None, given)]) if maker and all(given) else None
        return self._known[value]

    def _made(self, operation: Operation, given: Sequence[Range]) -> Range | None:
        name, text = operation.name, operation.text
        if name in _SAME_VALUES:
            return given[0]
        if name == "scf.for":
            (start, latest_start), (_, end), (step, largest_step) = given
            is_regular = start == latest_start and step == largest_step
            return (start, max(start, end - 1 - (end - 1 - start) % step * is_regular)) if step > 0 else None
        if name == "tt.make_range":
            end, start = map(int, re.findall(r"(?:end|start) = (-?\d+)", text))
            return start, end - 1
        if name in ("tt.get_program_id", "tt.get_num_programs"):
            count = self._grid["xyz".index(text.split()[0])]
            return (0, count - 1) if name == "tt.get_program_id" else (count, count)
        if not (kind := _INTEGER.search(operation.types)):
            return None
        if kind[1] == "1":
            return (1, 1) if name == "arith.andi" and given[0] == given[1] == (1, 1) else None
        values = _extremes(operation, given)
        fits = values and -1 << int(kind[1]) - 1 <= min(values) and max(values) < 1 << int(kind[1]) - 1
        return (min(values), max(values)) if fits else None


def _extremes(operation: Operation, given: Sequence[Range]) -> list[int]:
    name, text = operation.name, operation.text
    if name in _CASTS:
        return [] if re.search(r"i1\b", operation.types) else [*given[0]]
    if name == "arith.constant":
        return [*map(int, re.findall(r"^ (?:dense<)?(-?\d+)>? :", text))]
    if name in ("arith.divsi", "arith.remsi") and given[0][0] >= 0 and given[1][0] > 0:
        (least, most), (smallest, largest) = given
        return [least // largest, most // smallest] if name == "arith.divsi" else [0, min(most, largest - 1)]
    compute = _MONOTONIC.get(text.partition(",")[0].strip() if name == "arith.cmpi" else name)
    return [int(compute(*corner)) for corner in product(*given)] if compute else []
