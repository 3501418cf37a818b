"""A detector whose C fills a struct with what it finds."""

import ctypes
from abc import abstractmethod
from collections.abc import Iterable

from laneprobe.engines.detectors.base import Detector, WatchedLaunch, load_library
from laneprobe.engines.events import EventBatch
from laneprobe.measurements.faults import Fault
from laneprobe.toolchain.c_structs import Struct


class CDetector(Detector):
    """In its C, `start` makes a state from `search`, `read_events` takes that, and `finish` frees it."""

    def __init__(self, launch: WatchedLaunch, source: str, search: Struct) -> None:
        super().__init__(launch)
        self.search, self._library = search, load_library(source, launch.target.wave_size, launch.cache)
        self._library.start.restype = ctypes.c_void_p
        self._state = ctypes.c_void_p(self._library.start(ctypes.byref(search)))

    @abstractmethod
    def faults(self) -> Iterable[Fault]:
        """Those in `search`."""

    def read(self, batch: EventBatch) -> None:
        self._library.read_events(self._state, ctypes.c_void_p(batch.pointer))

    def finish(self) -> Iterable[Fault]:
        self._library.finish(self._state)
        return self.faults()
