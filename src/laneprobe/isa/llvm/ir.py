"""Reads LLVM IR as LLVM prints it, and writes it back with edits.

It takes apart only what it is asked for, so the rest may be in the syntax of any version. An edit changes an
instruction's `text`, or adds lines `before` or `after` it. New values need names, as numbered ones must stay in order.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from laneprobe.isa.line_directives import FindFile
from laneprobe.isa.llvm.syntax import NAME, DataLayout, IrOperand, closing, operand, split
from laneprobe.measurements.sites import Frame, Location, borrow_lines

_HEAD = re.compile(rf"(?:(%{NAME}) = )?(?:(?:tail|musttail|notail) )?(\w+) ?")
_CALLEE = re.compile(rf"([@%]{NAME})\(")
_LABEL = re.compile(rf"({NAME}):")
_DEBUG = re.compile(r",? !dbg !(\d+)")
_ORDERING = re.compile(r'(?: syncscope\("[^"]*"\))?(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))+$')
_FLAGS = re.compile(
    r"(?:(?:atomic|volatile|weak|inbounds|nuw|nsw|nusw|exact|disjoint|nneg|samesign|elementwise"
    r"|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc) )*"
)
_DECLARED = re.compile(rf"dbg[._]declare\([^%\n]*(%{NAME}), (?:metadata )?!(\d+)")
_USED = re.compile(rf"%{NAME}")


@dataclass(eq=False)
class IrInstruction:
    source: str
    """As it was read. All properties describe this, whatever the edits."""
    location: Location = field(default_factory=Location)
    text: str = ""
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        head = _HEAD.match(self.source)
        assert head is not None
        self.text, self._rest = self.source, self.source[head.end() :]
        self.result: str | None = head[1]
        self.opcode: str = head[2]

    @cached_property
    def flags(self) -> list[str]:
        """The flags right after the opcode, such as `volatile`, `nsw` and `contract`."""
        found = _FLAGS.match(self._rest)
        return found[0].split() if found else []

    @cached_property
    def parts(self) -> list[str]:
        """What follows the flags, split at its commas, without metadata or an atomic's ordering."""
        rest = _FLAGS.sub("", self._rest, count=1)
        return [_ORDERING.sub("", part) for part in split(rest) if part[0] != "!"]

    @cached_property
    def callee(self) -> str | None:
        """The callee with its `@`, or the `%` of an indirect call. None for inline assembly and all that is no call."""
        found = self.opcode == "call" and not self.is_assembly and _CALLEE.search(self._rest)
        return found[1] if found else None

    @cached_property
    def is_assembly(self) -> bool:
        return self.opcode == "call" and "asm" in split(self._rest, " ")

    @cached_property
    def arguments(self) -> list[IrOperand]:
        """The arguments of a call."""
        if not self.callee:
            return []
        start = self._rest.index(f"{self.callee}(") + len(self.callee)
        return [operand(part) for part in split(self._rest[start + 1 : closing(self._rest, start)])]

    @cached_property
    def returned(self) -> str:
        """The type that a call gives."""
        words = split(self._rest[: self._rest.index(f" {self.callee}(")], " ")
        words = words[:-1] if words[-1][0] == "(" else words
        return " ".join(words[-2:]) if words[-1].startswith("addrspace(") else words[-1]

    @cached_property
    def uses(self) -> list[str]:
        """The local names in it: values, but also labels and named types."""
        return _USED.findall(self._rest)

    @property
    def debug(self) -> str:
        """Its `!dbg` attachment, to end a new line with. A call in a function with line information needs one."""
        found = _DEBUG.search(self.source)
        return found[0] if found else ""

    def add_argument(self, argument: str) -> None:
        """Adds an argument to the call that `text` holds."""
        call = _CALLEE.search(self.text)
        assert call is not None
        end = closing(self.text, call.end() - 1)
        self.text = f"{self.text[:end]}{', ' * (end > call.end())}{argument}{self.text[end:]}"


