"""Writes the lines of a text report: fitted to the width, and in colour only where a person will see it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from laneprobe.reports.lines import Line

_DEFAULT_WIDTH, _LEAST_WIDTH = 80, 40
_CODES = {"strong": "1", "faint": "2", "bad": "31", "good": "32"}


class Screen:
    def __init__(self, out: TextIO) -> None:
        self._out, self._width = out, max(_width_of(out), _LEAST_WIDTH)
        self._is_coloured = out.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def write(self, lines: Iterable[str]) -> None:
        """Control characters are spelled out, so no text of the user's can drive the terminal."""
        for line in lines:
            for text, style in (line if isinstance(line, Line) else Line(line)).fitted(self._width):
                self._out.write(f"\x1b[{_CODES[style]}m{text}\x1b[0m\n" if style and self._is_coloured else f"{text}\n")


def _width_of(out: TextIO) -> int:
    with suppress(ValueError):
        if (columns := int(os.environ.get("COLUMNS", ""))) > 0:
            return columns
    with suppress(OSError, ValueError):
        return os.get_terminal_size(out.fileno()).columns or _DEFAULT_WIDTH
    return _DEFAULT_WIDTH
