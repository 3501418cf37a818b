"""Launches on a GPU under Sanitize. Their rows come through pinned memory, so a busy program waits for none."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from laneprobe.engines.base import GRAPH_TICKETS, FindArguments
from laneprobe.engines.gpu.launches import LaunchQueue
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable, Launched, add_faults
from laneprobe.engines.nvidia.checked_launches import Entries, Entry
from laneprobe.engines.nvidia.count_collector import note_on_graphs
from laneprobe.engines.nvidia.fault_log import FaultLog, PostedRows
from laneprobe.engines.replay.first_launches import add_replayed
from laneprobe.engines.sink import EngineSession
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.measurements.selection import Selection
from laneprobe.notes import NEVER_REPLAYED

_AWAITED = 256
"""The first launches are recorded before the program goes on, since it may crash on what they did."""
_LAUNCHES_PER_READING = 64
_GRAPH_READING_SECONDS = 0.5
_REMEMBERED = 1 << 14
"""At least so many of the latest screened launches can be given their faults."""
_UNTRACED = "a NaN, an infinity or a stray access was not traced, as it did not occur again in a second run"
_LOST = "faults of this and earlier launches came faster than they could be read, and some were lost"


class Check(NamedTuple):
    """A launch that is about to be made."""

    fault_table: FaultTable
    launched: Launched
    replayed: Results | None = None
    when_clean: Callable[[int, bool], None] | None = None
    """If the launch has no fault of any kind, this is told its dispatch and whether it stored an infinity."""

    def results(self, rows: Sequence[Sequence[int]] | None, selection: Selection, note: str | None) -> Results:
        table, launched = self.fault_table, self.launched
        notes = note, _UNTRACED if rows and table.has_untraced(rows) else None
        results = Results(partial="; ".join(filter(None, notes)) or None, checks=table.checks)
        add_faults(results, table.faults(rows, launched) if rows else (), launched, selection)
        add_replayed(results, self.replayed)
        return results


@dataclass
class _Queued:
    dispatch: int
    check: Check
    entry: Entry
    recorded: int = 0
    """For a graph: the replays that the profile knows of."""
    posted: PostedRows | None = None
    """For a graph's screened launch, whose entry only counts the replays."""

    def results(self, selection: Selection, note: str | None = None) -> Results:
        if posted := self.posted:
            note = "; ".join(filter(None, (note, _LOST * posted.has_lost)))
            return self.check.results(posted.table(len(self.check.fault_table.rows)), selection, note)
        return self.check.results(self.entry.rows(), selection, note)


