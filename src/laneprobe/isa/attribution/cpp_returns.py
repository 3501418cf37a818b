"""The `return` statements by which a thread may leave a C++ function before some place in it, read from its text."""

import re
from itertools import accumulate
from typing import NamedTuple

from laneprobe.isa.attribution.cpp import code_of
from laneprobe.measurements.sites import Frame

_RETURN = re.compile(r"\breturn\b|RETURN|\basm\b")
"""A macro or an `exit` in assembly may hide one."""
_OPENS_CODE = re.compile(r"(\)|\bconst|\bnoexcept)\s*$")


class Returns(NamedTuple):
    is_in_block: bool
    """One lies in the outermost loop or branch that holds the place."""
    follows_work: bool
    """One, there or earlier, comes after another statement of its own block."""


def returns_around(frame: Frame) -> Returns | None:
    """None if the function's text is not to be had."""
    code = code_of(frame.file)
    starts = list(accumulate((len(line) + 1 for line in code.split("\n")), initial=0))
    if not 0 < frame.line < len(starts):
        return None
    place = starts[frame.line - 1] + max(frame.column - 1, 0)
    blocks = [(start, end) for start, end in _blocks(code) if start < place < end]
    while blocks and not _OPENS_CODE.search(code, max(blocks[0][0] - 200, 0), blocks[0][0]):
        del blocks[0]
    if not blocks:
        return None
    start, end = blocks[1] if blocks[1:] else (place, place)
    found = [match.start() for match in _RETURN.finditer(code, blocks[0][0], end)]
    return Returns(any(at > start for at in found), any(code[:at].rstrip().endswith((";", "}")) for at in found))


def _blocks(code: str) -> list[tuple[int, int]]:
    """The places of each pair of braces, with outer ones first."""
    pairs, opened = [], []
    for brace in re.finditer("[{}]", code):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            pairs.append((opened.pop(), brace.start()))
    return sorted(pairs)
