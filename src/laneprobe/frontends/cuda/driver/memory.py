"""The CUDA driver's own ways to copy memory, to ask about it, and to describe it to TMA."""

from collections.abc import Callable, Sequence

from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.arrays import Arrays
from laneprobe.frontends.native.stub.calls import Int, Part, Unsigned, api
from laneprobe.frontends.native.stub.copies import Box, Copies, Mover
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.memory import MemoryCalls
from laneprobe.frontends.native.stub.reach import ReachableMemory
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.isa.nvidia.tensor_map import TensorMapError, encode_im2col, encode_tiled

_TYPE, _POINTER = CONSTANTS["CU_MEMORYTYPE_"], CONSTANTS["CU_POINTER_ATTRIBUTE_"]
_POOL_ATTRIBUTES = {1: ("i", 1), 2: ("i", 1), 3: ("i", 1), 4: ("Q", 0)}
"""The format and the default of the three policies of reuse, and of the release threshold."""
_MOST_DIMENSIONS = 5


class CudaMemory(MemoryCalls):
    pitch = 512

    def __init__(self, process: Process, heap: Heap, reach: ReachableMemory, poisons: bool) -> None:
        super().__init__(process, heap, reach, poisons)
        self._pool = dict(_POOL_ATTRIBUTES)

    def _pool_attribute(self, attribute: int) -> tuple[str, int]:
        if attribute not in self._pool:
            raise Refusal(Status.NotSupported, "the emulator's memory pools keep no count of their use")
        return self._pool[attribute]

    @api("cuMemPoolGetAttribute")
    def pool_attribute(self, pool: int, attribute: Int, out: int) -> None:
        self._give(out, *self._pool_attribute(attribute))

    @api("cuMemPoolSetAttribute")
    def set_pool_attribute(self, pool: int, attribute: Int, value: int) -> None:
        form, _ = self._pool_attribute(attribute)
        self._pool[attribute] = form, self._take(value, form)[0]


class CudaCopies(Copies):
    if_pitch_is_short, array_type = Status.InvalidValue, _TYPE["ARRAY"]

    @api("cuMemcpyPeer", "cuMemcpyPeerAsync")
    def copy_to_peer(self, to: int, context: int, source: int, peer: int, size: int) -> None:
        self.copy(to, source, size)

    @api("cuMemcpy2D", "cuMemcpy2DAsync", "cuMemcpy2DUnaligned")
    def copy_rows(self, parameters: int) -> None:
        self._copy_described(parameters, STRUCTURES["CUDA_MEMCPY2D"])

    @api("cuMemcpy3D", "cuMemcpy3DAsync", "cuMemcpy3DPeer", "cuMemcpy3DPeerAsync")
    def copy_volume(self, parameters: int) -> None:
        self._copy_described(parameters, STRUCTURES["CUDA_MEMCPY3D"])


class ArrayCopies(CudaCopies):
    """The copies on the emulator, whose arrays are plain memory."""

    def __init__(self, process: Process, mover: Mover, arrays: Arrays) -> None:
        super().__init__(process, mover)
        self._arrays = arrays

    def _in_array(self, handle: int, corner: Sequence[int], extent: Sequence[int]) -> Box:
        return self._arrays.part(handle, corner, extent)

    def _in_row(self, handle: int, offset: int, size: int) -> Box:
        return self._in_array(handle, (offset, 0, 0), (size, 1, 1))

    @api("cuMemcpyHtoA", "cuMemcpyHtoAAsync", "cuMemcpyDtoA")
    def copy_to_array(self, array: int, offset: int, source: int, size: int) -> None:
        self._copy(self._in_row(array, offset, size), Box(source), size)

    @api("cuMemcpyAtoH", "cuMemcpyAtoHAsync", "cuMemcpyAtoD")
    def copy_from_array(self, to: int, array: int, offset: int, size: int) -> None:
        self._copy(Box(to), self._in_row(array, offset, size), size)

    @api("cuMemcpyAtoA")
    def copy_between_arrays(self, to: int, to_offset: int, source: int, offset: int, size: int) -> None:
        self._copy(self._in_row(to, to_offset, size), self._in_row(source, offset, size), size)


