"""The emulator's form of a texture object. The stub driver writes it, and `textures.c` of the PTX emulator reads it."""

import struct
from enum import IntEnum
from typing import NamedTuple

HANDLE_TAG = 0x7E << 56
"""A handle is the address of the descriptor with these bits set, so that nothing takes it for a pointer."""
_LAYOUT = struct.Struct("<2Q17I4x")
DESCRIPTOR_BYTES = _LAYOUT.size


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
    """What lies beyond the edges of each axis, as in `CUaddress_mode`."""
    border: tuple[int, int, int, int]
    """The bits of each channel."""
    is_linear: bool
    is_normalised: bool
    is_scaled: bool
    """Whether integers are read as floats between 0 or -1 and 1."""


def descriptor(texels: Texels, sampler: Sampler, is_buffer: bool) -> bytes:
    """A buffer is linear memory of one dimension, which has zeros beyond its ends."""
    address, pitch, size, *form = texels
    return _LAYOUT.pack(address, pitch, *size, *form, *sampler.modes, *sampler.border, *sampler[2:], is_buffer)
