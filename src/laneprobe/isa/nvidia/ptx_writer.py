"""Writes PTX, with a fresh register for every value."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

_LETTERS = {"pred": "p", "b16": "h", "b32": "r", "b64": "d"}


class Edit(NamedTuple):
    """New text in place of a part of a module, which for an insertion is empty."""

    start: int
    end: int
    text: str


def edited(ptx: str, edits: Iterable[Edit]) -> str:
    """The text with the edits made. Insertions at one place keep their order."""
    pieces, at = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [ptx[at:start], text]
        at = end
    return "".join(pieces) + ptx[at:]


def source_finder(edits: Iterable[Edit]) -> Callable[[int], int]:
    """From a place in the edited text, that in the original. A replacement has one place, and an insertion has -1."""
    ordered, starts, growth = sorted(edits, key=lambda edit: edit[:2]), [], 0
    for start, end, text in ordered:
        starts.append(start + growth)
        growth += len(text) - (end - start)

    def source_of(place: int) -> int:
        if (at := bisect_right(starts, place) - 1) < 0:
            return place
        start, end, text = ordered[at]
        beyond = place - starts[at] - len(text)
        return end + beyond if beyond >= 0 else start if end > start else -1

    return source_of


class Code:
    def __init__(self, prefix: str = "lp") -> None:
        self._prefix = prefix
        self._lines: list[str] = []
        self._used: Counter[str] = Counter()

    def line(self, instruction: str, *operands: object, when: str | None = None) -> None:
        guard = f"@{when} " if when else ""
        self._lines.append(f"\n\t{guard}{instruction} {', '.join(map(str, operands))};")

    def register(self, kind: str) -> str:
        self._used[kind] += 1
        return f"%{self._prefix}_{_LETTERS[kind]}{self._used[kind] - 1}"

    def word(self, instruction: str, *sources: object) -> str:
        return self._result("b32", instruction, sources)

    def wide(self, instruction: str, *sources: object) -> str:
        return self._result("b64", instruction, sources)

    def sized(self, bits: int, instruction: str, *sources: object) -> str:
        return self._result(f"b{bits}", instruction, sources)

    def halves(self, wide: str) -> list[str]:
        low, high = self.register("b32"), self.register("b32")
        self.line("mov.b64", f"{{{low}, {high}}}", wide)
        return [low, high]

    def flag(self, instruction: str, *sources: object) -> str:
        return self._result("pred", instruction, sources)

    def new_label(self) -> str:
        self._used["label"] += 1
        return f"${self._prefix}_{self._used['label']}"

    def place(self, label: str) -> None:
        self._lines.append(f"\n{label}:")

    def take(self) -> str:
        """What has been written since the last call."""
        text, self._lines = "".join(self._lines), []
        return text + "\n"

    def declarations(self) -> str:
        names = {kind: f"%{self._prefix}_{letter}<{self._used[kind] + 1}>" for kind, letter in _LETTERS.items()}
        return "".join(f"\n\t.reg .{kind} {name};" for kind, name in names.items())

    def kernel(self, name: str, *parameters: str) -> str:
        """All that was written, as a kernel with 64-bit parameters."""
        signature = ", ".join(f".param .u64 {parameter}" for parameter in parameters)
        return f".visible .entry {name}({signature})\n{{{self.declarations()}{self.take()}\tret;\n}}\n"

    def _result(self, kind: str, instruction: str, sources: tuple[object, ...]) -> str:
        result = self.register(kind)
        self.line(instruction, result, *sources)
        return result
