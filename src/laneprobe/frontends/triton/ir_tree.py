"""Triton's IR as a tree of operations, read from its text, for analyses that then edit that text line by line."""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field

from laneprobe.frontends.triton.ir_text import location_aliases, path_of
from laneprobe.isa.line_directives import FindFile
from laneprobe.measurements.sites import Frame, Location

_START = re.compile(r'(?:(%[^=]*) = )?"?(\w+(?:\.\w+)+)"?(.*)')
_VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_PARAMETER = re.compile(r"(%[\w.$-]+)(?:: | = )")
_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
_PLACE = re.compile(r'"([^"]*)":(\d+):(\d+)')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_TENSOR = re.compile(r"tensor<((?:\d+x)+)")


@dataclass(eq=False)
class Value:
    name: str
    maker: "Operation | None" = None
    """None for the parameter of a region or a block."""
    depth: int = 0
    """How many regions lie around its definition."""
    is_carried: bool = False
    """A loop passes it from one iteration to the next."""


@dataclass(eq=False)
class Region:
    parameters: list[Value]
    """Those of its entry. A `for` has its induction variable first."""
    operations: "list[Operation]" = field(default_factory=list)
    """Those of all its blocks."""


@dataclass(eq=False)
class Operation:
    name: str
    """Such as `arith.addf`."""
    text: str
    """What follows the name on its first line, without the location."""
    line: int
    """The index of that line."""
    operands: list[Value]
    results: list[Value] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    types: str = ""
    """What follows the last colon that stands alone, on its last line."""
    alias: str = ""
    """That of its location."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of the tensors among its types."""
        return [tuple(map(int, shape.split("x")[:-1])) for shape in _TENSOR.findall(self.types)]

    def walk(self) -> "Iterator[Operation]":
        """Itself, and then all that it holds."""
        yield self
        for region in self.regions:
            for operation in region.operations:
                yield from operation.walk()


class IrTree:
    def __init__(self, text: str, find_file: FindFile) -> None:
        self.lines, self._aliases, self._find_file = text.split("\n"), location_aliases(text), find_file
        self.module = Operation("module", "", 0, [], regions=[Region([])])
        self._open, self._scope = [self.module], ChainMap[str, Value]()
        for index, line in enumerate(self.lines):
            self._read(index, line.strip())

    def location(self, operation: Operation) -> Location:
        places = _PLACE.finditer(self._expanded(operation.alias))
        frames = [Frame(path_of(place[1]), int(place[2]), int(place[3])) for place in places]
        return Location(tuple(frame._replace(file=self._find_file(frame)) for frame in frames))

    def _expanded(self, alias: str) -> str:
        """Of fused locations, only the first counts."""
        text = re.sub(r"(fused[^[]*\[#loc\d*)[^]]*", r"\1", self._aliases.get(alias, ""))
        return re.sub(r"#loc\d*", lambda inner: self._expanded(inner[0]), text)

    def _read(self, index: int, line: str) -> None:
        if line.startswith("^"):
            region = self._open[-1].regions[-1]
            parameters = self._defined(_PARAMETER.findall(line))
            region.parameters += [] if region.operations else parameters
        elif line.startswith("}") and len(self._open) > 1:
            self._scope = self._scope.parents
            if line.endswith("{"):
                self._enter(self._open[-1], [])
            else:
                self._finish(self._open.pop(), line)
        elif line.endswith("{") and not _START.match(line) and len(self._open) > 1:
            # A further region of the operation before, as `partition0(...) {` is.
            self._open.append(self._open[-1].regions[-1].operations[-1])
            self._enter(self._open[-1], _PARAMETER.findall(line))
        elif start := _START.match(line):
            self._start(index, line, start)

    def _start(self, index: int, line: str, start: re.Match[str]) -> None:
        text, has_regions = _LOCATION.sub("", start[3]), line.endswith("{")
        plain = _STRING.sub("", text)
        parameters = _PARAMETER.findall(plain) if has_regions else []
        names = [name for name in _VALUE.findall(plain) if name not in parameters]
        operation = Operation(start[2], text, index, [self._scope.get(name) or Value(name) for name in names])
        for name, count in re.findall(r"(%[\w.$-]+)(?::(\d+))?", start[1] or ""):
            names = [f"{name}#{number}" for number in range(int(count))] if count else [name]
            operation.results += [Value(name, operation, len(self._open)) for name in names]
        self._open[-1].regions[-1].operations.append(operation)
        if has_regions:
            self._open.append(operation)
            self._enter(operation, parameters)
        else:
            self._finish(operation, line)

    def _enter(self, operation: Operation, parameters: list[str]) -> None:
        self._scope = self._scope.new_child()
        operation.regions.append(region := Region(self._defined(parameters)))
        for parameter in region.parameters[1:] if operation.name == "scf.for" else ():
            parameter.is_carried = True

    def _defined(self, names: list[str]) -> list[Value]:
        self._scope.update({name: Value(name, None, len(self._open)) for name in names})
        return [self._scope[name] for name in names]

    def _finish(self, operation: Operation, line: str) -> None:
        location = _LOCATION.search(line)
        operation.alias = location[1] if location else ""
        operation.types = _LOCATION.sub("", line).rpartition(" : ")[2] if " : " in line else ""
        self._scope.update({result.name: result for result in operation.results})
