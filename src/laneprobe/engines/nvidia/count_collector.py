"""Collects the counts of launches that need no workspace, without waiting for the GPU.

The GPU writes them to a *mailbox*: a ring in a file in shared memory, which the parent can still read after a crash. An
entry is 64-bit words: the dispatch, the size of its tags, its number of counters, the dispatch that has the counts of
its other sites or 0, the sites' tags, the sums, and last the number of launches in them. The GPU's sums are 1 too high,
so that 0 means "not yet".

A captured launch whose counts are all known has an entry with no sites. One such entry counts the graph's replays for
all, and the others name its dispatch in the place of the counters.
"""

import struct
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from laneprobe.drivers import cuda
from laneprobe.engines.gpu.engine import SHARED_MEMORY
from laneprobe.engines.nvidia import sample_collector
from laneprobe.engines.nvidia.counters import FIELDS, CounterLayout
from laneprobe.engines.nvidia.device import MOST_JOBS, DeviceCounters, Job, rows_size
from laneprobe.engines.sink import EngineSession, ResultSink
from laneprobe.errors import DriverError, LaneprobeError
from laneprobe.measurements.mapped import mapped_words
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import KnownCounts, Results
from laneprobe.notes import NEVER_REPLAYED, NOT_IN_GRAPHS

_OLDEST, _NEXT, _ENTRIES = 0, 1, 2
_HEADER = 4
_SKIP = 0
"""In place of a dispatch: the entry did not fit before the end of the ring, and follows at its start."""
_CANCELLED = (1 << 64) - 1
"""In place of dispatch 0, whose sums nobody wants."""


class ResultLayout:
    """The blank mailbox entry of one kernel."""

    def __init__(self, layout: CounterLayout, first: int = 0) -> None:
        tags = len(layout.tags) // 8
        self.counters, self.size, self.sums = layout.counters, _entry_size(tags, layout.counters), _HEADER + tags
        header = struct.pack(f"{_HEADER}Q", _CANCELLED, tags, layout.counters, first)
        blank = (header + layout.tags).ljust(8 * self.size, b"\0")
        self.words = memoryview(blank).cast("Q")

    def entry(self, first: int, sums: bytes) -> bytes:
        """What `read_entry` takes, for sums that were posted elsewhere."""
        return self.words[1 : _HEADER - 1].tobytes() + struct.pack("Q", first) + self.words[_HEADER : self.sums] + sums


def read_entry(entry: bytes) -> tuple[Results, int]:
    """The results and the number of launches, from an entry without its first word."""
    tags, counters, first, *words, launches = memoryview(entry).cast("Q").tolist()
    layout = CounterLayout(counters, entry[8 * (_HEADER - 1) :][: 8 * tags])
    counts = layout.decode([max(word - 1, 0) for word in words[tags:]])
    known = KnownCounts(first, layout.sites) if first else None
    return Results(counts, known=known), max(launches - 1, 0)


class Mailbox:
    """A ring of entries. One that a graph adds to at every replay is simply left in it until the end."""

    def __init__(self, path: Path | None, words: int = 0) -> None:
        """Opens the file, or makes it. With no path, the mailbox is private to this process."""
        self.words = mapped_words(path, words)
        view = self.words.data.cast("B").cast("Q")
        self._ends, self._ring = view[:_ENTRIES], view[_ENTRIES:]

    def reserve(self, dispatch: int, layout: ResultLayout) -> int | None:
        """The byte offset at which the GPU is to write the sums, or None while the ring is too full."""
        ring, position = self._ring, self._ends[_NEXT]
        start = position % len(ring)
        skipped = len(ring) - start if start + layout.size > len(ring) else 0
        if position + skipped + layout.size - self._ends[_OLDEST] > len(ring):
            return None
        if skipped:
            ring[start], start = _SKIP, 0
        ring[start : start + layout.size] = layout.words
        ring[start] = dispatch or _CANCELLED
        self._ends[_NEXT] = position + skipped + layout.size
        return 8 * (_ENTRIES + start + layout.sums)

    def arrived(self, past_missing: bool = False, known: Container[bytes] = ()) -> tuple[list[tuple[int, bytes]], int]:
        """Each dispatch with the rest of its entry, oldest first, and the position at which they end.

        It stops at one that has not arrived. Asked to go past those, it gives them with no launch in them.
        An entry that is `known` to be whole needs no check.
        """
        ring, entries = self._ring, []
        position, last = self._ends
        while position < last:
            start = position % len(ring)
            if (dispatch := ring[start]) == _SKIP:
                position += len(ring) - start
                continue
            tags = ring[start + 1]
            end = start + _entry_size(tags, ring[start + 2])
            if dispatch != _CANCELLED:
                entry = ring[start + 1 : end].tobytes()
                if entry in known or all(memoryview(entry).cast("Q")[_HEADER - 1 + tags :]):
                    entries.append((dispatch, entry))
                elif past_missing:
                    entries.append((dispatch, entry[:-8] + bytes(8)))
                else:
                    break
            position += end - start
        return entries, position

    def free(self, position: int) -> None:
        """Frees the entries before a position. Record them first, so that a crash repeats them and loses none."""
        self._ends[_OLDEST] = position


