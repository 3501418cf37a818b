"""Runs launches on NVIDIA cards, and records their results as they arrive."""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_void_p
from pathlib import Path

from laneprobe.engines.nvidia import driver
from laneprobe.engines.nvidia.device import DeviceCounters, collector_ptx
from laneprobe.engines.nvidia.mailbox import Mailbox
from laneprobe.engines.nvidia.timing import DeviceTimer
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.session import Grid, Plan, Session
from laneprobe.measurements.results import Results
from laneprobe.profiles.shards import SUFFIX, ShardWriter
from laneprobe.recording.recorder import KernelInfo, Recorder

_SHARED_MEMORY = Path("/dev/shm")
_PORTABLE_AND_MAPPED = 3


def _mailbox_path(shard: Path) -> Path:
    # The driver pins only memory, not the pages of a file on disk.
    return _SHARED_MEMORY / f"{shard.parent.name}-{shard.stem}"


def collect_leftovers(folder: Path, analyzers: Sequence[str]) -> None:
    """In the parent, after the run: record the results that a process left in its mailbox when it died."""
    for shard in folder.glob(f"*{SUFFIX}"):
        path = _mailbox_path(shard)
        if path.exists():
            try:
                writer = ShardWriter(shard)
                recorder = Recorder(writer)
                for dispatch, counts in Mailbox(path).arrived(past_missing=True):
                    recorder.results(dispatch, analyzers, Results(counts))
                writer.close()
            finally:
                path.unlink()


class Cards:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._start()
        os.register_at_fork(after_in_child=self._start)
        atexit.register(self._finish)

    def _start(self) -> None:
        # Held from a launch to its collection, so that no other thread's launch comes between them.
        self._lock = threading.RLock()
        self._mailbox: Mailbox | None = None
        self._counters: dict[int, DeviceCounters] = {}
        self._timers: dict[int, DeviceTimer] = {}

    def time(self, kernel: KernelInfo, grid: Grid, device: int, stream: int, launch: Callable[[], None]) -> None:
        with self._lock:
            driver.enter_context(device)
            if device not in self._timers:
                self._timers[device] = DeviceTimer()
            self._timers[device].time(self.session.begin(kernel, grid), stream, launch)
            self._record_times(self._timers[device])

    def prepare(self, device: int, assemble: Callable[[str], bytes]) -> None:
        """Set a card up for counting. `assemble` turns PTX into its machine code."""
        with self._lock:
            driver.enter_context(device)
            self._mailbox = self._mailbox or self._open_mailbox()
            if device not in self._counters:
                self._counters[device] = DeviceCounters(self._mailbox.words.ctypes.data, assemble(collector_ptx()))

    def count(
        self, kernel: KernelInfo, grid: Grid, plan: Plan, device: int, stream: int, launch: Callable[[int], None]
    ) -> None:
        """`launch` starts the probed kernel, given the address of its counters."""
        is_global = [site.operation.space == "global" for site in plan.sites.values()]
        with self._lock:
            driver.enter_context(device)
            mailbox, counters = self._mailbox, self._counters[device]
            assert mailbox is not None
            dispatch = self.session.begin(kernel, grid, plan)
            offset = mailbox.reserve(dispatch, is_global, kernel.target.line_size)
            if offset is None:
                self._finish()
                offset = mailbox.reserve(dispatch, is_global, kernel.target.line_size)
            if offset is None:
                raise LaneprobeError(f"kernel {kernel.name} has too many sites; narrow it with --instrumentation-scope")
            try:
                launch(counters.rows(stream, len(is_global)))
                counters.collect(stream, len(is_global), offset)
            except Exception as error:
                mailbox.cancel(offset, len(is_global))
                self.session.recorder.withdraw(dispatch, f"the launch failed: {error}")
                raise
            self._record_counts(past_missing=False)

    def _open_mailbox(self) -> Mailbox:
        # A private mailbox serves as well, except that a crash loses the results that are in it.
        with suppress(OSError, driver.DriverError):
            return _registered(Mailbox(_mailbox_path(self.session.recorder.path)))
        return _registered(Mailbox(None))

    def _record_counts(self, past_missing: bool) -> None:
        for dispatch, counts in self._mailbox.arrived(past_missing) if self._mailbox else ():
            self.session.recorder.results(dispatch, self.session.settings.analyzers, Results(counts))

    def _record_times(self, timer: DeviceTimer) -> None:
        for dispatch, start, end in timer.arrived():
            self.session.recorder.times(dispatch, start, end)

    def _finish(self) -> None:
        """Wait for the cards, and record all that they finished. One that has faulted gives what it had before."""
        with self._lock:
            users: list[DeviceCounters | DeviceTimer] = [*self._counters.values(), *self._timers.values()]
            for user in users:
                if driver.status_of("cuCtxPushCurrent_v2", user.context) == 0:
                    if driver.status_of("cuCtxSynchronize") == 0 and isinstance(user, DeviceTimer):
                        self._record_times(user)
                    driver.create("cuCtxPopCurrent_v2")
            self._record_counts(past_missing=True)


def _registered(mailbox: Mailbox) -> Mailbox:
    driver.call(
        "cuMemHostRegister_v2",
        c_void_p(mailbox.words.ctypes.data),
        c_void_p(mailbox.words.nbytes),
        _PORTABLE_AND_MAPPED,
    )
    return mailbox