@dataclass(eq=False)
class BasicBlock:
    label: str | None
    """Without its `%`. The first block may have none."""
    instructions: list[IrInstruction]

    @property
    def first(self) -> IrInstruction:
        """The first instruction before which others may stand."""
        return next(instruction for instruction in self.instructions if instruction.opcode not in ("phi", "alloca"))


class IrFunction:
    """A definition. Its first line is `define {prefix} {name}({parameters}) {suffix} {`."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        name = re.search(rf"(@{NAME})\(", lines[0])
        assert name is not None
        end = closing(lines[0], name.end() - 1)
        self.prefix, self.name = lines[0][len("define ") : name.start()].strip(), name[1]
        self.parameters = split(lines[0][name.end() : end])
        self.suffix = lines[0][end + 1 :].rpartition("{")[0].strip()
        self.blocks: list[BasicBlock] = []
        for line in lines[1:]:
            if label := _LABEL.match(line):
                self.blocks.append(BasicBlock(label[1], []))
            elif _is_instruction(line):
                self.blocks = self.blocks or [BasicBlock(None, [])]
                self.blocks[-1].instructions.append(IrInstruction(line.strip()))

    @property
    def is_kernel(self) -> bool:
        return "amdgpu_kernel" in self.prefix.split()

    @property
    def symbol(self) -> str:
        return self.name[1:].strip('"')

    @property
    def instructions(self) -> Iterator[IrInstruction]:
        return (instruction for block in self.blocks for instruction in block.instructions)

    @cached_property
    def places(self) -> dict[IrInstruction, tuple[int, int]]:
        """The number of each instruction's block, and its index in that."""
        blocks = enumerate(self.blocks)
        return {own: (number, at) for number, block in blocks for at, own in enumerate(block.instructions)}

    @cached_property
    def definitions(self) -> dict[str, IrInstruction]:
        return {instruction.result: instruction for instruction in self.instructions if instruction.result}

    @cached_property
    def users(self) -> dict[str, list[IrInstruction]]:
        users: dict[str, list[IrInstruction]] = {}
        for instruction in self.instructions:
            for name in instruction.uses:
                users.setdefault(name, []).append(instruction)
        return users

    @cached_property
    def variable_nodes(self) -> dict[str, str]:
        """The debug node of each variable that lies in memory, by the name of its address."""
        return dict(_DECLARED.findall("\n".join(self._lines)))

    def label_of(self, block: BasicBlock) -> str:
        """A first block with no label has the number that follows the parameters'."""
        return block.label or str(sum(operand(parameter).name[1:].isdecimal() for parameter in self.parameters))

    def copy(self) -> "IrFunction":
        """A copy without the edits. It has the same instructions in the same order."""
        copy = IrFunction(self._lines)
        for own, other in zip(self.instructions, copy.instructions, strict=True):
            other.location = own.location
        return copy

    def __str__(self) -> str:
        lines = [f"define {self.prefix} {self.name}({', '.join(self.parameters)}) {self.suffix} {{"]
        for block in self.blocks:
            lines += [f"{block.label}:"] * (block.label is not None)
            lines += [
                f"  {line}"
                for instruction in block.instructions
                for line in (*instruction.before, instruction.text, *instruction.after)
            ]
        return "\n".join([*lines, "}"])


def _is_instruction(line: str) -> bool:
    """The places of variables are dropped, since no edit keeps them true."""
    text = line.strip()
    return bool(text) and text[0] not in ";#" and "call void @llvm.dbg." not in text


