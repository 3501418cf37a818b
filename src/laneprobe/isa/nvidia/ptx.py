"""A small PTX parser: functions and statements with their places in the text, straight-line blocks and loops."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from laneprobe.errors import LaneprobeError
from laneprobe.isa.attribution.cpp import cpp_source
from laneprobe.isa.attribution.inference import MachineAccess, Operands, locate
from laneprobe.isa.control_flow import EXIT, Jump
from laneprobe.isa.line_directives import FindFile, LocationReader
from laneprobe.measurements.sites import Frame, Location

NAME = re.compile(r"[%\w$]+")
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INLINE_ASM = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_HEADER = re.compile(
    r"\.(entry|func)\b(?:\s*\.attribute\(.*?\)\))?\s*(?:\((?P<results>[^)]*)\))?"
    r"\s*(?P<name>[\w$%]+)\s*(?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*)(?P<end>[{;])"
)
_TOKEN = re.compile(r"\s*(?:(?P<loc>\.loc\b[^\n]*)|(?P<brace>[{}])|(?P<label>[\w$]+)\s*:(?!:)|(?P<statement>[^;]*);)")
_STATEMENT = re.compile(r"(?:@(!?\s*[%\w$]+)\s+)?([\w.:]*)\s*(.*)", re.DOTALL)
_SPACE = re.compile(r"\.(global|shared|local|param|const)\b")
_ANY_SPACE = re.compile(r"(ld|ldu|st|atom|red)\.(?!async|bulk)")
_ADDRESS = re.compile(r"\[\s*([%\w$]+)\s*(?:\+?\s*(-?\s*\w+))?\s*\]")
_USE = re.compile(r"\.loc\b.*|\.reg\b([^;)]*)|(?:[,\[(]|(?<![\w$%.])call[.\w]*\s)\s*([\w$%]+)")
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_DIRECTIONS = {"ld": "read", "ldu": "read", "st": "write", "atom": "read/write", "red": "read/write"}
_SPACES = {"global": "global", "shared": "lds", "generic": None}
ENDS_STRAIGHT_CODE = re.compile(r"(bra|brx|ret|exit|call|trap|\.param)\b")


@dataclass(eq=False)
class Scope:
    """A function's body, or a part of it in braces."""

    parent: "Scope | None" = None
    registers: dict[str, str] = field(default_factory=dict)
    """The type of each that it declares, or `vector`. `%r<>` stands for a numbered range."""


@dataclass
class Statement:
    opcode: str
    """`:` for a label, whose name is its only operand."""
    operands: tuple[str, ...]
    guard: str | None
    start: int
    end: int
    depth: int
    """How many scopes inside the function's own it lies."""
    location: Location = field(default_factory=Location)
    space: str = ""
    """The first that it names. A generic address is `global` in a module that can make no other."""
    scope: Scope | None = field(default=None, compare=False, repr=False)

    @property
    def verb(self) -> str:
        return self.opcode.partition(".")[0]

    @property
    def callee(self) -> str | None:
        names = (name for name in self.operands if not name.startswith("("))
        return next(names, None) if self.verb == "call" else None

    @cached_property
    def writes(self) -> list[str]:
        """Every name that it may write. For a few opcodes, such as `bar`, these are really sources."""
        return NAME.findall(self.operands[0]) if self.operands and not self.operands[0].startswith("[") else []

    @cached_property
    def reads(self) -> list[str]:
        return NAME.findall(" ".join(self.operands[bool(self.writes) :]))


