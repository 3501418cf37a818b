"""The CUDA driver's own calls for texture objects."""

from typing import Any

from laneprobe.frontends.cuda.driver.arrays import texel_format
from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.arrays import Arrays, left_out
from laneprobe.frontends.native.stub.calls import Int, Ordinal, Unsigned, api
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.status import Status, require
from laneprobe.frontends.native.stub.textures import Given, Textures
from laneprobe.isa.texture import HANDLE_TAG, Number, Sampler, Texels, nvidia_descriptor
from laneprobe.targets.model import Target
from laneprobe.targets.nvidia_properties import TEXTURE_SIZES, attributes

_RESOURCE, _SAMPLER = STRUCTURES["CUDA_RESOURCE_DESC"], STRUCTURES["CUDA_TEXTURE_DESC"]
_TYPE, _FLAG = CONSTANTS["CU_RESOURCE_TYPE_"], CONSTANTS["CU_TRSF_"]


class CudaTextures(Textures):
    handle_tag = HANDLE_TAG

    def __init__(self, process: Process, heap: Heap, arrays: Arrays, target: Target) -> None:
        super().__init__(process, heap)
        self._arrays, self._gpu = arrays, attributes(target)

    @api("cuTexObjectCreate")
    def create(self, out: int, resource: int, sampler: int, view: int) -> None:
        require(out and resource and sampler)
        if view:
            raise left_out("resource views of textures")
        given = Given(self._process.read(resource, _RESOURCE.size), self._process.read(sampler, _SAMPLER.size))
        memory = _RESOURCE.unpack(given.resource)
        texels, is_buffer = self._texels(memory), memory["resType"] == _TYPE["LINEAR"]
        made = nvidia_descriptor(texels, _sampler(_SAMPLER.unpack(given.sampler), texels, is_buffer), is_buffer)
        self._add(out, given)[: len(made)] = made

    def _texels(self, resource: dict[str, Any]) -> Texels:
        """The members of the union begin alike."""
        kind, start = resource["resType"], resource["res.pitch2D.devPtr"]
        if kind == _TYPE["ARRAY"]:
            return self._arrays.find(start).texels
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