class Pointers(Part):
    """These need no context."""

    def __init__(self, process: Process, heap: Heap) -> None:
        super().__init__(process)
        self._heap, self.context = heap, 0

    def _describe(self, out: int, attribute: int, pointer: int) -> None:
        """Memory that the driver does not know has zeros, and lies on device -2."""
        found = self._heap.find_live(pointer)
        kind, start, size, number = (found.kind, found.start, found.size, found.number) if found else ("", 0, 0, 0)
        is_host = kind in ("host", "registered")
        answers = {
            "CONTEXT": ("Q", self.context if found else 0),
            "MEMORY_TYPE": ("I", _TYPE["HOST" if is_host else "DEVICE"] if found else 0),
            "DEVICE_POINTER": ("Q", pointer if found else 0),
            "HOST_POINTER": ("Q", pointer if is_host or kind == "managed" or not found else 0),
            "SYNC_MEMOPS": ("I", 0),
            "BUFFER_ID": ("Q", number),
            "IS_MANAGED": ("I", kind == "managed"),
            "DEVICE_ORDINAL": ("i", 0 if found else -2),
            "RANGE_START_ADDR": ("Q", start),
            "RANGE_SIZE": ("Q", size),
            "MAPPED": ("I", bool(found)),
        }
        if not (answer := {_POINTER[name]: answer for name, answer in answers.items()}.get(attribute)):
            raise Refusal(Status.NotSupported, f"the emulator has no attribute {attribute} for cuPointerGetAttribute")
        self._give(out, *answer)

    @api("cuPointerGetAttribute")
    def attribute(self, out: int, attribute: Int, pointer: int) -> None:
        require(self._heap.find_live(pointer))
        self._describe(out, attribute, pointer)

    @api("cuPointerGetAttributes")
    def attributes(self, count: Unsigned, attributes: int, outs: int, pointer: int) -> None:
        for attribute, out in zip(self._take(attributes, f"{count}i"), self._take(outs, f"{count}Q"), strict=True):
            self._describe(out, attribute, pointer)

    @api("cuTensorMapEncodeTiled")
    def encode_tensor_map(
        self, out: int, data_type: Int, rank: Unsigned, address: int, sizes: int, strides: int, box: int, steps: int,
        interleave: Int, swizzle: Int, promotion: Int, fill: Int,
    ) -> None:  # fmt: skip
        shape, tile = (
            self._tensor_shape(rank, sizes, strides),
            (self._take(box, f"{rank}I"), self._take(steps, f"{rank}I")),
        )
        self._give_map(out, encode_tiled, data_type, address, *shape, *tile, interleave, swizzle, promotion, fill)

    @api("cuTensorMapEncodeIm2col")
    def encode_image_map(
        self, out: int, data_type: Int, rank: Unsigned, address: int, sizes: int, strides: int, lower: int, upper: int,
        channels: Unsigned, pixels: Unsigned, steps: int, interleave: Int, swizzle: Int, promotion: Int, fill: Int,
    ) -> None:  # fmt: skip
        require(rank >= 3)
        shape = self._tensor_shape(rank, sizes, strides)
        box = self._take(lower, f"{rank - 2}i"), self._take(upper, f"{rank - 2}i"), channels, pixels
        modes = self._take(steps, f"{rank}I"), interleave, swizzle, promotion, fill
        self._give_map(out, encode_im2col, data_type, address, *shape, *box, *modes)

    @api("cuTensorMapReplaceAddress")
    def replace_tensor_address(self, tensor_map: int, address: int) -> None:
        """A map starts with its address."""
        require(not tensor_map % 64 and not address % 16)
        self._give(tensor_map, "Q", address)

    def _tensor_shape(self, rank: int, sizes: int, strides: int) -> tuple[Sequence[int], Sequence[int]]:
        require(0 < rank <= _MOST_DIMENSIONS)
        return self._take(sizes, f"{rank}Q"), self._take(strides, f"{rank - 1}Q") if rank > 1 else ()

    def _give_map(self, out: int, encode: Callable[..., bytes], *arguments: object) -> None:
        require(not out % 64)
        try:
            self._give(out, "128s", encode(*arguments))
        except TensorMapError as error:
            raise Refusal(Status.InvalidValue, str(error)) from None