@dataclass
class PtxFunction:
    kind: Literal["entry", "func"]
    name: str
    parameters: list[str]
    parameters_end: int
    """Where a further parameter would go, or where the list would if there is none."""
    has_list: bool
    body_start: int = 0
    body_end: int = 0
    """Both are 0 for a declaration."""
    statements: list[Statement] = field(default_factory=list)
    declarations: list[str] = field(default_factory=list)
    """Of the parameters."""
    start_line: Frame | None = None
    """That of its declaration."""
    results: list[str] = field(default_factory=list)
    """The declarations of what it returns."""
    directives: str = ""
    """Those between its parameters and its body, such as `.reqntid`."""
    scope: Scope = field(default_factory=Scope, compare=False, repr=False)
    _types: dict[str, str] = field(default_factory=dict)

    @property
    def pointers(self) -> list[str]:
        """The parameters that are declared as such."""
        return [name for name, text in zip(self.parameters, self.declarations, strict=True) if ".ptr" in text]

    @property
    def required_block(self) -> tuple[int, ...] | None:
        """The only shape of block that it can be launched with, if it names one."""
        found = re.search(r"\.reqntid\b([\d\s,]*)", self.directives)
        return (*map(int, found[1].split(",")), 1, 1)[:3] if found else None

    @cached_property
    def readers(self) -> dict[str, list[Statement]]:
        """The statements that read each register."""
        found: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for name in statement.reads:
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def writers(self) -> dict[str, list[Statement]]:
        """The statements that write each register."""
        found: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for name in filter(self.register_type, statement.writes) if statement.operands[1:] else ():
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def branch_targets(self) -> set[str]:
        branches = (
            statement
            for statement in self.statements
            if statement.verb == "bra" or statement.opcode == ".branchtargets"
        )
        return {name for branch in branches for name in branch.operands}

    def register_type(self, name: str) -> str | None:
        """A register's type, such as `b64` or `pred`. None if no register has this name."""
        return self._types.get(name) or self._types.get(name.rstrip("0123456789") + "<>")

    def register_bits(self, name: str) -> int:
        """A register's width if it is 16, 32 or 64 bits, and else 0."""
        return {"16": 16, "32": 32, "x2": 32, "64": 64}.get((self.register_type(name) or "")[-2:], 0)

    def declare(self, statement: Statement) -> None:
        words = " ".join((statement.opcode, *statement.operands)).replace(".", " .").split()
        kind = [word[1:] for word in words if word.startswith(".")][-1]
        types = {re.sub(r"<\d+>", "<>", word): kind for word in words if not word.startswith(".")}
        self._types |= types
        is_vector = ".v2" in words or ".v4" in words
        (statement.scope or self.scope).registers |= dict.fromkeys(types, "vector" if is_vector else kind)


def parts(operand: str) -> list[str]:
    """The elements of a vector, or else the operand itself."""
    return [part.strip() for part in operand.strip("{}").split(",")]


def integer(text: str) -> int | None:
    try:
        return int(text.replace(" ", "").removesuffix("U"), 0)
    except ValueError:
        return None


def literal(operand: str) -> int | None:
    """The bits of an operand that is a constant."""
    try:
        return int(operand[2:], 16) if operand[:2] in ("0f", "0F", "0d", "0D") else int(operand.removesuffix("U"), 0)
    except ValueError:
        return None


def address_of(operand: str) -> tuple[str, int] | None:
    """The register or symbol in `[name+offset]`, and the offset."""
    found = _ADDRESS.fullmatch(operand)
    offset = integer(found[2] or "0") if found else None
    return (found[1], offset) if found and offset is not None else None


def without_lines(ptx: str) -> str:
    """`.loc` names debug sections that an excerpt lacks."""
    return re.sub(r"^\s*\.(loc|file)\b[^\n]*", "", ptx, flags=re.MULTILINE)


