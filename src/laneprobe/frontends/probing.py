"""Runs launches on NVIDIA cards, and records their results as they arrive."""

import atexit
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from laneprobe.engines.nvidia import driver
from laneprobe.engines.nvidia.awaited import AwaitedLaunches
from laneprobe.engines.nvidia.counters import tags_of
from laneprobe.engines.nvidia.device import DeviceCounters, helpers_ptx
from laneprobe.engines.nvidia.header import Field
from laneprobe.engines.nvidia.mailbox import Mailbox
from laneprobe.engines.nvidia.prices import WARP
from laneprobe.engines.nvidia.timing import DeviceTimer
from laneprobe.engines.nvidia.workspace import Workspace
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.session import Grid, Plan, Session
from laneprobe.measurements.kinds import Wanted
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.results import Results
from laneprobe.profiles.shards import SUFFIX, ShardWriter
from laneprobe.recording.recorder import KernelInfo, Recorder

# The driver pins only memory, not the pages of a file on disk.
_SHARED_MEMORY = Path("/dev/shm")
_RING_RECORDS = 1 << 17


def _mailbox_path(shard: Path) -> Path:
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


class Submission(NamedTuple):
    """A launch that the program asks for."""

    kernel: KernelInfo
    grid: Grid
    device: int
    stream: int
    bare: Callable[[], None]


@dataclass
class _Card:
    context: object
    timer: DeviceTimer | None = None
    counters: DeviceCounters | None = None
    awaited: AwaitedLaunches | None = None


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
        self._cards: dict[int, _Card] = {}

    def _card(self, device: int) -> _Card:
        driver.enter_context(device)
        if device not in self._cards:
            self._cards[device] = _Card(driver.create("cuCtxGetCurrent"))
        return self._cards[device]

    def time(self, asked: Submission) -> None:
        with self._lock:
            card = self._card(asked.device)
            card.timer = card.timer or DeviceTimer()
            card.timer.time(self.session.begin(asked.kernel, asked.grid), asked.stream, asked.bare)
            self._record(card)

    def prepare(self, device: int, assemble: Callable[[str], bytes]) -> None:
        """Set a card up for probes. `assemble` turns PTX into its machine code."""
        with self._lock:
            card = self._card(device)
            if card.counters or card.awaited:
                return
            module = driver.create("cuModuleLoadData", assemble(helpers_ptx()))
            if self.session.wanted == Wanted.COUNTS:
                self._mailbox = self._mailbox or self._open_mailbox()
                card.counters = DeviceCounters(module, driver.device_address(self._mailbox.words))
            else:
                card.awaited = AwaitedLaunches(module)

    def measure(
        self, asked: Submission, plan: Plan, tensors: Callable[[], Iterable[Tensor]], launch: Callable[[int], None]
    ) -> None:
        """`launch` starts the probed kernel, given the address of its counters."""
        tags = tags_of(plan.sites)
        with self._lock:
            card = self._card(asked.device)
            if card.counters:
                self._count(card.counters, asked, plan, tags, launch)
            elif card.awaited:
                session, sector_size = self.session, asked.kernel.target.line_size
                space = Workspace(
                    session.wanted, tags, sector_size, list(plan.blocks), tensors(), session.settings.page_size
                )
                self._await(card.awaited, asked, plan, space, launch)
            self._record(card)

    def _count(
        self,
        counters: DeviceCounters,
        asked: Submission,
        plan: Plan,
        tags: Sequence[int],
        launch: Callable[[int], None],
    ) -> None:
        mailbox, kernel = self._mailbox, asked.kernel
        assert mailbox is not None
        dispatch = self.session.begin(kernel, asked.grid, plan)
        offset = mailbox.reserve(dispatch, tags, kernel.target.line_size)
        if offset is None:
            self._finish()
            offset = mailbox.reserve(dispatch, tags, kernel.target.line_size)
        if offset is None:
            raise LaneprobeError(f"kernel {kernel.name} has too many sites; narrow it with --instrumentation-scope")
        try:
            launch(counters.rows(asked.stream, len(tags)))
            counters.collect(asked.stream, len(tags), offset)
        except Exception as error:
            mailbox.cancel(offset, len(tags))
            self.session.recorder.withdraw(dispatch, f"the launch failed: {error}")
            raise

    def _await(
        self, awaited: AwaitedLaunches, asked: Submission, plan: Plan, space: Workspace, launch: Callable[[int], None]
    ) -> None:
        session, log = self.session, {}
        try:
            if session.wanted & Wanted.LOGS:
                outlet = session.outlet(asked.device, _SHARED_MEMORY, WARP, _RING_RECORDS)
                site, block = outlet.first_points(asked.kernel, plan.sites, plan.blocks)
                log = {**awaited.ring_fields(outlet.ring), Field.FIRST_SITE: site, Field.FIRST_BLOCK: block}
            memory = awaited.allocate(space, asked.stream)
        except LaneprobeError as error:
            session.skip(asked.kernel, asked.grid, f"it ran bare, because {error}")
            asked.bare()
            return
        dispatch = session.begin(asked.kernel, asked.grid, plan)
        try:
            awaited.run(dispatch, space, memory, log, asked.stream, launch)
        except Exception as error:
            session.recorder.withdraw(dispatch, f"the launch failed: {error}")
            raise

    def _open_mailbox(self) -> Mailbox:
        with suppress(OSError, driver.DriverError):
            driver.pin((mailbox := Mailbox(_mailbox_path(self.session.recorder.path))).words)
            return mailbox
        # A private mailbox serves as well, except that a crash loses the results that are in it.
        driver.pin((mailbox := Mailbox(None)).words)
        return mailbox

    def _record(self, card: _Card, past_missing: bool = False) -> None:
        recorder, analyzers = self.session.recorder, self.session.settings.analyzers
        for dispatch, start, end in card.timer.arrived() if card.timer else ():
            recorder.times(dispatch, start, end)
        for dispatch, results in card.awaited.arrived() if card.awaited else ():
            recorder.results(dispatch, analyzers, results)
        for dispatch, counts in self._mailbox.arrived(past_missing) if self._mailbox else ():
            recorder.results(dispatch, analyzers, Results(counts))

    def _finish(self) -> None:
        """Wait for the cards, and record all that they finished. One that has faulted gives what it had before."""
        with self._lock:
            for card in self._cards.values():
                if driver.status_of("cuCtxPushCurrent_v2", card.context) == 0:
                    if driver.status_of("cuCtxSynchronize") == 0:
                        self._record(card)
                    driver.create("cuCtxPopCurrent_v2")
            if self._mailbox:
                self._record(_Card(None), past_missing=True)
