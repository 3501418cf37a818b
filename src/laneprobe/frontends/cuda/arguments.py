"""The pointers among a CUDA kernel's arguments. PTX gives their places, the mangled name their types, and the source
their names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from laneprobe.analyzers.sources import read_lines
from laneprobe.frontends.native.spelled_types import parameter_types, spelled_element, split_list
from laneprobe.isa.demangler import demangled
from laneprobe.isa.nvidia.excerpt import ADDRESSES, Excerpt
from laneprobe.isa.nvidia.ptx import constant_place, parse
from laneprobe.measurements.faults import Argument, Pointer
from laneprobe.measurements.sites import Frame

_DECLARATION_LINES = 60
_NAME = re.compile(r"[\s*&>]([A-Za-z_]\w*)\s*(?:\[[^\]]*\]\s*)*$")


class Word(NamedTuple):
    """64 bits that the kernel reads, and that may be a pointer."""

    position: int
    """Of its argument. The addresses of the program's variables follow the arguments, as one more."""
    offset: int
    place: tuple[str, int]
    name: str
    pointer: Pointer = Pointer("void", 1)
    is_declared: bool = False
    """As a pointer. Any other counts as one while it points into an allocation."""

    def value(self, values: Sequence[bytes]) -> int:
        return int.from_bytes(values[self.position][self.offset : self.offset + 8], "little")

    def within(self, address: int, start: int, end: int) -> Argument:
        dtype, size = self.pointer.dtype, self.pointer.element_size
        return Argument(self.name, dtype, ((end - address) // size,), size, address, start, end)


def pointer_words(kernel: Excerpt, name: str) -> list[Word]:
    entry = next(function for function in parse(kernel.ptx, None) if function.kind == "entry")
    count, types = len(kernel.parameters), parameter_types(name)
    types = types if len(types) == count else [""] * count
    names = _declared_names(entry.start_line, name)
    names = names if len(names) == count else [""] * count
    read = {
        constant_place(entry, statement, result)
        for statement in entry.statements
        for result in statement.writes
        if statement.space == "param" and entry.register_bits(result) == 64 and ".f64" not in statement.opcode
    }
    words = []
    for at, (parameter, spelled, own) in enumerate(zip(kernel.parameters, types, names, strict=True)):
        own = own or f"argument {at}"
        if re.search(r"[*&]( const| restrict)*$", spelled):
            words.append(Word(at, 0, (parameter.name, 0), own, Pointer(*spelled_element(spelled)), is_declared=True))
        elif spelled_element(spelled)[0] == "void":
            for offset in _offsets(parameter.name, parameter.size, read):
                words.append(Word(at, offset, (parameter.name, offset), own + f"+{offset}" * (parameter.size > 8)))
    return words + [
        Word(count, 8 * at, (ADDRESSES, 8 * at), demangled(symbol).rpartition("::")[2], is_declared=True)
        for at, symbol in enumerate(kernel.linked)
    ]


def _offsets(parameter: str, size: int, read: set[tuple[str, int] | None]) -> Iterator[int]:
    return (offset for offset in range(0, size - 7, 8) if (parameter, offset) in read)


def _declared_names(start: Frame | None, kernel: str) -> list[str]:
    """The names of the parameters, from the source. One that has none, or whose text is unusual, gets an empty one."""
    own = re.search(r"(\w+)$", kernel.replace("(anonymous namespace)", "").partition("(")[0].partition("<")[0])
    if not (start and start.line and own):
        return []
    text = "\n".join(read_lines(start.file)[start.line - 1 :][:_DECLARATION_LINES])
    text = re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)
    if not (listed := re.search(rf"\b{own[1]}\s*\(([^{{;]*)\)[^)]*\{{", text)):
        return []
    found = (_NAME.search(declaration.partition("=")[0]) for declaration in split_list(listed[1]))
    return [match[1] if match and match[1] not in ("const", "__restrict__") else "" for match in found]
