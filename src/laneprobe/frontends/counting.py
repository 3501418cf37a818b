"""Launches on a card that only count. Their results come through mailboxes, so nothing waits for them."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from laneprobe.engines.nvidia import driver
from laneprobe.engines.nvidia.device import DeviceCounters
from laneprobe.engines.nvidia.mailbox import Form, Mailbox, read_entry
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.session import Session
from laneprobe.measurements.results import Results
from laneprobe.profiles.names import MEMORY_ANALYSIS
from laneprobe.profiles.shards import SUFFIX, ShardWriter
from laneprobe.recording.recorder import Recorder

SHARED_MEMORY = Path("/dev/shm")
"""The driver pins only memory, not the pages of a file on disk."""
_LAUNCH_WORDS, _GRAPH_WORDS = 1 << 19, 1 << 17
_LAUNCHES, _GRAPHS = "launches", "graphs"
_LAUNCHES_PER_READING = 64
_REMEMBERED_ENTRIES = 4096
_NEVER_REPLAYED = "it was captured into a CUDA graph that was never replayed"
COUNTS_ALONE = f"it was captured into a CUDA graph, whose replays only {MEMORY_ANALYSIS} measures"


class _Pinned(NamedTuple):
    mailbox: Mailbox
    address: int


class Counting:
    """For one thread at a time."""

    def __init__(self, session: Session, wait_for_cards: Callable[[], None]) -> None:
        self._recorder, self._analyzers = session.recorder, session.settings.analyzers
        self._wait_for_cards = wait_for_cards
        self._launches = self._open(_LAUNCHES, _LAUNCH_WORDS)
        self._graphs: list[_Pinned] = []
        self._unread = 0
        self._first_with: dict[bytes, int] = {}

    def run(
        self,
        dispatch: int,
        form: Form,
        counters: DeviceCounters,
        stream: int,
        capture: int,
        launch: Callable[[int], None],
    ) -> None:
        """`launch` starts the probed kernel, given its counters. In a `capture`, every replay adds to the result."""
        mailbox, address = self._launches
        if capture or (offset := mailbox.reserve(dispatch, form)) is None:
            (mailbox, address), offset = (self._reserve_for_graph if capture else self._make_room)(dispatch, form)
        thread = threading.get_ident() if stream == driver.PER_THREAD_STREAM else 0
        try:
            rows = counters.rows((stream, capture, thread), form.sites)
            launch(rows)
        except BaseException:
            mailbox.cancel(offset, form)
            raise
        counters.collect(stream, rows, form.sites, address + offset, capture > 0)
        self._unread += 1
        if self._unread >= _LAUNCHES_PER_READING:
            self._record()

    def finish(self) -> None:
        """Once the cards have stopped."""
        self._record_rest()
        for pinned in self._graphs:
            _empty(pinned.mailbox, True, self._recorder, self._analyzers)

    def _make_room(self, dispatch: int, form: Form) -> tuple[_Pinned, int]:
        self._wait_for_cards()
        self._record_rest()
        if (offset := self._launches.mailbox.reserve(dispatch, form)) is None:
            raise LaneprobeError("it has too many sites; narrow it with --instrumentation-scope")
        return self._launches, offset

    def _reserve_for_graph(self, dispatch: int, form: Form) -> tuple[_Pinned, int]:
        while not self._graphs or (offset := self._graphs[-1].mailbox.reserve(dispatch, form)) is None:
            self._graphs.append(self._open(f"{len(self._graphs)}.{_GRAPHS}", _GRAPH_WORDS + form.size))
        return self._graphs[-1], offset

    def _open(self, name: str, words: int) -> _Pinned:
        path = SHARED_MEMORY / f"{_prefix(self._recorder.path)}{name}"
        with driver.beside_captures():
            try:
                driver.pin((mailbox := Mailbox(path, words)).words)
            except (OSError, driver.DriverError):
                # A private mailbox serves as well, except that a crash loses the results that are in it.
                with suppress(OSError):
                    path.unlink()
                driver.pin((mailbox := Mailbox(None, words)).words)
            return _Pinned(mailbox, driver.device_address(mailbox.words))

    def _record_rest(self) -> None:
        """With the cards idle, a launch that has not arrived never will."""
        self._record()
        _empty(self._launches.mailbox, False, self._recorder, self._analyzers)

    def _record(self) -> None:
        """Most launches cost what an earlier one did, and those need not be decoded."""
        mailbox, repeats, self._unread = self._launches.mailbox, [], 0
        entries, end = mailbox.arrived(known=self._first_with)
        for dispatch, entry in entries:
            if first := self._first_with.get(entry):
                repeats.append((dispatch, first))
                continue
            if len(self._first_with) == _REMEMBERED_ENTRIES:
                self._first_with.clear()
            self._first_with[entry] = dispatch
            self._recorder.results(dispatch, self._analyzers, Results(read_entry(entry)[0]))
        self._recorder.same_results(repeats)
        mailbox.free(end)


def _prefix(shard: Path) -> str:
    return f"{shard.parent.name}-{shard.stem}."


def _empty(mailbox: Mailbox, of_graphs: bool, recorder: Recorder, analyzers: Sequence[str]) -> None:
    note = COUNTS_ALONE if len(analyzers) > 1 else None
    entries, end = mailbox.arrived(past_missing=True)
    for dispatch, entry in entries:
        counts, launches = read_entry(entry)
        if launches:
            recorder.results(dispatch, [MEMORY_ANALYSIS], Results(counts, partial=note), launches)
        elif of_graphs:
            recorder.withdraw(dispatch, _NEVER_REPLAYED)
    mailbox.free(end)


def collect_leftovers(folder: Path, analyzers: Sequence[str]) -> None:
    """In the parent, after the run: record the results that each process left in its mailboxes when it died."""
    for shard in [*folder.glob(f"*{SUFFIX}"), *folder.glob("*.lost")]:
        writer = ShardWriter(shard)
        for path in SHARED_MEMORY.glob(f"{_prefix(shard)}*"):
            try:
                if path.stat().st_size:
                    _empty(Mailbox(path), path.name.endswith(_GRAPHS), Recorder(writer), analyzers)
            finally:
                path.unlink()
        writer.close()
