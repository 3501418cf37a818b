"""A copy of PTX whose line table names its statements, so that machine instructions can be traced back to them."""

import re

from laneprobe.isa.nvidia.ptx import PtxFunction, without_comments
from laneprobe.isa.nvidia.ptx_writer import Edit, edited

_DEBUG_INFORMATION = re.compile(r"^\s*\.(?:(?:loc|file)\b[^\n]*|section\s+\.debug\w*\s*\{[^}]*\})", re.MULTILINE)


def numbered(ptx: str, entry: PtxFunction) -> str:
    """The module with each statement of `entry` on a line of its own, from 1."""
    blanked = _DEBUG_INFORMATION.sub(lambda found: " " * len(found[0]), without_comments(ptx))
    edits = (
        Edit(statement.start, statement.start, f"\n.loc 1 {line} 1\n")
        for line, statement in enumerate(entry.statements, 1)
    )
    return edited(blanked, edits) + '\n.file 1 "statements"\n'
