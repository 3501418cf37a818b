"""Where engines meet analyzers: a process's measurements go through the analyzers into its shard of the profile."""

import linecache
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from laneprobe.analyzers import memory
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.sites import Gap, Location, Site
from laneprobe.profiles import records
from laneprobe.profiles.shards import UNFINISHED, ShardWriter
from laneprobe.targets.model import Target


@dataclass(eq=False)
class KernelInfo:
    """A compiled kernel, as a frontend describes it."""

    name: str
    specialization: Mapping[str, str]
    engine: str
    target: Target


class Recorder:
    """Safe to call from several threads. A forked process needs one of its own."""

    def __init__(self, shard: ShardWriter) -> None:
        self._shard = shard
        self._lock = threading.Lock()
        self._numbers: WeakKeyDictionary[KernelInfo, int] = WeakKeyDictionary()
        self._described: set[int] = set()
        self._gaps: set[tuple[int, Gap]] = set()
        self._lines: set[tuple[str, int]] = set()

    @property
    def path(self) -> Path:
        return self._shard.path

    def dispatch(self, kernel: KernelInfo, grid: tuple[int, int, int], skipped: str | None = None) -> int:
        """Note a launch, and give its number. Unless it is `skipped` for a reason, its results are to follow."""
        with self._lock:
            return self._shard.add_dispatch(self._number(kernel), grid, skipped or UNFINISHED)

    def sites(self, kernel: KernelInfo, sites: Mapping[int, Site]) -> None:
        """Describe the sites that the kernel's counts refer to. Only the first call for a kernel does anything."""
        with self._lock:
            number = self._number(kernel)
            if number not in self._described:
                self._described.add(number)
                for index, site in sites.items():
                    self._keep_source(site.location)
                    self._shard.add_site(number, index, memory.describe(site, kernel.target))

    def gaps(self, kernel: KernelInfo, gaps: Iterable[Gap]) -> None:
        with self._lock:
            number = self._number(kernel)
            for gap in gaps:
                if (number, gap) not in self._gaps:
                    self._gaps.add((number, gap))
                    self._keep_source(gap.location)
                    self._shard.add_gap(number, memory.place_of(gap.location), gap.instruction, gap.reason)

    def counts(self, dispatch: int, counts: Mapping[int, Counts], partial: str | None = None) -> None:
        with self._lock:
            self._shard.set_tally(dispatch, memory.tally(counts), partial)

    def times(self, dispatch: int, start_ns: int, end_ns: int) -> None:
        with self._lock:
            self._shard.set_times(dispatch, start_ns, end_ns)

    def withdraw(self, dispatch: int, reason: str) -> None:
        with self._lock:
            self._shard.withdraw(dispatch, reason)

    def _number(self, kernel: KernelInfo) -> int:
        if kernel not in self._numbers:
            specialization, target = tuple(kernel.specialization.items()), kernel.target
            record = records.Kernel(kernel.name, specialization, kernel.engine, target.name, target.line_size)
            self._numbers[kernel] = self._shard.add_kernel(record)
        return self._numbers[kernel]

    def _keep_source(self, location: Location) -> None:
        for frame in location.stack:
            if (frame.file, frame.line) not in self._lines:
                self._lines.add((frame.file, frame.line))
                if text := linecache.getline(frame.file, frame.line).rstrip("\r\n"):
                    self._shard.add_source(frame.file, frame.line, text)
