"""A storage's history under Sanitize: the checked launches that last had it and last wrote to it."""

from ctypes import Structure, c_uint64
from functools import cache
from itertools import count
from typing import Any

from laneprobe.measurements.faults import EarlierLaunch

NAME_BITS = 20
"""A launch is a word with its dispatch above these bits, and the number of its kernel's name in them. 0 is none."""
_names: dict[int, str] = {}
_numbers = count()


class History(Structure):
    """As in `c/tensors.h`. `version` is PyTorch's count of its own writes to the tensor until `writer`."""

    _fields_ = (("previous", c_uint64), ("writer", c_uint64), ("version", c_uint64))


def kept_in_python(storage: Any) -> History:
    """For a process with no observer."""
    history: History = vars(storage).setdefault("_laneprobe_history", History())
    return history


@cache
def name_number(kernel: str) -> int:
    _names[number := next(_numbers)] = kernel
    return number


def packed(launch: EarlierLaunch | None) -> int:
    return launch.dispatch << NAME_BITS | name_number(launch.kernel) if launch else 0


def unpacked(word: int) -> EarlierLaunch | None:
    dispatch, number = divmod(word, 1 << NAME_BITS)
    return EarlierLaunch(_names[number], dispatch) if word else None
