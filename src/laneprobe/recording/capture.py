"""The laneprobe command's end of the rings: it moves logged events to disk while the program runs.

One thread empties the rings, a pool encodes what it takes, and another thread stores that. When they fall behind, the
rings fill and the kernels wait, so no record is lost and memory stays bounded.
"""

import fcntl
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from laneprobe.analyzers.logs import Point, trace_table
from laneprobe.arrays import Array
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.events import Ring
from laneprobe.profiles import traces
from laneprobe.profiles.builder import Chunk
from laneprobe.recording.outlet import INDEX_SUFFIX, LOSS_MARK, READER_LOCK

_CHUNK_LANES = 1 << 20
_MOST_ENCODERS = 12
_IDLE_SECONDS = 0.001
_SCAN_SECONDS = 0.02


class _Source:
    """One outlet."""

    def __init__(self, index: Path) -> None:
        self._index = index.open()
        ring, lanes = json.loads(self._index.readline())
        self.ring = Ring(Path(ring), lanes)
        # The mappings keep the memory, and nothing is left behind however the run ends.
        Path(ring).unlink()
        index.unlink()
        self._points: dict[int, Point] = {}
        self._unfinished_line = ""
        self._taken: list[Array] = []
        self._room = _CHUNK_LANES // lanes

    def has_ended(self) -> bool:
        try:
            fcntl.flock(self._index, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def take(self) -> bool:
        """Whether there was anything to take."""
        records = self.ring.take(self._room)
        self._taken += [records] if len(records) else []
        self._room -= len(records)
        return bool(len(records))

    @property
    def is_full(self) -> bool:
        return not self._room

    def hand_over(self) -> tuple[list[Array], dict[int, Point]]:
        taken, self._taken, self._room = self._taken, [], _CHUNK_LANES // self.ring.lanes
        *lines, self._unfinished_line = (self._unfinished_line + self._index.read()).split("\n")
        for line in lines:
            self._points |= {int(number): point for number, point in json.loads(line).items()}
        return taken, self._points

    def close(self) -> None:
        self.ring.abandon()
        self._index.close()


def _encode(taken: list[Array], points: dict[int, Point]) -> Chunk:
    return traces.chunk_of(trace_table(taken[0] if len(taken) == 1 else np.concatenate(taken), points))


class Capture:
    def __init__(self, folder: Path, store: Callable[[Chunk], None]) -> None:
        """To be made before the program starts."""
        self._folder, self._store = folder, store
        self._lock = (folder / READER_LOCK).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._encoders = min(len(os.sched_getaffinity(0)), _MOST_ENCODERS)
        self._pool = ThreadPoolExecutor(self._encoders)
        self._writer = ThreadPoolExecutor(1)
        self._storing: deque[Future[None]] = deque()
        self._sources: list[_Source] = []
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._has_ended = False
        self._failure: Exception | None = None

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> LaneprobeError | None:
        """Once the program has ended. Gives the reason if the trace could not be kept whole."""
        self._has_ended = True
        self._thread.join()
        for index in self._folder.glob(f"*{INDEX_SUFFIX}"):
            _Source(index).close()
        if isinstance(self._failure, OSError):
            return LaneprobeError(f"cannot keep the trace: {self._failure.strerror}")
        if self._failure is not None and not isinstance(self._failure, LaneprobeError):
            raise self._failure
        if self._failure is None and (mark := self._folder / LOSS_MARK).is_symlink():
            return LaneprobeError(f"cannot keep the trace in {os.readlink(mark)}")
        return self._failure

    def _run(self) -> None:
        try:
            while not self._has_ended:
                self._scan()
                self._drain(time.monotonic() + _SCAN_SECONDS)
            self._scan()
            for source in list(self._sources):
                self._retire(source)
            self._wait(leaving=0)
        except Exception as error:
            self._failure = error
        finally:
            # From here on, every writer drops its records in place of waiting.
            self._lock.close()
            for source in self._sources:
                source.close()
            self._pool.shutdown(cancel_futures=True)
            self._writer.shutdown(cancel_futures=True)

    def _scan(self) -> None:
        self._sources += [_Source(index) for index in sorted(self._folder.glob(f"*{INDEX_SUFFIX}"))]
        for source in [source for source in self._sources if source.has_ended()]:
            self._retire(source)

    def _drain(self, until: float) -> None:
        while time.monotonic() < until:
            if not [source for source in self._sources if self._take(source)]:
                time.sleep(_IDLE_SECONDS if self._sources else _SCAN_SECONDS)

    def _take(self, source: _Source) -> bool:
        took = source.take()
        if source.is_full:
            self._submit(*source.hand_over())
        return took

    def _retire(self, source: _Source) -> None:
        # A process that outlives the command may go on logging, so this takes one lap at most.
        last = source.ring.position + source.ring.capacity
        while source.ring.position < last and self._take(source):
            pass
        taken, points = source.hand_over()
        self._submit([*taken, source.ring.take_rest()], points)
        self._sources.remove(source)
        source.close()

    def _submit(self, taken: list[Array], points: dict[int, Point]) -> None:
        if any(map(len, taken)):
            encoding = self._pool.submit(_encode, taken, points)
            self._storing.append(self._writer.submit(lambda: self._store(encoding.result())))
            self._wait(leaving=self._encoders + 2)

    def _wait(self, leaving: int) -> None:
        while self._storing and (len(self._storing) > leaving or self._storing[0].done()):
            self._storing.popleft().result()
