"""CUDA arrays, the memory made for textures. Here one is plain rows on the heap, and its handle is their address."""

from typing import Any, NamedTuple

from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part, api
from laneprobe.frontends.native.stub.heap import Heap, HeapAllocation
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.isa.nvidia.texture import Number, Texels
from laneprobe.targets.nvidia_properties import TEXTURE_SIZES

_FLAG, _FORMAT = CONSTANTS["CUDA_ARRAY3D_"], CONSTANTS["CU_AD_FORMAT_"]
_FORMATS = {
    **{_FORMAT[f"{number.name}_INT{8 * size}"]: (size, number) for number in list(Number)[:2] for size in (1, 2, 4)},
    _FORMAT["HALF"]: (2, Number.FLOAT),
    _FORMAT["FLOAT"]: (4, Number.FLOAT),
}
_FLAT, _VOLUME = STRUCTURES["CUDA_ARRAY_DESCRIPTOR"], STRUCTURES["CUDA_ARRAY3D_DESCRIPTOR"]
_LEFT_OUT = {"CUBEMAP": "cubemaps", "SPARSE": "sparse arrays", "DEFERRED_MAPPING": "arrays with deferred mapping"}


def left_out(what: str) -> Refusal:
    return Refusal(Status.NotSupported, f"the emulator does not have {what}")


def texel_format(code: int, channels: int) -> tuple[int, int, Number]:
    """The last fields of `Texels`, for a `CUarray_format`."""
    if code not in _FORMATS:
        raise left_out(f"the texel format {code:#x}, but only plain integers and floats")
    require(channels in (1, 2, 4))
    return channels, *_FORMATS[code]


class _Array(NamedTuple):
    allocation: HeapAllocation
    texels: Texels
    description: dict[str, Any]


class Arrays(Part):
    def __init__(self, process: Process, heap: Heap) -> None:
        super().__init__(process)
        self._heap, self._arrays = heap, dict[int, _Array]()

    def _find(self, handle: int) -> _Array:
        require(handle in self._arrays and not self._arrays[handle].allocation.is_freed, Status.InvalidHandle)
        return self._arrays[handle]

    def texels(self, handle: int) -> Texels:
        return self._find(handle).texels

    @api("cuArrayCreate")
    def create_flat(self, out: int, description: int) -> None:
        self._create(out, self._structure(description, _FLAT) | {"Depth": 0, "Flags": 0})

    @api("cuArray3DCreate")
    def create(self, out: int, description: int) -> None:
        self._create(out, self._structure(description, _VOLUME))

    def _create(self, out: int, given: dict[str, Any]) -> None:
        for flag, what in _LEFT_OUT.items():
            if given["Flags"] & _FLAG[flag]:
                raise left_out(what)
        channels, channel_bytes, number = texel_format(given["Format"], given["NumChannels"])
        extent, has_layers = (given["Width"], given["Height"], given["Depth"]), bool(given["Flags"] & _FLAG["LAYERED"])
        width, height, depth = extent
        require(out and width and (depth if has_layers else height or not depth))
        shape = f"{2 if height else 1}D_LAYERED" if has_layers else "3D" if depth else "2D" if height else "1D"
        require(all(map(int.__le__, filter(None, extent), TEXTURE_SIZES[shape].values())))
        pitch, size = width * channels * channel_bytes, (width, height or 1, depth or 1)
        allocation = self._heap.allocate(pitch * size[1] * size[2], "device")
        texels = Texels(allocation.start, pitch, size, channels, channel_bytes, number)
        self._arrays[allocation.start] = _Array(allocation, texels, given)
        self._give(out, "Q", allocation.start)

    @api("cuArrayDestroy")
    def destroy(self, handle: int) -> None:
        self._heap.release(self._find(handle).allocation)
        del self._arrays[handle]

    @api("cuArrayGetDescriptor")
    def describe_flat(self, out: int, handle: int) -> None:
        self._give(out, f"{_FLAT.size}s", _FLAT.pack(self._find(handle).description))

    @api("cuArray3DGetDescriptor")
    def describe(self, out: int, handle: int) -> None:
        self._give(out, f"{_VOLUME.size}s", _VOLUME.pack(self._find(handle).description))