def _entry_size(tags: int, counters: int) -> int:
    return _HEADER + tags + FIELDS * counters * bool(tags) + 1


_LAUNCH_WORDS, _GRAPH_WORDS = 1 << 19, 1 << 17
_LAUNCHES, _GRAPHS = "launches", "graphs"
_LAUNCHES_PER_READING = 64
_REMEMBERED_ENTRIES = 4096
_COLLECTED_SINGLY = 1024
_BACKLOG_COUNTERS = 4096
IN_GRAPHS = Metrics.COUNTS | Metrics.FAULTS
"""What the replays of a CUDA graph can measure."""

_Ran = tuple[int, ResultLayout, int]
"""A dispatch that is in its queue, with its layout and its rows."""


class _Pinned(NamedTuple):
    mailbox: Mailbox
    address: int


class CountCollector:
    """Collects counters asynchronously. Not thread-safe."""

    def __init__(self, session: EngineSession, wait_for_gpus: Callable[[], None]) -> None:
        self._recorder, self._analyzers = session.recorder, session.settings.analyzers
        self._metrics, self._wait_for_gpus = session.metrics, wait_for_gpus
        self._launches = self._open(_LAUNCHES, _LAUNCH_WORDS)
        self._graphs: list[_Pinned] = []
        self._replay_counter: tuple[int, _Pinned | None, int] = 0, None, 0
        """The latest capture that has one, with its mailbox and its dispatch."""
        self._unread = 0
        self._first_with: dict[bytes, int] = {}

    def run(
        self,
        dispatch: int,
        layout: ResultLayout,
        counters: DeviceCounters,
        stream: int,
        capture: int,
        launch: Callable[[int], None],
    ) -> None:
        """`launch` starts the kernel, given its counters. In a `capture`, every replay adds to the result."""
        if 2 * layout.size > _LAUNCH_WORDS:
            raise LaneprobeError("it has too many sites; narrow it with --instrumentation-scope")
        rows = counters.rows(cuda.queue_of(stream, capture), layout.counters)
        launch(rows)
        if capture:
            pinned, offset = self._reserve_for_graph(dispatch, layout)
            counters.collect(stream, [(rows, layout.counters, pinned.address + offset)], adds=True)
        else:
            self.collect(counters, stream, [(dispatch, layout, rows)])

    def add_to_graph(self, dispatch: int, first: int, counters: DeviceCounters, stream: int, capture: int) -> None:
        """Gives a launch that was captured without probes the counts of the dispatch `first` at every replay."""
        latest, pinned, counted_by = self._replay_counter
        if (
            latest != capture
            or not pinned
            or not pinned.mailbox.reserve(dispatch, ResultLayout(CounterLayout(counted_by), first))
        ):
            pinned, offset = self._reserve_for_graph(dispatch, ResultLayout(CounterLayout(), first))
            counters.collect(stream, [(0, 0, pinned.address + offset)], adds=True)
            self._replay_counter = capture, pinned, dispatch

    def collect(self, counters: DeviceCounters, stream: int, launches: Sequence[_Ran]) -> None:
        (mailbox, address), jobs = self._launches, list[Job]()
        for dispatch, layout, rows in launches:
            while (offset := mailbox.reserve(dispatch, layout)) is None:
                counters.collect(stream, jobs)
                jobs.clear()
                self._wait_for_gpus()
                self._record_rest()
            jobs.append((rows, layout.counters, address + offset))
        counters.collect(stream, jobs)
        self._unread += len(launches)
        if self._unread >= _LAUNCHES_PER_READING:
            self._record()

    def finish(self) -> None:
        """Records the remaining counts, once the GPUs have stopped."""
        self._record_rest()
        for pinned in self._graphs:
            _empty(pinned.mailbox, True, self._recorder, self._analyzers, self._metrics)

    def _reserve_for_graph(self, dispatch: int, layout: ResultLayout) -> tuple[_Pinned, int]:
        while not self._graphs or (offset := self._graphs[-1].mailbox.reserve(dispatch, layout)) is None:
            self._graphs.append(self._open(f"{len(self._graphs)}.{_GRAPHS}", _GRAPH_WORDS + layout.size))
        return self._graphs[-1], offset

    def _open(self, name: str, words: int) -> _Pinned:
        path = shared_path(self._recorder.path, name)
        with cuda.beside_captures():
            try:
                cuda.pin((mailbox := Mailbox(path, words)).words)
            except (OSError, DriverError):
                # A private mailbox serves as well, except that a crash loses the results that are in it.
                with suppress(OSError):
                    path.unlink()
                cuda.pin((mailbox := Mailbox(None, words)).words)
            return _Pinned(mailbox, cuda.device_address(mailbox.words))

    def _record_rest(self) -> None:
        """Empties the mailbox. With the GPUs idle, a launch that has not arrived never will."""
        self._record()
        _empty(self._launches.mailbox, False, self._recorder, self._analyzers, self._metrics)

    def _record(self) -> None:
        """Records what has arrived. Most launches repeat an earlier one's counts, and need not be decoded."""
        mailbox, repeats, self._unread = self._launches.mailbox, [], 0
        entries, end = mailbox.arrived(known=self._first_with)
        for dispatch, entry in entries:
            if first := self._first_with.get(entry):
                repeats.append((dispatch, first))
                continue
            if len(self._first_with) == _REMEMBERED_ENTRIES:
                self._first_with.clear()
            self._first_with[entry] = dispatch
            self._recorder.results(dispatch, self._analyzers, read_entry(entry)[0])
        self._recorder.same_results(repeats)
        mailbox.free(end)


