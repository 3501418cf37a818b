"""HIP's arrays and texture objects. Only gfx90a has them: later GPUs have no image instructions."""

from collections.abc import Sequence
from typing import Any

from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.arrays import Arrays, left_out
from laneprobe.frontends.native.stub.calls import Unsigned, api
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.frontends.native.stub.textures import Given, Textures
from laneprobe.isa.texture import Number, Sampler, Texels, amd_descriptor
from laneprobe.targets.amd_properties import TEXTURE_SIZES, has_textures, properties
from laneprobe.targets.model import Target

_RESOURCE, _SAMPLER = STRUCTURES["hipResourceDesc"], STRUCTURES["hipTextureDesc"]
_TYPE, _FLAG, _KIND = CONSTANTS["hipResourceType"], CONSTANTS["hipArray"], CONSTANTS["hipChannelFormatKind"]
_NUMBERS = {_KIND[number.name.title()]: number for number in Number}


def _require_textures(target: Target) -> None:
    if not has_textures(target):
        why = f"a {target.name} has no image instructions, so HIP refuses its textures and arrays; a gfx90a has them"
        raise Refusal(Status.NotSupported, why)


def _texel_format(channels: Sequence[int]) -> tuple[int, int, Number]:
    """The last fields of `Texels`, for those of a `hipChannelFormatDesc`."""
    *bits, kind = channels
    count, number = sum(map(bool, bits)), _NUMBERS.get(kind)
    if number is None or bits[0] not in ((16, 32) if number == Number.FLOAT else (8, 16, 32)):
        raise Refusal(Status.InvalidValue)
    require(count != 3 and bits[:count] == bits[:1] * count)
    return count, bits[0] // 8, number


class HipArrays(Arrays):
    def __init__(self, process: Process, heap: Heap, target: Target) -> None:
        super().__init__(process, heap)
        self._target = target

    @api("hipMallocArray")
    def create_flat(self, out: int, channels: int, width: int, height: int, flags: Unsigned) -> None:
        self.create(out, channels, width, height, 0, flags)

    @api("hipMalloc3DArray")
    def create(self, out: int, channels: int, width: int, height: int, depth: int, flags: Unsigned) -> None:
        _require_textures(self._target)
        if flags & _FLAG["Cubemap"]:
            raise left_out("cubemaps")
        extent, given = (width, height, depth), self._take(channels, "5i")
        require(all(map(int.__le__, extent, TEXTURE_SIZES)))
        self._allocate(out, extent, _texel_format(given), {"channels": given, "extent": extent, "flags": flags})

    @api("hipGetChannelDesc")
    def give_channels(self, out: int, handle: int) -> None:
        self._give(out, "5i", *self.find(handle).description["channels"])

    @api("hipArrayGetInfo")
    def describe(self, channels: int, extent: int, flags: int, handle: int) -> None:
        given = self.find(handle).description
        for out, form, values in ((channels, "5i", given["channels"]), (extent, "3Q", given["extent"])):
            if out:
                self._give(out, form, *values)
        self._give_wanted("I", (flags, given["flags"]))


class HipTextures(Textures):
    def __init__(self, process: Process, heap: Heap, arrays: Arrays, target: Target) -> None:
        super().__init__(process, heap)
        self._arrays, self._target = arrays, target

    @api("hipCreateTextureObject")
    def create(self, out: int, resource: int, sampler: int, view: int) -> None:
        _require_textures(self._target)
        require(resource and sampler)
        if view:
            raise left_out("resource views of textures")
        given = Given(self._process.read(resource, _RESOURCE.size), self._process.read(sampler, _SAMPLER.size))
        memory, wanted = _RESOURCE.unpack(given.resource), _SAMPLER.unpack(given.sampler)
        texels, is_buffer = self._texels(memory), memory["resType"] == _TYPE["Linear"]
        axes = 0 if is_buffer else 2
        if memory["resType"] == _TYPE["Array"]:
            array = self._arrays.find(texels.address).description
            _, height, depth = array["extent"]
            axes = 3 if depth and not array["flags"] & _FLAG["Layered"] else 2 if height else 1
            if depth and wanted["filterMode"]:
                raise Refusal(Status.NotSupported, "HIP refuses a linear filter over a 3D or layered array on a gfx90a")
        descriptor = amd_descriptor(texels, _sampler(wanted, texels, is_buffer), axes)
        self._add(out, given)[: len(descriptor)] = descriptor

    def _texels(self, resource: dict[str, Any]) -> Texels:
        """The members of the union begin alike."""
        kind, start = resource["resType"], resource["res.pitch2D.devPtr"]
        if kind == _TYPE["Array"]:
            return self._arrays.find(start).texels
        require(kind in (_TYPE["Linear"], _TYPE["Pitch2D"]))
        form, gpu = _texel_format(resource["res.pitch2D.desc"]), properties(self._target)
        require(self._heap.find_live(start) and not start % gpu["textureAlignment"])
        if kind == _TYPE["Linear"]:
            require((count := resource["res.linear.sizeInBytes"] // (form[0] * form[1])) < 1 << 32)
            return Texels(start, 0, (count, 1, 1), *form)
        width, height, pitch = (resource[f"res.pitch2D.{name}"] for name in ("width", "height", "pitchInBytes"))
        require(0 < width < TEXTURE_SIZES[0] and 0 < height < TEXTURE_SIZES[1])
        require(not pitch % gpu["texturePitchAlignment"])
        return Texels(start, pitch, (width, height, 1), *form)


def _sampler(given: dict[str, Any], texels: Texels, is_buffer: bool) -> Sampler:
    """HIP gives every axis the address mode of the first, and ignores the colour of the border."""
    if given["maxAnisotropy"]:
        raise Refusal(Status.NotSupported, "HIP refuses a texture whose maxAnisotropy is not 0")
    if given["sRGB"]:
        raise left_out("sRGB textures")
    is_integer, is_linear = texels.number != Number.FLOAT, bool(given["filterMode"]) and not is_buffer
    is_scaled = is_integer and texels.channel_bytes < 4 and bool(given["readMode"])
    if is_linear and is_integer and not is_scaled:
        raise left_out("linear filters of texels that are read as integers")
    require((mode := given["addressMode"][0]) < 4)
    return Sampler((mode, mode, mode), (0, 0, 0, 0), is_linear, bool(given["normalizedCoords"]), is_scaled)
