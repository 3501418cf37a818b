"""Whether a C++ access is atomic, and at which scope, read from the source's text."""

import re
from typing import Literal

from laneprobe.isa.attribution.cpp import code_of, end_of_postfixes, text_of
from laneprobe.measurements.sites import Location, is_library

Atomicity = Literal["plain", "block", "device", "unknown"]
"""An atomic's scope counts as the device's unless it is seen to be narrower."""

_CALL = re.compile(r"\w+(?=\s*(?:<[^();]*>)?\s*\()")
_ATOMIC = re.compile(r"[aA]tomic\w*\s*(?:<[^();]*>)?\s*\(")
_NARROW = re.compile(r"MEMORY_SCOPE_(WORKGROUP|WAVEFRONT|SINGLE|WRKGRP|WVFRNT)")


def atomicity(location: Location) -> Atomicity:
    """Compilers give a builtin's access the column of its name, or of the macro that holds it."""
    file, line, column = location.stack[0] if location.stack else ("", 0, 0)
    lines = code_of(file, even_a_library=True).split("\n", line - 1) if line and column else []
    text = lines[-1][column - 1 :] if len(lines) == line > 0 and not location.approximate else ""
    if call := _CALL.match(text):
        written = _with_macros(text[: end_of_postfixes(text, call.end())], file)
        if _ATOMIC.search(_with_macros(call[0], file) + "("):
            return "block" if _NARROW.search(written) and "?" not in written else "device"
    if any(is_library(frame.file) and "atomic" in frame.file for frame in location.stack):
        return "device"
    return "plain" if text and not call else "unknown"


def _with_macros(text: str, file: str) -> str:
    """The text after what the file defines its names as, if it does so just once."""
    source = text_of(file, even_a_library=True).replace("\\\n", " ")
    definitions = (
        re.findall(rf"(?:#\s*define\s+{name}\b|\bconst\w*\s[\w\s]*\b{name}\s*=)(.*)", source)
        for name in re.findall(r"[A-Za-z_]\w*", text)
    )
    return " ".join([*(found[0] for found in definitions if len(found) == 1), text])
