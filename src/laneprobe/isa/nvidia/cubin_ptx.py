"""The PTX inside a cubin that was built with line information.

`ptxas` keeps the text for debuggers, with an empty line in place of each comment and each `.loc`. One table gives each
machine instruction's line in that text, and another its source line. Joined, they give the `.loc` directives back.
"""

import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise

from laneprobe.isa.elf import Elf, reading
from laneprobe.isa.nvidia.fatbin import EmbeddedPtx
from laneprobe.isa.nvidia.line_table import Row, rows
from laneprobe.isa.nvidia.ptx import without_comments

_TEXT = ".nv_debug_ptx_txt"
"""The name of the section. A linker adds a number for each file."""
_INSTRUCTION_BYTES = 16
_DECLARATION = -1
"""The address that stands for the first row of a function, which may cover no instruction."""

_Stack = tuple[tuple[str, int], ...]
"""Files and lines, outermost first."""


def ptx_in(cubin: bytes, capability: int) -> list[EmbeddedPtx]:
    """Each file of PTX that the cubin was made from, if a GPU of this capability can run it."""
    with reading("its machine code"):
        elf = Elf(cubin)
        texts = {name: bytes(elf.section(name) or b"") for name in elf.section_names() if name.startswith(_TEXT)}
        stacks, options = _stacks(elf) if texts else {}, _options(elf)
    return [
        EmbeddedPtx(_with_lines(text.decode("latin-1").split("\0"), stacks.get(name, {})), options, has_cubin=True)
        for name, text in texts.items()
        if (target := re.search(rb"\.target\s+sm_(\d+)", text)) and int(target[1]) <= capability
    ]


def _options(elf: Elf) -> str:
    """Those of `ptxas`, as a fat binary spells them. Older toolkits do not record them."""
    recorded = re.search(rb"[ -~]*-arch sm_[ -~]*", bytes(elf.section(".note.nv.tkinfo") or b""))
    is_linked = any(name.startswith(f"{_TEXT}.") for name in elf.section_names())
    return (recorded[0].decode() if recorded else "") + " --compile-only" * is_linked


def _stacks(elf: Elf) -> dict[str, dict[int, Counter[_Stack]]]:
    """By section and line of PTX: the source lines of the instructions that were made from it."""
    sources = dict(_by_instruction(elf, ".debug_line"))
    found: dict[str, dict[int, Counter[_Stack]]] = defaultdict(lambda: defaultdict(Counter))
    for instruction, row in _by_instruction(elf, ".nv_debug_line_sass"):
        if instruction in sources:
            # Instructions of a function's prologue may have the lines of its body.
            weight = len(sources) if instruction[1] == _DECLARATION else 1
            found[row.file or _TEXT][row.line][_stack(sources[instruction])] += weight
    return found


def _stack(row: Row | None) -> _Stack:
    return (*_stack(row.caller), (row.file, row.line)) if row else ()


def _by_instruction(elf: Elf, table: str) -> Iterator[tuple[tuple[int, int], Row]]:
    """The row of each instruction, which is known by its function's symbol and its address."""
    functions = {
        offset: symbol
        for kind, layout in ((".rela", "<Q4xI8x"), (".rel", "<Q4xI"))
        for offset, symbol in struct.iter_unpack(layout, elf.section(kind + table) or b"")
    }
    starts = set[int]()
    for row, following in pairwise(rows(bytes(elf.section(table) or b""))):
        if row.line and row.relocation in functions:
            if row.relocation not in starts:
                starts.add(row.relocation)
                yield (functions[row.relocation], _DECLARATION), row
            for address in range(row.address, following.address, _INSTRUCTION_BYTES):
                yield (functions[row.relocation], address), row


def _with_lines(lines: list[str], stacks: Mapping[int, Counter[_Stack]]) -> str:
    """No `.loc` stood inside a paragraph, so each has one place. One that left no instruction has line 0."""
    files: dict[str, int] = {}
    written: list[str] = []
    depth, declaration, is_between_statements = 0, Counter[_Stack](), False
    for has_text, numbered in groupby(enumerate(lines, 1), key=lambda line: bool(line[1].strip())):
        numbers, texts = zip(*numbered, strict=True)
        if not has_text:
            continue
        seen = sum((stacks[number] for number in numbers if number in stacks), Counter[_Stack]())
        if not depth:
            declaration = seen
        elif stacks and is_between_statements:
            written += _directives(declaration, files) if declaration else ()
            written += _directives(seen, files) if seen or not declaration else ()
            declaration = Counter()
        written += texts
        code = without_comments("\n".join(texts)).rstrip()
        depth += code.count("{") - code.count("}")
        is_between_statements = code.endswith((";", "{", "}", ":"))
    written += (f'.file {number} "{quoted(path)}"' for path, number in files.items())
    return "\n".join(written) + "\n"


def _directives(seen: Counter[_Stack], files: dict[str, int]) -> Iterator[str]:
    if not seen:
        yield from [".loc 1 0 0"] * bool(files)
        return
    caller = ""
    for file, line in seen.most_common(1)[0][0]:
        place = f"{files.setdefault(file, len(files) + 1)} {line} 0"
        yield f".loc {place}{caller}"
        caller = f", inlined_at {place}"


def quoted(path: str) -> str:
    """A path as it stands between the quotes of a `.file` directive."""
    return re.sub(r'[^ -~]|["\\]', lambda found: f"\\{ord(found[0]):03o}", os.fsencode(path).decode("latin-1"))
