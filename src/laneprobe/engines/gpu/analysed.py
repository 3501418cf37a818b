"""What a GPU's launch needs for Performance or contention: room for its trace, and the models that read it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from laneprobe.arrays import Array
from laneprobe.measurements import cache_model
from laneprobe.measurements.cache_model import TracedLaunch
from laneprobe.measurements.contention import contention_of
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.results import Results
from laneprobe.measurements.trace import LEVELS, LINE_SEGMENT, RECORD, Sample, Trace
from laneprobe.measurements.traffic import LaunchTraffic
from laneprobe.measurements.work import CodeSummary
from laneprobe.targets.rates import Hardware

OF_PERFORMANCE = Metrics.TRAFFIC | Metrics.WORK
RECORD_WORDS = RECORD.itemsize // 8


class TraceBuffer(NamedTuple):
    """One of the trace's buffers, with the names of its fields in a workspace's header."""

    cursor: str
    records: str
    segment: int

    @property
    def capacity(self) -> int:
        return LEVELS * self.segment

    def sample(self, cursor: int, read: Callable[[int], Array]) -> Sample:
        """`read` gives so many of its first words."""
        return Sample.of(read(RECORD_WORDS * min(cursor, self.capacity)).view(RECORD), cursor, self.segment)


LINES = TraceBuffer("LINE_CURSOR", "LINES", LINE_SEGMENT)
ATOMICS = TraceBuffer("ATOMIC_CURSOR", "ATOMICS", LINE_SEGMENT)
"""A full GPU's waves offer 270,000 lanes before any learns of a higher level, so a smaller segment would keep few."""


class AnalysedLaunch(NamedTuple):
    """What the host knows of a launch whose probes trace its accesses and count its basic blocks."""

    traced: TracedLaunch
    """Without its counts, which come with the trace."""
    blocks: Sequence[int]
    """The numbers of the blocks that are counted, in the order of their counters."""
    summary: CodeSummary
    hardware: Hardware | None = None

    @property
    def buffers(self) -> Sequence[TraceBuffer]:
        return LINES, ATOMICS

    def complete(self, results: Results, samples: Sequence[Sample], visits: Mapping[int, int]) -> None:
        traced = self.traced._replace(
            counts=results.counts or {}, l2_bytes=self.hardware.l2_bytes if self.hardware else 0
        )
        results.traffic = cache_model.traffic_of(Trace(*samples), traced)
        results.work = self.summary.work(visits) if self.summary.blocks else None
        results.resources, results.hardware = self.summary.resources, self.hardware


class SampledAtomics(NamedTuple):
    """What the host knows of a launch whose probes trace its atomics alone."""

    tensors: Sequence[Tensor]
    blocks: Sequence[int] = ()
    buffers: Sequence[TraceBuffer] = (ATOMICS,)

    def complete(self, results: Results, samples: Sequence[Sample], visits: Mapping[int, int]) -> None:
        contention = contention_of(samples[0], results.counts or {}, self.tensors, block_scale=1)
        results.traffic = LaunchTraffic(contention=tuple(contention))


TraceReader = AnalysedLaunch | SampledAtomics
