"""What belongs to a context: its limits, its streams, and the settings that mean nothing to an emulator."""

from laneprobe.frontends.cuda.driver.layouts import CONSTANTS
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Int, Part, api
from laneprobe.frontends.native.stub.status import Status, require
from laneprobe.frontends.native.stub.streams import Streams

_LIMIT = CONSTANTS["CU_LIMIT_"]
_LIMITS = {
    "STACK_SIZE": 1024, "PRINTF_FIFO_SIZE": 1 << 20, "MALLOC_HEAP_SIZE": 8 << 20, "MAX_L2_FETCH_GRANULARITY": 64,
    "DEV_RUNTIME_PENDING_LAUNCH_COUNT": 2048, "PERSISTING_L2_CACHE_SIZE": 0,
}  # fmt: skip
_LARGEST_STACK = 512 << 10
_ATTRIBUTE_BYTES = 64


class ContextCalls(Part):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.reset()

    def reset(self) -> None:
        self._limits, self._cache_preference = {_LIMIT[name]: value for name, value in _LIMITS.items()}, 0

    @property
    def stack(self) -> int:
        return self._limits[_LIMIT["STACK_SIZE"]]

    @api(
        "cuCtxSynchronize",
        "cuCtxSetSharedMemConfig",
        "cuCtxResetPersistingL2Cache",
        "cuProfilerStart",
        "cuProfilerStop",
    )
    def nothing(self) -> None: ...

    @api("cuCtxGetDevice")
    def device(self, out: int) -> None:
        self._give(out, "i", 0)

    @api("cuCtxGetSharedMemConfig")
    def bank_size(self, out: int) -> None:
        self._give(out, "i", 1)

    @api("cuCtxGetCacheConfig")
    def cache_preference(self, out: int) -> None:
        self._give(out, "i", self._cache_preference)

    @api("cuCtxSetCacheConfig")
    def prefer_cache(self, preference: Int) -> None:
        self._cache_preference = preference

    @api("cuCtxEnablePeerAccess", "cuCtxDisablePeerAccess")
    def use_peer(self) -> int:
        return Status.InvalidDevice

    @api("cuCtxGetLimit")
    def limit(self, out: int, limit: Int) -> None:
        require(limit in self._limits, Status.UnsupportedLimit)
        self._give(out, "Q", self._limits[limit])

    @api("cuCtxSetLimit")
    def set_limit(self, limit: Int, value: int) -> None:
        require(limit in self._limits, Status.UnsupportedLimit)
        require(limit != _LIMIT["STACK_SIZE"] or value <= _LARGEST_STACK)
        self._limits[limit] = value


class CudaStreams(Streams):
    least_priority, greatest_priority, if_unknown = 0, -5, Status.InvalidHandle
    isolates_captures = True

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._attributes: dict[tuple[int, int], bytes] = {}

    @api("cuStreamSetAttribute")
    def set_attribute(self, stream: int, attribute: Int, value: int) -> None:
        self.check(stream)
        (self._attributes[stream, attribute],) = self._take(value, f"{_ATTRIBUTE_BYTES}s")

    @api("cuStreamGetAttribute")
    def attribute(self, stream: int, attribute: Int, out: int) -> None:
        self.check(stream)
        self._give(out, f"{_ATTRIBUTE_BYTES}s", self._attributes.get((stream, attribute), b""))
