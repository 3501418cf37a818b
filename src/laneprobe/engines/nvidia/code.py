"""Writes PTX, with a fresh register for every value."""

from collections import Counter

_PREFIXES = {"pred": "%lp_p", "b32": "%lp_r", "b64": "%lp_d"}


class Code:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._used: Counter[str] = Counter()

    def line(self, instruction: str, *operands: object, when: str | None = None) -> None:
        guard = f"@{when} " if when else ""
        self._lines.append(f"\n\t{guard}{instruction} {', '.join(map(str, operands))};")

    def register(self, kind: str) -> str:
        self._used[kind] += 1
        return f"{_PREFIXES[kind]}{self._used[kind] - 1}"

    def word(self, instruction: str, *sources: object) -> str:
        return self._result("b32", instruction, sources)

    def wide(self, instruction: str, *sources: object) -> str:
        return self._result("b64", instruction, sources)

    def flag(self, instruction: str, *sources: object) -> str:
        return self._result("pred", instruction, sources)

    def new_label(self) -> str:
        self._used["label"] += 1
        return f"$lp_{self._used['label']}"

    def place(self, label: str) -> None:
        self._lines.append(f"\n{label}:")

    def take(self) -> str:
        """What has been written since the last call."""
        text, self._lines = "".join(self._lines), []
        return text + "\n"

    def declarations(self) -> str:
        return "".join(f"\n\t.reg .{kind} {prefix}<{self._used[kind] + 1}>;" for kind, prefix in _PREFIXES.items())

    def kernel(self, name: str, *parameters: str) -> str:
        """All that was written, as a kernel with 64-bit parameters."""
        signature = ", ".join(f".param .u64 {parameter}" for parameter in parameters)
        return f".visible .entry {name}({signature})\n{{{self.declarations()}{self.take()}\tret;\n}}\n"

    def _result(self, kind: str, instruction: str, sources: tuple[object, ...]) -> str:
        result = self.register(kind)
        self.line(instruction, result, *sources)
        return result
