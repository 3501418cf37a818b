"""The source that a profile keeps around a place: the whole function, within a bound."""

import re
from collections.abc import Sequence

REACH = 300
"""The most lines on either side of a place."""
CONTEXT = 2
_PYTHON_HEADER = re.compile(r"\s*(async\s+)?def\s")
_NOT_CODE = re.compile(r'//.*|/\*.*?\*/|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'')
_SCOPE = re.compile(r"\s*((inline\s+)?namespace\b|extern\s*\{|(template\s*<.*>\s*)?(struct|class)\b[^(]*$)")


def around(file: str, lines: Sequence[str], line: int) -> range:
    """The numbers of the lines to keep. They count from 1, like `line`."""
    at = line - 1
    if not 0 <= at < len(lines):
        return range(0)
    span = range(max(at - REACH, 0), min(at + REACH + 1, len(lines)))
    first, last = (_python_function if file.endswith(".py") else _braced_function)(lines, at, span)
    return range(max(min(first, at - CONTEXT), 0) + 1, min(max(last, at + CONTEXT) + 1, len(lines)) + 1)


def _indent(text: str) -> int | None:
    """None for a line that opens and closes no suite: a blank, a comment, or the end of a list of parameters."""
    code = text.lstrip()
    return len(text) - len(code) if code and code[0] not in "#)" else None


def _python_function(lines: Sequence[str], at: int, span: range) -> tuple[int, int]:
    first, depth = span.start, len(lines[at])
    for number in range(at, span.start - 1, -1):
        if (own := _indent(lines[number])) is not None and own < depth:
            if _PYTHON_HEADER.match(lines[number]):
                first, depth = number, own
                break
            # A line of a long string may start further left than its function does.
            depth = own or depth
    else:
        if at < REACH:
            return at, at
        depth = 0
    last = at
    for number in range(at + 1, span.stop):
        if (own := _indent(lines[number])) is not None:
            if own <= depth:
                break
            last = number
    while first > span.start and lines[first - 1].lstrip().startswith("@"):
        first -= 1
    return first, last


def _braced_function(lines: Sequence[str], at: int, span: range) -> tuple[int, int]:
    """The outermost braces around the line that are not those of a namespace or a class."""
    code = {number: _NOT_CODE.sub("", lines[number]) for number in span}
    first, levels, opened, closed = at, 0, 0, 0
    for number in range(at - 1, span.start - 1, -1):
        for brace in reversed(re.findall("[{}]", code[number])):
            if brace == "}" or closed:
                closed += 1 if brace == "}" else -1
                continue
            opened, start = opened + 1, _start_of_statement(code, number)
            if not any(_SCOPE.match(code[one]) for one in range(start, number + 1)):
                first, levels = start, opened
    for number in range(at, span.stop):
        levels += code[number].count("{") - code[number].count("}")
        if levels <= 0:
            return first, number
    return first, span.stop - 1


def _start_of_statement(code: dict[int, str], number: int) -> int:
    while (before := code.get(number - 1, "").strip()) and not before.endswith((";", "{", "}")) and before[0] != "#":
        number -= 1
    return number
