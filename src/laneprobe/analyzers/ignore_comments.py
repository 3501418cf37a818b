"""Finds the comments `laneprobe: ignore[KIND]` that apply to a source line.

One applies to each line of the statements that it stands beside, or that start below it if it has its own line.
"""

import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from laneprobe.analyzers.sources import NOT_CODE, FindPassage, is_python, passages, read_lines
from laneprobe.profiles.fault_kinds import spelled_kinds

_MARK = re.compile(r"laneprobe\s*:\s*ignore\b\s*(?:\[([^]\n]*)\]?)?", re.IGNORECASE)
_CPP_STATEMENT = re.compile(r"[^\s;{}][^;{}]*.?|[;{}]")
_LAYOUT = tokenize.NL, tokenize.INDENT, tokenize.DEDENT


class IgnoreComment(NamedTuple):
    line: int
    words: Sequence[str]
    """What it gives as kinds."""


class _Outline(NamedTuple):
    statements: Sequence[range]
    """The lines of each."""
    comments: Mapping[int, str]
    """The text of the comments on each line."""


def comments_for(frame: tuple[str, int, int], find_passage: FindPassage) -> Iterator[IgnoreComment]:
    """A C++ file that has changed since it was built has none, as its lines may have moved."""
    file, line, _ = frame
    if is_python(file):
        first, lines, outline_of = 1, read_lines(file), _python_outline
    else:
        passage = passages([frame], find_passage)[file, line].lines
        first, lines, outline_of = min(passage, default=1), list(passage.values()), _cpp_outline
    if not _MARK.search(text := "\n".join(lines)):
        return
    statements, comments = outline_of(text)
    own = {number for lines in statements if line - first + 1 in lines for number in lines}
    above = min(own, default=0) - 1
    while above in comments and not any(above in lines for lines in statements):
        own.add(above)
        above -= 1
    for number in sorted(own & comments.keys()):
        for mark in _MARK.finditer(comments[number]):
            yield IgnoreComment(number + first - 1, spelled_kinds(mark[1] or ""))


@lru_cache(maxsize=16)
def _python_outline(text: str) -> _Outline:
    statements, comments, start = [], {}, 0
    with suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens((f"{line}\n" for line in text.split("\n")).__next__):
            if token.type == tokenize.COMMENT:
                comments[token.start[0]] = token.string
            elif token.type == tokenize.NEWLINE:
                statements.append(range(start or token.start[0], token.start[0] + 1))
                start = 0
            elif token.type not in _LAYOUT:
                start = start or token.start[0]
    return _Outline(statements, comments)


@lru_cache(maxsize=16)
def _cpp_outline(text: str) -> _Outline:
    comments: dict[int, str] = {}

    def line_at(position: int) -> int:
        return text.count("\n", 0, position) + 1

    def blanked(found: re.Match[str]) -> str:
        if found[0].startswith("/"):
            for number, part in enumerate(found[0].split("\n"), line_at(found.start())):
                comments[number] = f"{comments.get(number, '')} {part}"
        return re.sub(".", " ", found[0])

    spans = (found.span() for found in _CPP_STATEMENT.finditer(NOT_CODE.sub(blanked, text)))
    return _Outline([range(line_at(start), line_at(end - 1) + 1) for start, end in spans], comments)
