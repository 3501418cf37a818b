"""Launches whose counts are known from an earlier one.

A site is *fixed* if the code shows that no loaded value can change its counts. These are then the same in all launches
with one *key*: the launch's shape, and the bits of its arguments that matter. So only a key's first launch has probes
at those sites.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from laneprobe.engines.sink import EngineSession, Grid
from laneprobe.measurements.metrics import Metrics

_MOST_KEYS = 1024

LaunchKey = tuple[int, ...]


def probes_all() -> bool:
    """Whether the user has asked for all probes in every launch."""
    return os.environ.get("LANEPROBE_PROBE_ALL", "") not in ("", "0")


def may_know(session: EngineSession, metrics: Metrics) -> bool:
    """Whether launches with these probes may go without. A launch that is drawn at random needs samples of its own."""
    return metrics == Metrics.COUNTS and session.settings.dispatches != "random" and not probes_all()


class KnownLaunch(NamedTuple):
    """How to run a launch with a known key. It holds before the first launch's results have arrived."""

    first: int
    """The dispatch that has the counts of the fixed sites."""
    function: int = 0
    """A copy that counts at the other sites alone. If there are none, it is 0, and the original runs."""
    layout: Any = None
    """The engine's own description of that copy's results."""


class KnownLaunches(dict[LaunchKey, KnownLaunch]):
    """The keys that one kernel has been launched with. The oldest make room for new ones."""

    def __init__(self, masks: Mapping[int, int]) -> None:
        self.masks = masks
        """By the index of each parameter that matters: the bits that do, over its little-endian bytes."""

    def key(self, grid: Grid, block: Grid, shared_bytes: int, parameters: Sequence[bytes] | None) -> LaunchKey | None:
        """None if a parameter that matters is not among those given."""
        if parameters is None or max(self.masks, default=-1) >= len(parameters):
            return None
        masked = (int.from_bytes(parameters[index], "little") & mask for index, mask in self.masks.items())
        return *grid, *block, shared_bytes, *masked

    def add(self, key: LaunchKey, known: KnownLaunch) -> None:
        if len(self) >= _MOST_KEYS:
            self.pop(next(iter(self)), None)
        self[key] = known
