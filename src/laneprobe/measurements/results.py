"""All that was reduced from one launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from laneprobe.measurements.checks import Check
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.faults import Fault
from laneprobe.measurements.pages import PageCounts
from laneprobe.measurements.resources import Resources
from laneprobe.measurements.samples import Samples
from laneprobe.measurements.traffic import LaunchTraffic
from laneprobe.measurements.visits import VisitCounts
from laneprobe.measurements.work import Work
from laneprobe.targets.rates import Hardware


class KnownCounts(NamedTuple):
    """A launch had probes at only some sites. At the others it has the counts of an earlier dispatch."""

    first: int
    probed: tuple[int, ...]


@dataclass
class Results:
    counts: Mapping[int, Counts] | None = None
    pages: PageCounts | None = None
    visits: VisitCounts | None = None
    partial: str | None = None
    """Why they do not cover the whole launch."""
    faults: Sequence[Fault] = ()
    samples: Samples | None = None
    """They belong to the kernel, and so are recorded apart."""
    traffic: LaunchTraffic | None = None
    work: Work | None = None
    resources: Resources | None = None
    hardware: Hardware | None = None
    checks: Sequence[Check] = ()
    """Those that Sanitize made of the launch."""
    known: KnownCounts | None = None
