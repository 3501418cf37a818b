"""The source text that a profile keeps of a place: the Python or C++ function around it. Lines count from 1."""

import ast
import linecache
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

REACH = 300
"""The most lines on either side of a place."""
NOT_CODE = re.compile(
    r"""//(?:\\\n|.)*|/\*(?s:.*?)\*/|R"(\w*)\((?s:.*?)\)\1"|"(?:\\[\s\S]|[^"\\\n])*"|'(?:\\\w+|\\.|[^'\\\n])'"""
    r"|^[ \t]*#[ \t]*(?P<directive>\w*)(?:\\\n|/\*(?s:.*?)\*/|.)*",
    re.MULTILINE,
)
_BRANCHES = {"if": "\1", "ifdef": "\1", "ifndef": "\1", "elif": "\2", "else": "\2", "endif": "\3"}
"""What stands for the directives of a conditional in blanked code."""
_BEFORE_HEADER = re.compile(
    r"\n\s*\n|\b(?:public|private|protected)\s*:|^[ \t]*[A-Z][A-Z\d_]*\(.*\)(?=[ \t]*\n[^(]*\()", re.MULTILINE
)
_FOR_DEVICE = re.compile(r"\b__(global|device)__\b")
_LAMBDA = re.compile(r"(?:(?<=[(,=])|\breturn\b)\s*(\[[^][]*\]|\w*LAMBDA\b)")


class Passage(NamedTuple):
    """The source lines of one function."""

    lines: Mapping[int, str]
    """By number, from 1."""
    is_changed: bool = False
    """The file has changed since the build. Where that is certain, there are no lines."""


FindPassage = Callable[[str, int], Passage]
"""From a file and a line."""


def passages(frames: Iterable[tuple[str, int, int]], find: FindPassage) -> dict[tuple[str, int], Passage]:
    """The passage around each frame. A file that may have changed gives no text unless all its frames still fit."""
    unique = dict.fromkeys(frames)
    found = {place: find(*place) for place in dict.fromkeys(frame[:2] for frame in unique)}
    misfits = {file for file, line, column in unique if not _fits(found[file, line], line, column)}
    return {place: Passage({}, True) if place[0] in misfits else passage for place, passage in found.items()}


def _fits(passage: Passage, line: int, column: int) -> bool:
    """Whether a place lies in device code, at the start of a token. Columns count bytes from 1, and 0 means none."""
    if not passage.is_changed:
        return True
    pair = (b" " + passage.lines.get(line, "").encode())[column - 1 : column + 1]
    is_at_token = not column or bool(re.fullmatch(rb"\W\S|\w[^\w\s]", pair))
    return is_at_token and any(re.search("global|device|lambda", text, re.I) for text in passage.lines.values())


def read_passage(file: str, line: int) -> Passage:
    lines = read_lines(file)
    span = (python_function if is_python(file) else cpp_function)("\n".join(lines), line)
    return Passage({number: lines[number - 1] for number in span if 0 < number <= len(lines)})


def read_host_line(file: str, line: int) -> Passage:
    """One line of host code. The function around it is no kernel, and may hold secrets."""
    return Passage(dict(enumerate(read_lines(file)[line - 1 : line], line)))


def read_lines(file: str) -> Sequence[str]:
    """A file's lines, or none if it cannot be read. A byte that is not UTF-8 costs only itself."""
    if is_python(file) and (lines := linecache.getlines(file)):
        return [line.rstrip("\r\n") for line in lines]
    try:
        return _read(file, os.stat(file).st_mtime_ns) if os.path.isfile(file) else ()
    except (OSError, ValueError):
        return ()


@lru_cache(maxsize=16)
def _read(file: str, version: int) -> Sequence[str]:
    return Path(file).read_text("utf-8-sig", "replace").removesuffix("\n").split("\n")


def is_python(file: str) -> bool:
    """Whether a file is Python. A notebook's cell, or a script, may have no ending."""
    return os.path.splitext(file)[1].lower() in (".py", "") or file.startswith("<")


class _CppBody(NamedTuple):
    """A C++ function or lambda."""

    lines: range
    """From the start of its header to its closing brace."""
    is_for_device: bool
    """Its header says so. That of a device function need not."""
    is_lambda: bool


def python_function(text: str, line: int) -> range:
    """The lines of the innermost function around a line, with its decorators, or else the line alone."""
    return min((lines for lines in _definitions(text) if line in lines), key=len, default=range(line, line + 1))


def cpp_function(text: str, line: int) -> range:
    """The lines of the outermost function around a line, but not of a host function around device code."""
    around = sorted((body for body in _bodies(text) if line in body.lines), key=lambda body: -len(body.lines))
    chosen = (
        [body for body in around if body.is_for_device] or [body for body in around if body.is_lambda][-1:] or around
    )
    return chosen[0].lines if chosen else range(line, line + 1)


@lru_cache(maxsize=16)
def _definitions(text: str) -> list[range]:
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        range(min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)]), (node.end_lineno or 0) + 1)
        for node in nodes
    ]


@lru_cache(maxsize=16)
def _bodies(text: str) -> list[_CppBody]:
    """The braces that follow a parenthesis or open a lambda, unlike those of a namespace or a class."""
    bodies = []
    for header, opening, closing in _braces(text):
        is_lambda = (start := _lambda_in(header)) is not None
        if is_lambda or "(" in header:
            header = header[start:].lstrip() if is_lambda else _last_paragraph(header)
            lines = range(opening - header.count("\n"), closing + 1)
            bodies.append(_CppBody(lines, bool(_FOR_DEVICE.search(header)), is_lambda))
    return bodies


def _braces(text: str) -> Iterator[tuple[str, int, int]]:
    """For each pair: the code since the statement before, and the lines of the two.

    Each branch of an `#if` starts with the braces that were open at the `#if`.
    """
    code = NOT_CODE.sub(lambda found: _BRANCHES.get(found["directive"], "") + "\n" * found[0].count("\n"), text)
    line, header = 1, ""
    opened: list[tuple[str, int]] = []
    conditionals: list[list[tuple[str, int]]] = []
    for between, mark in re.findall(r"([^;{}\x01-\x03]*)(.|\Z)", code):
        line, header = line + between.count("\n"), header + between
        if mark == "{":
            opened.append((header, line))
        elif mark == "}" and opened:
            yield *opened.pop(), line
        elif mark == "\1":
            conditionals.append(opened.copy())
        elif mark == "\2" and conditionals:
            opened = conditionals[-1].copy()
        elif mark == "\3":
            del conditionals[-1:]
        header = "" if mark in ";{}" else header


def _lambda_in(header: str) -> int | None:
    """Where the lambda starts whose body follows the header, if there is one."""
    return max(
        (found.start(1) for found in _LAMBDA.finditer(header) if _is_closed(header[found.end() :])), default=None
    )


def _last_paragraph(header: str) -> str:
    """A function's header without what precedes it: a label, a macro's call, and all above a blank line."""
    breaks = _BEFORE_HEADER.finditer(header.rstrip())
    return header[max((gap.end() for gap in breaks if _is_closed(header[: gap.start()])), default=0) :].lstrip()


def _is_closed(code: str) -> bool:
    return code.count("(") == code.count(")")
