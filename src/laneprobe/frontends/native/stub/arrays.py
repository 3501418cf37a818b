"""Arrays, the memory made for textures. Here one is plain rows on the heap, and its handle is their address."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part, api
from laneprobe.frontends.native.stub.copies import Box
from laneprobe.frontends.native.stub.heap import Heap, HeapAllocation
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.isa.texture import Number, Texels


def left_out(what: str) -> Refusal:
    return Refusal(Status.NotSupported, f"the emulator does not have {what}")


class TextureArray(NamedTuple):
    allocation: HeapAllocation
    texels: Texels
    description: dict[str, Any]
    """The vendor's fields that it was made from."""


class Arrays(Part):
    def __init__(self, process: Process, heap: Heap) -> None:
        super().__init__(process)
        self._heap, self._arrays = heap, dict[int, TextureArray]()

    def find(self, handle: int) -> TextureArray:
        require(handle in self._arrays and not self._arrays[handle].allocation.is_freed, Status.InvalidHandle)
        return self._arrays[handle]

    def part(self, handle: int, corner: Sequence[int], extent: Sequence[int]) -> Box:
        """A box that must lie within the array. The first axis counts bytes."""
        texels = self.find(handle).texels
        room = texels.pitch, *texels.size[1:]
        require(all(start + length <= most for start, length, most in zip(corner, extent, room, strict=True)))
        return Box(texels.address, *room[:2]).moved(*corner)

    def _allocate(self, out: int, extent: Sequence[int], form: tuple[int, int, Number], given: dict[str, Any]) -> None:
        """An axis that the array lacks has the extent 0."""
        require(out and extent[0])
        pitch, size = extent[0] * form[0] * form[1], (extent[0], extent[1] or 1, extent[2] or 1)
        allocation = self._heap.allocate(pitch * size[1] * size[2], "device")
        self._arrays[allocation.start] = TextureArray(allocation, Texels(allocation.start, pitch, size, *form), given)
        self._give(out, "Q", allocation.start)

    @api("cuArrayDestroy", "hipFreeArray", "hipArrayDestroy")
    def destroy(self, handle: int) -> None:
        self._heap.release(self.find(handle).allocation)
        del self._arrays[handle]
