"""All the detectors, on one run of a launch."""

from laneprobe.engines.detectors.arrays import ArrayDetector
from laneprobe.engines.detectors.barriers import DivergentBarriers
from laneprobe.engines.detectors.base import Detector, WatchedLaunch
from laneprobe.engines.detectors.races import RaceDetector
from laneprobe.engines.detectors.waits import MissingWaits
from laneprobe.engines.events import C, EventReader, EventStream
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import Fault
from laneprobe.measurements.races import Race
from laneprobe.measurements.synchronization import MissingWait
from laneprobe.toolchain.compiler import BuildError

DETECTORS: list[type[Detector]] = [
    ArrayDetector,
    RaceDetector,
    MissingWaits,
    DivergentBarriers,
]


def detected_kinds(is_cuda: bool = True) -> frozenset[int]:
    """The kinds of events for which a kernel must be loaded. Shuffles matter only to races in CUDA C++."""
    kinds = frozenset(kind for detector in DETECTORS for kind in detector.kinds)
    return kinds if is_cuda else kinds - {C.CROSS_LANE_EVENT}


class Detection:
    """Whoever runs the launch writes to `events`, and then calls `finish`. Another run needs another `Detection`."""

    def __init__(self, launch: WatchedLaunch) -> None:
        self.faults: list[Fault] = []
        self.checks: list[Check] = []
        self.has_guessed_wrong = False
        """Its faults are then incomplete, and the launch must run again with no `may_guess`."""
        self._detectors: list[Detector] = []
        for detector in DETECTORS:
            try:
                self._detectors += [detector(launch)] if detector.can_fire(launch) else []
            except BuildError as error:
                self.checks += [Check(name, obstacle=f"it needs {error.lack}") for name in detector.checks]
            else:
                self.checks += detector.statements(launch)
        readers = [EventReader(detector.read, detector.kinds, detector.wants_values) for detector in self._detectors]
        self.events = EventStream(launch.target.wave_size, readers) if readers else None

    def finish(self) -> None:
        """Fills `faults`. The races of an operation that lacks its wait follow from that, and are left out."""
        while self._detectors:
            self.faults += (detector := self._detectors.pop(0)).finish()
            self.checks += [Check(name, obstacle=detector.obstacle) for name in detector.checks if detector.obstacle]
            self.has_guessed_wrong |= detector.has_guessed_wrong
        waits = [fault for fault in self.faults if isinstance(fault, MissingWait) and fault.lack != "proxy fence"]
        unawaited = {fault.operation.location for fault in waits}
        self.faults = [
            fault for fault in self.faults if not isinstance(fault, Race) or unawaited.isdisjoint(fault.locations)
        ]
