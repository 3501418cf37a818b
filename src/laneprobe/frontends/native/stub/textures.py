"""Texture objects. Each is a descriptor in device memory, which kernels read through its handle."""

from typing import NamedTuple

from laneprobe.frontends.native.process import Process, window
from laneprobe.frontends.native.stub.calls import Part, api
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.status import require

_ROOM = 256
"""The bytes of the longer of the vendors' descriptors, or more."""


class Given(NamedTuple):
    """The structures that a texture was made from."""

    resource: bytes
    sampler: bytes


class Textures(Part):
    handle_tag = 0
    """The bits by which a handle differs from the address of its descriptor."""

    def __init__(self, process: Process, heap: Heap) -> None:
        super().__init__(process)
        self._heap, self._textures, self._spare = heap, dict[int, Given](), list[int]()

    def _add(self, out: int, given: Given) -> memoryview:
        """Gives the program a new handle, and returns the room for its descriptor."""
        require(out)
        address = self._spare.pop() if self._spare else self._heap.allocate(_ROOM, "module").start
        self._textures[address | self.handle_tag] = given
        self._give(out, "Q", address | self.handle_tag)
        return window(address, _ROOM)

    def _find(self, handle: int) -> Given:
        require(handle in self._textures)
        return self._textures[handle]

    @api("cuTexObjectDestroy", "hipDestroyTextureObject")
    def destroy(self, handle: int) -> None:
        """Its descriptor stays as zeros, so that a kernel which still uses it is told why it fails."""
        if handle:
            require(self._textures.pop(handle, None))
            window(address := handle ^ self.handle_tag, _ROOM)[:] = bytes(_ROOM)
            self._spare.append(address)

    @api("cuTexObjectGetResourceDesc", "hipGetTextureObjectResourceDesc")
    def give_resource(self, out: int, handle: int) -> None:
        self._give(out, f"{len(resource := self._find(handle).resource)}s", resource)

    @api("cuTexObjectGetTextureDesc", "hipGetTextureObjectTextureDesc")
    def give_sampler(self, out: int, handle: int) -> None:
        self._give(out, f"{len(sampler := self._find(handle).sampler)}s", sampler)