def parse(text: str, find_file: FindFile | None) -> list[PtxFunction]:
    # Later LLVMs number the lines of an inline asm block as if they were the source's next lines.
    uncommented = without_comments(_INLINE_ASM.sub(lambda block: re.sub(r"\.loc\b.*", _blank, block[0]), text))
    locations, functions, at = LocationReader(text, find_file), [], 0
    while header := _HEADER.search(uncommented, at):
        listed = header["parameters"] is not None
        declared = [parameter for parameter in (header["parameters"] or "").split(",") if parameter.strip()]
        names = [parameter.partition("[")[0].split()[-1] for parameter in declared]
        kind: Literal["entry", "func"] = "entry" if header[1] == "entry" else "func"
        end = header.end("parameters" if listed else "name")
        function = PtxFunction(kind, header["name"], names, end, listed, declarations=declared)
        function.results = [result for result in (header["results"] or "").split(",") if result.strip()]
        function.directives = header["directives"]
        at = header.end()
        if header["end"] == "{":
            function.body_start = at
            _read_body(function, text, uncommented, locations)
            at = function.body_end
        functions.append(function)
    statements = [statement for function in functions for statement in function.statements]
    has_windows = any(map(_opens_window, functions))
    for statement in statements:
        statement.space = _space_of(statement.opcode, has_windows)
    return functions


def symbols_used(code: str) -> list[re.Match[str]]:
    """Where a function's text may name a variable or a function, which is group 2.

    Only the position tells: a kernel may be called `add`, `global` or `p`, like an opcode, a modifier or a register.
    """
    found = list(_USE.finditer(code))
    registers = {name for match in found if match[1] for name in re.findall(r"(?<![.\w])[\w$%]+", match[1])}
    return [match for match in found if match[2] and match[2] not in registers]


def without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or _blank(found), text)


def declared_size(declaration: str) -> tuple[int, int]:
    """The size and the alignment of a variable or a parameter."""
    bits, lanes = re.findall(r"\.(?:[bsuf]|bf)(\d+)", declaration) or ["64"], re.findall(r"\.v(\d)\b", declaration)
    element = int(bits[0]) // 8 * int(lanes[0] if lanes else 1)
    alignment = re.findall(r"\.align\s+(\d+)", declaration)
    lengths = (int(length or 0) for length in re.findall(r"\[\s*(\d*)\s*\]", declaration))
    return element * math.prod(lengths), int(alignment[0]) if alignment else element


def _opens_window(function: PtxFunction) -> bool:
    """Whether it makes a generic address of other memory than global. nvcc makes one for each stack, used or not."""
    made = (
        statement
        for statement in function.statements
        if re.match(r"cvta\.(shared|local|param|const)", statement.opcode)
    )
    return any(statement.writes[0] in function.readers for statement in made)


def _space_of(opcode: str, has_windows: bool) -> str:
    if named := _SPACE.search(opcode):
        return named[1]
    return ("generic" if has_windows else "global") if _ANY_SPACE.match(opcode) else ""


def _blank(found: re.Match[str]) -> str:
    """Spaces in its place, so that all else stays where it is."""
    return re.sub(r"[^\n]", " ", found[0])


def _read_body(function: PtxFunction, text: str, uncommented: str, locations: LocationReader) -> None:
    stack: tuple[Frame, ...] = ()
    stacks, depth, scope = [], 0, function.scope
    for token in _tokens(uncommented, function):
        if token["loc"]:
            stack = locations.stack(text[token.start("loc") : token.end("loc")]) or stack
            function.start_line = function.start_line or (stack[-1] if stack else None)
            continue
        if token["brace"]:
            depth += 1 if token["brace"] == "{" else -1
            if depth < 0:
                function.body_end = token.start("brace")
                break
            scope = Scope(scope) if token["brace"] == "{" else scope.parent or scope
            continue
        if token["label"]:
            statement = Statement(":", (token["label"],), None, token.start("label"), token.end(), depth)
        else:
            parts = _STATEMENT.fullmatch(token["statement"])
            assert parts is not None
            operands = tuple(filter(None, map(str.strip, _OPERAND.findall(parts[3]))))
            statement = Statement(
                parts[2], operands, parts[1] and parts[1].replace(" ", ""), token.start("statement"), token.end(), depth
            )
        statement.scope = scope
        if statement.opcode.startswith(".reg"):
            function.declare(statement)
        else:
            function.statements.append(statement)
            stacks.append(stack)
    _locate(function, stacks)