class IrModule:
    def __init__(self, text: str, find_file: FindFile | None = None) -> None:
        self.functions: dict[str, IrFunction] = {}
        """By name, with its `@`. They are written in this order, after `lines`."""
        self.lines: list[str] = []
        """All that is no definition of a function, of attributes or of numbered metadata."""
        self.metadata: dict[int, str] = {}
        self.attributes: dict[int, str] = {}
        self._find_file, self._stacks = find_file, dict[int, tuple[Frame, ...]]()
        self._read(text)
        self._next_node = max(self.metadata, default=-1) + 1
        self._names = set(re.findall(rf"^(?:declare [^@]*)?(@{NAME})", "\n".join(self.lines), re.MULTILINE))
        self.layout = DataLayout(dict(re.findall(rf"^(%{NAME}) = type (.*)$", "\n".join(self.lines), re.MULTILINE)))
        for function in self.functions.values():
            found = [_DEBUG.search(ir_instruction.source) for ir_instruction in function.instructions]
            stacks = [self._stack(int(match[1])) if match else () for match in found]
            for instruction, location in zip(function.instructions, borrow_lines(stacks), strict=True):
                instruction.location = location

    def _read(self, text: str) -> None:
        lines = iter(text.split("\n"))
        for line in lines:
            if line.startswith("define "):
                body = [line]
                while (line := next(lines)) != "}":
                    # The cases of a `switch` stand on lines of their own.
                    while line.startswith("  switch ") and "]" not in line:
                        line += "\n" + next(lines)
                    body.append(line.replace("\n", " "))
                function = IrFunction(body)
                self.functions[function.name] = function
            elif node := re.match(r"!(\d+) = ", line):
                self.metadata[int(node[1])] = line[node.end() :]
            elif group := re.fullmatch(r"attributes #(\d+) = \{(.*)\}", line):
                self.attributes[int(group[1])] = group[2].strip()
            elif line and line[0] != ";":
                self.lines.append(line)

    def has(self, name: str) -> bool:
        return name in self._names or name in self.functions

    def declare(self, name: str, text: str) -> None:
        """Add the declaration or definition of a global name, unless the module has it."""
        if not self.has(name):
            self._names.add(name)
            self.lines.append(text)

    def add_metadata(self, text: str) -> int:
        self.metadata[self._next_node] = text
        self._next_node += 1
        return self._next_node - 1

    def attributes_of(self, function: IrFunction) -> list[str]:
        groups = re.findall(r"#(\d+)", function.suffix)
        return [word for group in groups for word in split(self.attributes[int(group)], " ")]

    def add_attributes(self, words: list[str]) -> str:
        """Adds an attribute group, and gives its name, such as `#7`."""
        text = " ".join(words)
        known = (number for number, other in self.attributes.items() if other == text)
        number = next(known, max(self.attributes, default=-1) + 1)
        self.attributes[number] = text
        return f"#{number}"

    def field(self, node: int, name: str) -> str:
        """A field of a debug node. A reference comes without its `!`, and a string without its quotes."""
        found = re.search(rf'[( ]{name}: (?:"([^"]*)"|!?([^,)]*))', self.metadata[node])
        return (found[1] or found[2] or "") if found else ""

    def _stack(self, node: int) -> tuple[Frame, ...]:
        if node not in self._stacks:
            file = self.field(int(self.field(node, "scope")), "file")
            names = [unescaped(self.field(int(file), name)) for name in ("directory", "filename")] if file else [""]
            line, column = (int(self.field(node, name) or 0) for name in ("line", "column"))
            frame = Frame(os.path.normpath(os.path.join(*names)), line, column)
            if self._find_file:
                frame = frame._replace(file=self._find_file(frame))
            caller = self.field(node, "inlinedAt")
            self._stacks[node] = (frame, *(self._stack(int(caller)) if caller else ()))
        return self._stacks[node]

    def __str__(self) -> str:
        groups = (f"attributes #{number} = {{ {text} }}" for number, text in self.attributes.items())
        nodes = (f"!{number} = {text}" for number, text in self.metadata.items())
        return "\n".join([*self.lines, *map(str, self.functions.values()), *groups, *nodes, ""])


def unescaped(text: str) -> str:
    raw = re.sub(rb"\\(\\|\w\w)", lambda found: bytes.fromhex(found[1].decode().replace("\\", "5C")), os.fsencode(text))
    return os.fsdecode(raw)
