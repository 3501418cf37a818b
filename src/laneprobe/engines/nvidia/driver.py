"""The few calls of the CUDA driver that the engine makes."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache
from typing import NamedTuple

from laneprobe.errors import LaneprobeError

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class DriverError(LaneprobeError):
    pass


class Card(NamedTuple):
    name: str
    capability: int


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def status_of(function: str, *arguments: object) -> int:
    return int(getattr(_library(), function)(*arguments))


def call(function: str, *arguments: object) -> None:
    """Plain integers pass as C ints, so wrap each handle, address and size in `c_void_p`."""
    if status := status_of(function, *arguments):
        text = c_char_p()
        status_of("cuGetErrorString", status, byref(text))
        raise DriverError(f"{function} failed: {(text.value or b'unknown error').decode()}")


def create(function: str, *arguments: object) -> c_void_p:
    """Call a function whose first parameter receives a handle or an address."""
    result = c_void_p()
    call(function, byref(result), *arguments)
    return result


def number(function: str, *arguments: object) -> int:
    result = c_int()
    call(function, byref(result), *arguments)
    return result.value


def first_card() -> Card | None:
    """The first GPU that a program would see, if there is one."""
    name = ctypes.create_string_buffer(256)
    try:
        call("cuInit", 0)
        device = number("cuDeviceGet", 0)
        call("cuDeviceGetName", name, len(name), device)
        major, minor = (
            number("cuDeviceGetAttribute", which, device) for which in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
    except (OSError, DriverError):
        return None
    return Card(name.value.decode(errors="replace"), 10 * major + minor)


def enter_context(device: int) -> None:
    """Make the device's primary context current, if this thread has none yet."""
    if not create("cuCtxGetCurrent"):
        call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", number("cuDeviceGet", device)))


def is_capturing(stream: int) -> bool:
    status = c_int()
    # The default stream gives an error while another is captured, and must then be left alone too.
    return bool(status_of("cuStreamIsCapturing", c_void_p(stream), byref(status)) or status.value)