def _locate(function: PtxFunction, stacks: Sequence[tuple[Frame, ...]]) -> None:
    statements, accesses = function.statements, {}
    positions = {name: at for at, name in enumerate(function.parameters) if function.kind == "entry"}
    for index, statement in enumerate(statements):
        space = _space_of(statement.opcode, has_windows=True)
        if statement.verb in _DIRECTIONS and space in _SPACES:
            accesses[index] = MachineAccess(_DIRECTIONS[statement.verb], _SPACES[space])

    def operands(index: int) -> Operands:
        statement = statements[index]
        address = NAME.findall(" ".join(operand for operand in statement.operands if operand.startswith("[")))
        loaded = {result: positions[name] for name in address if name in positions for result in statement.writes}
        return Operands(statement.writes, statement.reads, address, loaded)

    for statement, location in zip(statements, locate(stacks, accesses, operands, cpp_source(stacks)), strict=True):
        statement.location = location


def _tokens(uncommented: str, function: PtxFunction) -> Iterator[re.Match[str]]:
    at = function.body_start
    while token := _TOKEN.match(uncommented, at):
        yield token
        at = token.end()
    raise LaneprobeError(f"the PTX of {function.name} has no end")


def straight_blocks(function: PtxFunction) -> Iterator[list[Statement]]:
    targets = function.branch_targets
    block: list[Statement] = []
    for statement in function.statements:
        if ENDS_STRAIGHT_CODE.match(statement.opcode) or (statement.opcode == ":" and statement.operands[0] in targets):
            yield block
            block = []
        elif statement.opcode != ":":
            block.append(statement)
    yield block


def loop_spans(function: PtxFunction) -> list[tuple[int, int]]:
    """The parts of the text that a backward branch repeats."""
    labels: dict[str, int] = {}
    spans = []
    for statement in function.statements:
        if statement.opcode == ":":
            labels[statement.operands[0]] = statement.start
        elif statement.verb == "bra" and statement.operands[0] in labels:
            spans.append((labels[statement.operands[0]], statement.end))
        elif statement.verb == "brx":
            spans.append((function.body_start, statement.end))
    return spans


def jumps(function: PtxFunction) -> dict[int, Jump]:
    """The statements that leave straight code, by their index, for a `ControlFlow`."""
    statements = function.statements
    labels = {(label.scope, label.operands[0]): at for at, label in enumerate(statements) if label.opcode == ":"}

    def find(scope: Scope | None, name: str) -> int:
        """Inline assembly uses one label again and again, each time in a scope of its own."""
        while scope and (scope, name) not in labels:
            scope = scope.parent
        return labels[scope, name]

    tables = (statement for statement in statements if statement.opcode == ".branchtargets")
    cases = [find(table.scope, name) for table in tables for name in table.operands]
    found = {}
    for at, statement in enumerate(statements):
        targets = {"ret": [EXIT], "exit": [EXIT], "trap": [], "brx": cases}.get(statement.verb)
        if statement.verb == "bra":
            targets = [find(statement.scope, statement.operands[0])]
        if targets is not None:
            found[at] = Jump(targets, statement.guard is not None)
    return found


def constant_place(function: PtxFunction, load: Statement, result: str) -> tuple[str, int] | None:
    """The kernel's parameter, or the constant, from which a load gives this 64-bit result, and the offset in it."""
    if load.verb != "ld" or load.space not in ("param", "const") or not (address := address_of(load.operands[1])):
        return None
    name, offset = address
    while len(writers := function.writers.get(name, [])) == 1 and writers[0].verb in ("mov", "add"):
        step = literal(writers[0].operands[-1]) if writers[0].verb == "add" else 0
        if step is None:
            return None
        name, offset = writers[0].operands[1], offset + step
    is_known = (
        name in function.parameters and function.kind == "entry"
        if load.space == "param"
        else name not in function.writers
    )
    return (name, offset + 8 * parts(load.operands[0]).index(result)) if is_known else None
