"""Formats a message of the device's `printf` as the host's C library would."""

import ctypes
import re
import struct
from collections.abc import Iterator

_LONGEST_FIELD = 1 << 24
_SPECIFIER = re.compile(rb"%([-+ #0]*(?:\d+|\*)?(?:\.(?:\d+|\*))?)(hh|h|ll|l|z|j|t)?([diuoxXeEfFgGaAcsp%])")


def format_message(message: bytes) -> bytes:
    """Format a C string followed by its arguments, each padded to 64 bits."""
    words = (message[at : at + 8] for at in range(0, len(message), 8))

    def convert(specifier: re.Match[bytes]) -> bytes:
        flags, size, kind = specifier.groups()
        if kind == b"%":
            return kind
        flags = re.sub(rb"\*", lambda _: b"%d" % struct.unpack("<i4x", next(words, bytes(8)))[0], flags)
        if kind == b"s":
            return _in_c(flags + kind, ctypes.c_char_p(_string(words)))
        word = next(words, bytes(8))
        if kind in b"eEfFgGaA":
            return _in_c(flags + kind, ctypes.c_double.from_buffer_copy(word))
        return _in_c(flags + (size or b"") * (kind != b"c") + kind, ctypes.c_uint64.from_buffer_copy(word))

    return _SPECIFIER.sub(convert, _string(words))


def _in_c(specifier: bytes, value: object) -> bytes:
    """Python's formats differ from C's in details."""
    snprintf = ctypes.CDLL(None).snprintf
    text = ctypes.create_string_buffer(min(max(snprintf(None, 0, b"%" + specifier, value), 0), _LONGEST_FIELD) + 1)
    snprintf(text, len(text), b"%" + specifier, value)
    return text.raw[:-1]


def _string(words: Iterator[bytes]) -> bytes:
    text = b""
    for word in words:
        text += word
        if b"\0" in word:
            break
    return text.partition(b"\0")[0]
