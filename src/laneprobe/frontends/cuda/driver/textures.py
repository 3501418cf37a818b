"""Texture objects. Each is a descriptor in device memory, which kernels read through its handle."""

from typing import Any, NamedTuple

from laneprobe.frontends.cuda.driver.arrays import Arrays, left_out, texel_format
from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.process import Process, window
from laneprobe.frontends.native.stub.calls import Int, Ordinal, Part, Unsigned, api
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.status import Status, require
from laneprobe.isa.nvidia.texture import DESCRIPTOR_BYTES, HANDLE_TAG, Number, Sampler, Texels, descriptor
from laneprobe.targets.model import Target
from laneprobe.targets.nvidia_properties import TEXTURE_SIZES, attributes

_RESOURCE, _SAMPLER = STRUCTURES["CUDA_RESOURCE_DESC"], STRUCTURES["CUDA_TEXTURE_DESC"]
_TYPE, _FLAG = CONSTANTS["CU_RESOURCE_TYPE_"], CONSTANTS["CU_TRSF_"]


class _Given(NamedTuple):
    """The structures that a texture was made from."""

    resource: bytes
    sampler: bytes


class Textures(Part):
    def __init__(self, process: Process, heap: Heap, arrays: Arrays, target: Target) -> None:
        super().__init__(process)
        self._heap, self._arrays, self._gpu = heap, arrays, attributes(target)
        self._textures: dict[int, _Given] = {}
        self._spare: list[int] = []

    @api("cuTexObjectCreate")
    def create(self, out: int, resource: int, sampler: int, view: int) -> None:
        require(out and resource and sampler)
        if view:
            raise left_out("resource views of textures")
        given = _Given(self._process.read(resource, _RESOURCE.size), self._process.read(sampler, _SAMPLER.size))
        memory = _RESOURCE.unpack(given.resource)
        texels, is_buffer = self._texels(memory), memory["resType"] == _TYPE["LINEAR"]
        made = descriptor(texels, _sampler(_SAMPLER.unpack(given.sampler), texels, is_buffer), is_buffer)
        address = self._spare.pop() if self._spare else self._heap.allocate(DESCRIPTOR_BYTES, "module").start
        window(address, DESCRIPTOR_BYTES)[:] = made
        self._textures[address | HANDLE_TAG] = given
        self._give(out, "Q", address | HANDLE_TAG)

    def _texels(self, resource: dict[str, Any]) -> Texels:
        """The members of the union begin alike."""
        kind, start = resource["resType"], resource["res.pitch2D.devPtr"]
        if kind == _TYPE["ARRAY"]:
            return self._arrays.texels(start)
        require(kind in (_TYPE["LINEAR"], _TYPE["PITCH2D"]))
        form = texel_format(resource["res.pitch2D.format"], resource["res.pitch2D.numChannels"])
        width, height, pitch = (resource[f"res.pitch2D.{name}"] for name in ("width", "height", "pitchInBytes"))
        require(self._heap.find_live(start) and not start % self._gpu["TEXTURE_ALIGNMENT"])
        if kind == _TYPE["LINEAR"]:
            count = resource["res.linear.sizeInBytes"] // (form[0] * form[1])
            require(count <= TEXTURE_SIZES["1D_LINEAR"]["WIDTH"])
            return Texels(start, 0, (count, 1, 1), *form)
        require(width and height and all(map(int.__le__, (width, height, pitch), TEXTURE_SIZES["2D_LINEAR"].values())))
        require(width * form[0] * form[1] <= pitch and not pitch % self._gpu["TEXTURE_PITCH_ALIGNMENT"])
        return Texels(start, pitch, (width, height, 1), *form)

    def _find(self, handle: int) -> _Given:
        require(handle in self._textures)
        return self._textures[handle]

    @api("cuTexObjectDestroy")
    def destroy(self, handle: int) -> None:
        if handle:
            self._find(handle)
            del self._textures[handle]
            window(address := handle ^ HANDLE_TAG, DESCRIPTOR_BYTES)[:] = bytes(DESCRIPTOR_BYTES)
            self._spare.append(address)

    @api("cuTexObjectGetResourceDesc")
    def give_resource(self, out: int, handle: int) -> None:
        self._give(out, f"{_RESOURCE.size}s", self._find(handle).resource)

    @api("cuTexObjectGetTextureDesc")
    def give_sampler(self, out: int, handle: int) -> None:
        self._give(out, f"{_SAMPLER.size}s", self._find(handle).sampler)

    @api("cuTexObjectGetResourceViewDesc")
    def give_view(self) -> int:
        """No texture has one."""
        return Status.InvalidValue

    @api("cuDeviceGetTexture1DLinearMaxWidth")
    def longest_buffer(self, out: int, code: Int, channels: Unsigned, device: Ordinal) -> None:
        self._give(out, "Q", TEXTURE_SIZES["1D_LINEAR"]["WIDTH"])


def _sampler(given: dict[str, Any], texels: Texels, is_buffer: bool) -> Sampler:
    flags = given["flags"]
    if flags & _FLAG["SRGB"]:
        raise left_out("sRGB textures")
    is_integer = texels.number != Number.FLOAT
    is_scaled = is_integer and texels.channel_bytes < 4 and not flags & _FLAG["READ_AS_INTEGER"]
    is_linear = bool(given["filterMode"]) and not is_buffer
    require(
        max(*given["addressMode"]) < 4 and given["filterMode"] < 2 and not (is_linear and is_integer and not is_scaled)
    )
    is_normalised = bool(flags & _FLAG["NORMALIZED_COORDINATES"]) and not is_buffer
    return Sampler(given["addressMode"], given["borderColor"], is_linear, is_normalised, is_scaled)
