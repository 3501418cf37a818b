"""Launches on a GPU under Sanitize. Their rows come through pinned memory, so a busy program waits for none."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from laneprobe.engines.gpu.launches import LaunchQueue
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable, Launched, add_faults
from laneprobe.engines.nvidia.checked_launches import Entries, Entry
from laneprobe.engines.nvidia.count_collector import note_on_graphs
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


class Check(NamedTuple):
    """A launch that is about to be made."""

    fault_table: FaultTable
    launched: Launched
    replayed: Results | None = None


@dataclass
class _Queued:
    dispatch: int
    check: Check
    entry: Entry
    recorded: int = 0
    """For a graph: the replays that the profile knows of."""

    def results(self, selection: Selection, note: str | None = None) -> Results:
        (fault_table, launched, replayed), rows, results = self.check, self.entry.rows(), Results(partial=note)
        results.checks = fault_table.checks
        add_faults(results, fault_table.faults(rows, launched) if rows else (), launched, selection)
        add_replayed(results, replayed)
        return results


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

    def add_to(self, dispatch: int, results: Results) -> None:
        """Adds an ended launch's faults to the other analyzers' results."""
        queued = self._with_others.pop(dispatch)
        own = queued.results(self._selection, results.partial)
        results.partial, results.faults, results.checks = own.partial, own.faults, own.checks
        self._entries.give_back(queued.entry)

    def keep_up(self) -> None:
        """Records what has arrived, after a launch that only Sanitize measures."""
        self._launches += 1
        if self._launches <= _AWAITED or self._session.settings.stop_at_fault:
            self._alone.wait()
        elif self._launches % _LAUNCHES_PER_READING:
            return
        self.record()

    def record(self) -> None:
        """Records what has arrived."""
        clean, faulty = [], []
        for dispatch, results in self._alone.arrived():
            is_clean = not (results.faults or results.partial)
            if is_clean and (first := self._first_clean.setdefault(tuple(results.checks), dispatch)) != dispatch:
                clean.append((dispatch, first))
                continue
            self._recorder.results(dispatch, self._analyzers, results, only=Metrics.FAULTS)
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

    def _read(self, queued: _Queued) -> tuple[int, Results]:
        results = queued.results(self._selection)
        self._entries.give_back(queued.entry)
        return queued.dispatch, results

    def _record_graphs(self) -> Sequence[Results]:
        self._graphs_read, recorded = time.monotonic(), []
        for queued in self._graphs:
            if (launches := queued.entry.launches) > queued.recorded:
                recorded.append(queued.results(self._selection, note_on_graphs(self._session.metrics)))
                self._recorder.results(queued.dispatch, self._analyzers, recorded[-1], launches, Metrics.FAULTS)
                queued.recorded = launches
        return recorded
