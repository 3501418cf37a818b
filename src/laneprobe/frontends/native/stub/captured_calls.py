"""What the calls for memory and for the whole device do while a capture is under way."""

import re
from collections.abc import Sequence

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part
from laneprobe.frontends.native.stub.graph import Allocate, Free
from laneprobe.frontends.native.stub.graph_nodes import CopyReader
from laneprobe.frontends.native.stub.memory import MemoryCalls
from laneprobe.frontends.native.stub.status import require
from laneprobe.frontends.native.stub.streams import Streams

_STREAM_OF_ALLOCATION = {
    "hipMallocAsync": 2, "cuMemAllocAsync": 2, "hipMallocFromPoolAsync": 3, "cuMemAllocFromPoolAsync": 3,
}  # fmt: skip
_FREES = "hipFreeAsync", "cuMemFreeAsync"
_WAITS_FOR_ALL = "hipDeviceSynchronize", "cuCtxSynchronize"
_UNSAFE = re.compile(r"Malloc|Alloc(?!Node)|Free(?!Node)|HostRegister|HostUnregister")


class CapturedCalls(Part):
    def __init__(self, process: Process, streams: Streams, memory: MemoryCalls, copies: CopyReader) -> None:
        super().__init__(process)
        self.captures, self._memory, self._copies = streams.captures, memory, copies

    def takes(self, name: str, words: Sequence[int]) -> bool:
        """Whether the call has become a node. It refuses one that a capture forbids."""
        if name in self._copies.calls:
            return self._takes_copy(name, words)
        if name in _STREAM_OF_ALLOCATION:
            if (stream := self.captures.use(words[_STREAM_OF_ALLOCATION[name]])) and words[1]:
                allocation = self._memory.reserve(words[1])
                self._give(words[0], "Q", allocation.start)
                stream.add(Allocate(allocation))
                return True
        elif name in _FREES:
            if (stream := self.captures.use(words[1])) and words[0]:
                require(self._memory.is_reserved(words[0]))
                stream.add(Free(words[0]))
                return True
        elif name in _WAITS_FOR_ALL:
            self.captures.forbid_any()
        elif _UNSAFE.search(name):
            self.captures.forbid_unsafe()
        return False

    def _takes_copy(self, name: str, words: Sequence[int]) -> bool:
        """A stream follows the arguments that the copy's method takes, but for the calls that write a value."""
        handle = words[0 if "WriteValue" in name else len(self._copies.calls[name].kinds)]
        if not name.endswith(("Async", "Value32", "Value64")):
            self.captures.forbid_on(handle if name.endswith("WithStream") else 0)
            return False
        if stream := self.captures.use(handle):
            stream.add(self._copies.read(name, *words))
        return bool(stream)
