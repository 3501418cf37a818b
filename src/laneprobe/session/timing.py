"""How the later launches of a launch shape are timed on a GPU: all by a tracer, or else some between two events."""

from collections import defaultdict
from collections.abc import Callable
from ctypes import c_uint64

from laneprobe.engines.base import Engine, Launch
from laneprobe.session.launch_numbers import NEVER
from laneprobe.session.shapes import StandIn

_FIRST_TIMED, _PERIOD = 17, 17
"""Events time the first repeats of a shape, and then one in each period. Few loops have a prime's."""
_LAST_TIMED = 256 * _PERIOD


class Tracer:
    """The process's way to time every kernel with no events, while a frontend has one."""

    tag: Callable[[int], object] | None = None
    """Gives a dispatch the time of this thread's next kernel, or of all its replays if a graph captures it."""


class RepeatTimer:
    def __init__(self) -> None:
        self.repeats: defaultdict[int, c_uint64] = defaultdict(c_uint64)
        """By the analysed launch."""

    def needs_events(self, stand_in: StandIn) -> bool:
        return not Tracer.tag and self.next_timed(stand_in) == self.repeats[stand_in.dispatch].value

    def next_timed(self, stand_in: StandIn) -> int:
        """The count of repeats at which events are next due."""
        count = self.repeats[stand_in.dispatch].value
        # Launches of similar shapes do not take the time of the one that stands for them.
        if stand_in.is_similar or count < _FIRST_TIMED:
            return count
        return due if (due := count + -count % _PERIOD) < _LAST_TIMED else NEVER

    def announce(self, dispatch: int, shape: int) -> None:
        """Call it just before the launch starts."""
        if tag := Tracer.tag:
            tag(dispatch)
            # Should the tracer give way, the longer times of events are not to mix with its own.
            self.repeats[shape].value = _LAST_TIMED
        else:
            self.repeats[shape].value += 1

    def start(self, engine: Engine, dispatch: int, launch: Launch, stand_in: StandIn) -> None:
        needs_events = self.needs_events(stand_in) and not launch.capture
        self.announce(dispatch, stand_in.dispatch)
        engine.time(dispatch, launch) if needs_events else engine.run(launch)