class FaultCollector:
    """Collects fault tables asynchronously. Not thread-safe. Recording may raise `StoppedAtFault`."""

    def __init__(self, session: EngineSession) -> None:
        self._session, self._recorder, self._entries = session, session.recorder, Entries()
        self._selection, self._analyzers = session.settings.selection, session.settings.analyzers
        self._alone = LaunchQueue[_Queued, tuple[int, Results]](lambda queued: queued.entry.launches, self._read)
        self._with_others: dict[int, _Queued] = {}
        self._graphs: list[_Queued] = []
        self._launches = 0
        self._first_clean: dict[tuple[object, ...], int] = {}
        """The first launch with nothing to report, by the checks that it had."""
        self._graphs_read = 0.0
        self.logs: list[FaultLog] = []
        self._screened: dict[int, tuple[Check, int, FindArguments]] = {}
        self._screened_before = self._screened.copy()
        """By ticket: a check with another launch's arguments, the dispatch, and what gives its own."""
        self._posted: dict[int, PostedRows] = {}
        self._unrecorded: set[int] = set()
        """The tickets that have new rows."""

    @property
    def awaits(self) -> bool:
        """Whether the next launch is to be recorded before the program goes on."""
        return self._launches < _AWAITED or self._session.settings.stop_at_fault

    def expect_screened(self, check: Check, ticket: int, dispatch: int, find_arguments: FindArguments) -> None:
        """Notes a screened launch, whose results stay those of a clean one unless it posts faults. Thread-safe."""
        self._screened[ticket] = check, dispatch, find_arguments

    def expect(self, dispatch: int, check: Check, is_captured: bool, is_alone: bool) -> Entry:
        """The place for a launch's rows. Unless it `is_alone`, they are recorded with the other analyzers' results."""
        queued = _Queued(dispatch, check, self._entries.take(len(check.fault_table.rows)))
        if is_captured:
            self._graphs.append(queued)
        elif is_alone:
            self._alone.add(queued)
        else:
            self._with_others[dispatch] = queued
        return queued.entry

    def expect_in_graph(self, dispatch: int, check: Check) -> tuple[Entry, int]:
        """The entry and the ticket of a screened launch that a graph captures."""
        ticket = GRAPH_TICKETS + len(self._graphs)
        self._posted[ticket] = posted = PostedRows()
        self._graphs.append(queued := _Queued(dispatch, check, self._entries.take(0), posted=posted))
        return queued.entry, ticket

    def add_to(self, dispatch: int, results: Results) -> None:
        """Adds an ended launch's faults to the other analyzers' results."""
        queued = self._with_others.pop(dispatch)
        # A launch's NaNs are traced through those of the screened launches before it.
        self.record()
        _, own = self._read(queued, results.partial)
        results.partial, results.faults, results.checks = own.partial, own.faults, own.checks

    def keep_up(self) -> None:
        """Records what has arrived, after a launch that only Sanitize measures."""
        awaits, self._launches = self.awaits, self._launches + 1
        if awaits:
            self._alone.wait()
        elif self._launches % _LAUNCHES_PER_READING:
            return
        self.record()

    def record(self) -> None:
        """Records what has arrived."""
        clean, faulty = [], []
        # A launch's NaNs are traced through those before it, so the order must hold between the two kinds.
        posted = self._read_logs()
        if arrived := dict(self._alone.arrived()):
            posted |= self._read_logs(before=max(arrived))
        for dispatch, results in sorted((arrived | posted).items()):
            is_clean = dispatch in arrived and not (results.faults or results.partial)
            if is_clean and (first := self._first_clean.setdefault(tuple(results.checks), dispatch)) != dispatch:
                clean.append((dispatch, first))
                continue
            self._recorder.results(
                dispatch, self._analyzers, results, only=None if dispatch in posted else Metrics.FAULTS
            )
            faulty.append(results)
        self._recorder.same_results(clean)
        if time.monotonic() > self._graphs_read + _GRAPH_READING_SECONDS:
            faulty += self._record_graphs()
        for results in faulty:
            self._session.stop_if_faulty(results)

    def finish(self) -> None:
        """Records the remaining faults, once the GPUs have stopped."""
        self._graphs_read = 0.0
        for queued in self._graphs:
            if not queued.entry.launches:
                self._recorder.withdraw(queued.dispatch, NEVER_REPLAYED)
        self.record()
        if self._unrecorded and self._screened:
            # Their launches have been forgotten, so the latest takes the note.
            check, dispatch, _ = next(reversed(self._screened.values()))
            results = check.results(None, self._selection, _LOST)
            self._recorder.results(dispatch, self._analyzers, results)

    def _read(self, queued: _Queued, note: str | None = None) -> tuple[int, Results]:
        results = queued.results(self._selection, note)
        if (when_clean := queued.check.when_clean) and not results.partial:
            rows = queued.entry.rows()
            if not rows or queued.check.fault_table.is_clean(rows):
                when_clean(queued.dispatch, bool(rows))
        self._entries.give_back(queued.entry)
        return queued.dispatch, results

    def _take_posted(self) -> None:
        for log in self.logs:
            self._unrecorded.update(ticket for ticket in log.read_into(self._posted) if not ticket & GRAPH_TICKETS)

    def _read_logs(self, before: float = math.inf) -> dict[int, Results]:
        """The results of the screened launches that have posted more. One that is not yet expected has to wait."""
        self._take_posted()
        found = {}
        for ticket in list(self._unrecorded):
            expected = self._screened.get(ticket) or self._screened_before.get(ticket)
            if expected and expected[1] < before:
                check, dispatch, find_arguments = expected
                check = check._replace(launched=check.launched._replace(arguments=find_arguments()))
                posted = self._posted[ticket]
                rows = posted.table(len(check.fault_table.rows))
                found[dispatch] = check.results(rows, self._selection, _LOST if posted.has_lost else None)
                self._unrecorded.remove(ticket)
        if len(self._screened) > _REMEMBERED:
            for ticket in (self._posted.keys() & self._screened_before.keys()) - self._unrecorded:
                del self._posted[ticket]
            self._screened_before, self._screened = self._screened, {}
        return found

    def _record_graphs(self) -> Sequence[Results]:
        self._graphs_read, recorded = time.monotonic(), []
        for queued in self._graphs:
            if (launches := queued.entry.launches) > queued.recorded:
                self._take_posted()
                recorded.append(queued.results(self._selection, note_on_graphs(self._session.metrics)))
                self._recorder.results(queued.dispatch, self._analyzers, recorded[-1], launches, Metrics.FAULTS)
                queued.recorded = launches
        return recorded
