"""The emulator's own forms of a texture object, one for each vendor. The stubs write them, and kernels read them."""

import struct
from enum import IntEnum
from typing import NamedTuple

HANDLE_TAG = 0x7E << 56
"""A CUDA handle is the address of the descriptor with these bits set, so that nothing takes it for a pointer."""
_LAYOUT = struct.Struct("<2Q17I4x")
_AMD_RESOURCE = struct.Struct("<Q2IQ2I")
_BUFFER = 10
"""The top four bits of the fourth word hold this plus the number of axes."""
_AMD_REST = struct.pack("<16xI4xI4x", 1 << 15, 1 << 20)
"""The rest, with the sampler. For "not normalised" and "linear", the library passes coordinates on as they are."""


class AddressMode(IntEnum):
    """What lies beyond the edges of an axis."""

    WRAP, CLAMP, MIRROR, BORDER = range(4)


class Number(IntEnum):
    UNSIGNED, SIGNED, FLOAT = range(3)


class Texels(NamedTuple):
    """Rows of texels in device memory. Slices and layers follow one another with no gap."""

    address: int
    pitch: int
    size: tuple[int, int, int]
    channels: int
    channel_bytes: int
    number: Number


class Sampler(NamedTuple):
    modes: tuple[int, int, int]
    """The `AddressMode` of each axis."""
    border: tuple[int, int, int, int]
    """The bits of each channel."""
    is_linear: bool
    is_normalised: bool
    is_scaled: bool
    """Whether integers are read as floats between 0 or -1 and 1."""


def nvidia_descriptor(texels: Texels, sampler: Sampler, is_buffer: bool) -> bytes:
    """What `textures.c` reads. A buffer is linear memory of one dimension, which has zeros beyond its ends."""
    address, pitch, size, *form = texels
    return _LAYOUT.pack(address, pitch, *size, *form, *sampler.modes, *sampler.border, *sampler[2:], is_buffer)


def amd_descriptor(texels: Texels, sampler: Sampler, axes: int) -> bytes:
    """The words that AMD's device library loads. The first eight say all. A buffer has 0 axes, and needs four."""
    form = texels.channels, texels.channel_bytes, texels.number, sampler.modes[0], *sampler[2:], _BUFFER + axes
    flags = sum(value << 4 * at for at, value in enumerate(form))
    width, height, depth = texels.size
    return _AMD_RESOURCE.pack(texels.address, width, flags, texels.pitch, height, depth) + _AMD_REST


def from_amd_resource(words: bytes) -> tuple[Texels, Sampler, int] | None:
    """Reads the four words of a buffer or the eight of an image, if `amd_descriptor` made them for that kind."""
    address, width, flags, pitch, height, depth = _AMD_RESOURCE.unpack(words.ljust(_AMD_RESOURCE.size, b"\0"))
    if (axes := (flags >> 28) - _BUFFER) not in ((1, 2, 3) if len(words) == _AMD_RESOURCE.size else (0,)):
        return None
    channels, channel_bytes, number, mode, *switches = (flags >> shift & 15 for shift in range(0, 28, 4))
    texels = Texels(address, pitch, (width, height or 1, depth or 1), channels, channel_bytes, Number(number))
    return texels, Sampler((mode, mode, mode), (0, 0, 0, 0), *map(bool, switches)), axes
