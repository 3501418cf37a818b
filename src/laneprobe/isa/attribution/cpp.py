"""The accesses of a C++ function, read from its text: subscripts, `->`, `*`, atomics and shared variables.

Macros are not expanded, and types are not known, so the list is a guess.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from laneprobe.isa.attribution.inference import FunctionSource, MachineAccess, SourceAccess, Stack
from laneprobe.measurements.sites import Frame, Location, is_library

_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|^[ \t]*#[^\n]*', re.DOTALL | re.MULTILINE)
_START = re.compile(
    r"\b(?P<atomic>\w*[aA]tomic\w*)\s*\(|(?P<name>\b[A-Za-z_]\w*|\))(?P<indexed>(?=\s*(?:\[|->)))?|"
    r"(?:[-=(,;{}?:+<|&!]|\breturn)\s*(?P<star>\*)\s*(?=[\w(])(?P<pointer>\w*)"
)
_POSTFIX = re.compile(r"\s*(?:([\[(])|(?:\.|->)\s*\w+|<[\w\s:*<>]*>(?=\())")
_ASSIGNS, _UPDATES = re.compile(r"\s*=(?!=)"), re.compile(r"\s*(?:(?:[-+*/%&|^]|<<|>>)=|\+\+|--)")
_DECLARES = re.compile(r"(?:\b(?!return\b|else\b)\w+|\w>)\s+$")
_TAKES_ADDRESS = re.compile(r"(?:[=(,)?:]\s*&[\s(]*|&\s*\w+\s*=\s*)$")
_NO_ACCESS = re.compile(r"(?:thread|block|grid)(?:Idx|Dim)\b|__sync(?:threads|warp)\s*\(\s*\)|\}")
_OPERATOR = re.compile(r"[\w)\]]\s*$"), re.compile(r"(?:[-+*/%&|^<>]|<<|>>)\s*[\w(]")
_DECLARED = re.compile(r"(\w+)\s*(?:(\[)[^,]*|(?=,[^>]*$|$))")
_KERNEL = re.compile(r"__global__[^;{]*?\(([^(){};]*)\)\s*\{")
_DEVICE_MEMORY = re.compile(r"__(?:device|constant|managed)__")
_READ, _WRITE, _ATOMIC = ("read",), ("write",), ("read/write", "read")


class _Mention(NamedTuple):
    column: int
    directions: tuple[str, ...]
    space: str | None
    parameter: int | None


def cpp_source(stacks: Iterable[Stack]) -> FunctionSource:
    """The accesses of a function whose instructions have these stacks. Each inlined call has its own copies."""
    seen: dict[tuple[str, Stack], set[int]] = {}
    for stack in set(stacks):
        for depth, frame in enumerate(stack):
            callers = stack[depth + 1 :]
            if frame.line and all(caller.line for caller in callers):
                seen.setdefault((frame.file, callers), set()).add(frame.line)
    mentions = {file: _mentions(code_of(file)) for file in {file for file, _ in seen}}
    accesses = [
        SourceAccess((Frame(file, line, column), *callers), directions, space, (), None if callers else parameter)
        for (file, callers), lines in sorted(seen.items())
        for line in range(min(lines), max(lines) + 1)
        for column, directions, space, parameter in mentions[file].get(line, ())
    ]
    return FunctionSource(accesses, _makes_none)


def code_of(file: str, even_a_library: bool = False) -> str:
    """A file's text, with spaces in place of comments, strings and directives."""
    return _without_remarks(text_of(file, even_a_library))


@lru_cache(maxsize=32)
def _without_remarks(text: str) -> str:
    return _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


def text_of(file: str, even_a_library: bool = False) -> str:
    """Empty for all but the user's C++. It has a character for each byte, as columns count bytes."""
    is_wanted = os.path.splitext(file)[1] not in (".py", "") and (even_a_library or not is_library(file))
    if is_wanted and os.path.isfile(file):
        with suppress(OSError):
            return _read(file, os.stat(file).st_mtime_ns)
    return ""


@lru_cache(maxsize=32)
def _read(file: str, version: int) -> str:
    return Path(file).read_text("latin-1")


def _makes_none(stack: Stack, access: MachineAccess) -> bool:
    """Whether the column points at a built-in variable, a barrier or a closing brace, or a load's at an operator."""
    file, line, column = stack[Location(stack).user_depth]
    text = "".join(text_of(file).split("\n", line)[line - 1 : line])
    before, after = text[: max(column - 1, 0)], text[max(column - 1, 0) :]
    is_operator = access.direction == "read" and _OPERATOR[0].search(before) and _OPERATOR[1].match(after)
    return bool(column and (is_operator or _NO_ACCESS.match(after)))


@lru_cache(maxsize=32)
def _mentions(code: str) -> dict[int, list[_Mention]]:
    """By line."""
    shared = dict(pair for own in re.findall(r"__shared__[^;]*", code) for pair in _DECLARED.findall(own))
    scalars = {name for name, bracket in shared.items() if not bracket}
    found: dict[int, list[_Mention]] = {}
    line, counted, kernels = 1, 0, list(_KERNEL.finditer(code))
    positions: dict[str, int] = {}
    for start, name, directions in _expressions(code, scalars):
        line, counted = line + code.count("\n", counted, start), start
        column = start - code.rfind("\n", 0, start)
        while kernels and kernels[0].end() <= start:
            positions = _positions(kernels.pop(0)[1])
        space = "lds" if name in shared else None
        found.setdefault(line, []).append(_Mention(column, directions, space, positions.get(name)))
    return found


def _positions(parameters: str) -> dict[str, int]:
    """By name, from the text of a kernel's list."""
    declarations = re.sub(r"<[^()]*?>|\[[^]]*\]|=[^,]*", " ", parameters).split(",")
    return {name: at for at, text in enumerate(declarations) for name in re.findall(r"\w+", text)[-1:]}


def _expressions(code: str, scalars: set[str]) -> Iterator[tuple[int, str, tuple[str, ...]]]:
    """The start, the array's name and the directions of each that touches memory."""
    registers: set[str] = set()
    for found in _START.finditer(code):
        if found["name"] and found["indexed"] is None and found["name"] not in scalars:
            continue
        start = found.start("star") if found["star"] else found.start()
        before = code[code.rfind("\n", 0, start) + 1 : start]
        name = found["name"] or found["pointer"] or ""
        if found["atomic"]:
            yield start, "", _ATOMIC
        elif found["name"] and name != ")" and (_DECLARES.search(before) or "__shared__" in before):
            is_local = "__shared__" not in before and not _DEVICE_MEMORY.search(before) and "(" not in before
            (registers.add if is_local else registers.discard)(name)
        elif name not in registers and not _TAKES_ADDRESS.search(before):
            end = end_of_postfixes(code, found.end())
            is_updated = _UPDATES.match(code, end) or before.rstrip().endswith(("++", "--"))
            yield start, name, _READ + _WRITE if is_updated else _WRITE if _ASSIGNS.match(code, end) else _READ


def end_of_postfixes(code: str, at: int) -> int:
    while postfix := _POSTFIX.match(code, at):
        at, depth = postfix.end(), bool(postfix[1]) + 0
        while depth and at < len(code) and code[at] != ";":
            depth += (code[at] in "[(") - (code[at] in "])")
            at += 1
    return at
