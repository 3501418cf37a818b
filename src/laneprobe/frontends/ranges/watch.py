"""Tells a session which ranges a launch is in, and whether those or a pause leave it out."""

import os
import re
from collections.abc import Callable, Iterable
from ctypes import c_int
from functools import lru_cache

from laneprobe.frontends.native.process import Process, served
from laneprobe.frontends.ranges.timeline import folder_of, text_of
from laneprobe.frontends.ranges.torch_ranges import served_thread
from laneprobe.frontends.ranges.tracker import tracker_for
from laneprobe.frontends.ranges.variables import TRACKER
from laneprobe.notes import NEVER_RESUMED, OUTSIDE_RANGE, PAUSED
from laneprobe.session.session import OUTSIDE, Position, RangeWatch
from laneprobe.session.settings import Settings

_NOTHING = b"-"


class RangeFilter:
    """The user's choice of ranges, and of whether capture starts paused."""

    def __init__(self, patterns: Iterable[str], starts_paused: bool) -> None:
        self._patterns, self._starts_paused = list(map(re.compile, patterns)), starts_paused

    def position_of(self, answer: bytes) -> Position:
        """Reads a tracker's answer."""
        state, rest, labels = answer[:1], answer[1:], []
        while rest:
            size, _, rest = rest.partition(b":")
            labels.append(text_of(rest[: int(size)]))
            rest = rest[int(size) :]
        if state == b"p" or (state == _NOTHING and self._starts_paused):
            return Position(tuple(labels), PAUSED if state == b"p" else NEVER_RESUMED)
        is_inside = not self._patterns or any(pattern.search(label) for pattern in self._patterns for label in labels)
        return Position(tuple(labels), None if is_inside else OUTSIDE_RANGE)


class Watch(RangeWatch):
    def __init__(self, settings: Settings) -> None:
        self._position_of = lru_cache(maxsize=1024)(RangeFilter(settings.ranges, settings.start_paused).position_of)
        self.matters = c_int(1)
        self._ask: Callable[[int], bytes]
        if served:
            self._ask = _Remote(served[0], settings.folder).ask
        else:
            tracker = tracker_for(settings.folder)
            self._ask = tracker.ranges_of
            if not (settings.ranges or settings.start_paused):
                self.matters = tracker.in_use

    def position(self) -> Position:
        if not self.matters.value:
            return OUTSIDE
        own = self._ask(0)
        if waiting := served_thread():
            own = self._ask(waiting) + own[1:]
        return self._position_of(own)

    def position_in(self, answer: bytes) -> Position:
        return self._position_of(answer)


class _Remote:
    """The tracker of a native program. Calls run on the thread that is being served."""

    def __init__(self, program: Process, folder: str) -> None:
        self._program, self._sign, self._function = program, folder_of(folder, program.pid), 0

    def ask(self, thread: int) -> bytes:
        program = self._program
        if not self._function and TRACKER in os.environ and os.access(self._sign, os.F_OK):
            library = program.call("dlopen", os.fsencode(os.environ[TRACKER]), os.RTLD_NOW)
            self._function = library and program.find("laneprobe_ranges_of", library)
        return program.c_bytes(program.call(self._function, thread)) if self._function else _NOTHING