class Backlog:
    """Launches on a GPU's default stream, each with rows of its own, so that one kernel can collect many of them.

    A kernel to collect each would double what such a launch costs the host. Not thread-safe.
    """

    def __init__(self, collector: CountCollector, counters: DeviceCounters) -> None:
        self._counts, self._counters = collector, counters
        self._first = self._next = counters.allocate(rows_size(_BACKLOG_COUNTERS))
        self._end = self._first + rows_size(_BACKLOG_COUNTERS)
        self.launches: list[_Ran] = []

    @staticmethod
    def pays_at(dispatch: int) -> bool:
        """A short program would gain nothing, and risk its last results in a crash."""
        return dispatch > _COLLECTED_SINGLY

    @staticmethod
    def takes(layout: ResultLayout) -> bool:
        return layout.counters <= _BACKLOG_COUNTERS

    def run(self, dispatch: int, layout: ResultLayout, start: Callable[[int], None]) -> None:
        size = rows_size(layout.counters)
        if self._next + size > self._end or len(self.launches) == MOST_JOBS:
            self.collect()
        rows, self._next = self._next, self._next + size
        # The rows must be cleared even if Ctrl-C comes just after the launch.
        self.launches.append((0, layout, rows))
        start(rows)
        self.launches[-1] = dispatch, layout, rows

    def collect(self) -> None:
        """Queues the launches' sums. Needs the GPU's context current."""
        launches, self.launches, self._next = self.launches, [], self._first
        self._counts.collect(self._counters, 0, launches)


def note_on_graphs(metrics: Metrics) -> str | None:
    return None if metrics in IN_GRAPHS else NOT_IN_GRAPHS


def shared_path(shard: Path, name: str) -> Path:
    """The path of a file that `collect_leftovers` is to find."""
    return SHARED_MEMORY / f"{_prefix(shard)}{name}"


def _prefix(shard: Path) -> str:
    return f"{shard.parent.name}-{shard.stem}."


def _empty(mailbox: Mailbox, of_graphs: bool, recorder: ResultSink, analyzers: Sequence[str], metrics: Metrics) -> None:
    entries, end = mailbox.arrived(past_missing=True)
    replays: dict[int, int] = {}
    for dispatch, entry in entries:
        (results, launches), (sites, counted_by) = read_entry(entry), struct.unpack_from("2Q", entry)
        replays[dispatch] = launches = (
            replays.get(counted_by, 0) if results.known and counted_by and not sites else launches
        )
        if launches:
            results.partial = note_on_graphs(metrics)
            recorder.results(dispatch, analyzers, results, launches, IN_GRAPHS)
        elif of_graphs:
            recorder.withdraw(dispatch, NEVER_REPLAYED)
    mailbox.free(end)


def collect_leftovers(recorder: ResultSink, analyzers: Sequence[str], metrics: Metrics) -> None:
    """In the parent, after the run: record the results that a process left in shared memory when it died."""
    for path in SHARED_MEMORY.glob(f"{_prefix(recorder.path)}*"):
        try:
            if path.stat().st_size and path.suffix == sample_collector.SUFFIX:
                sample_collector.record(mapped_words(path), recorder)
            elif path.stat().st_size:
                _empty(Mailbox(path), path.name.endswith(_GRAPHS), recorder, analyzers, metrics)
        finally:
            path.unlink()
