"""Memory that a helper fills with words and calls, for its program to follow."""

import struct
from collections.abc import Callable, Iterable, Sequence

from laneprobe.engines.recipe import Late, Value
from laneprobe.frontends.native.channel import WORDS
from laneprobe.frontends.native.process import WORD_MASK, Process, window
from laneprobe.toolchain.c_structs import Struct

PutLate = Callable[[Late, int], None]
"""Deals with a late word, given its address."""


class MemoryFull(Exception):
    """What is there must make room."""


class SharedWords:
    """Memory that the program has at the same address. What is put there stays until `clear`."""

    def __init__(self, program: Process, size: int) -> None:
        self.size, self._start = size, program.share(size)
        self.clear()

    def clear(self) -> None:
        self._free = self._start

    def put(self, data: bytes | Struct) -> int:
        """Gives its address, as the other methods do. Raises `MemoryFull`."""
        data, address = bytes(data), self._free
        if address + len(data) + 8 > self._start + self.size:
            raise MemoryFull
        self._free += len(data) + -len(data) % 8
        window(address, len(data))[:] = data
        return address

    def put_values(self, values: Iterable[Value], put_late: PutLate | None = None) -> int:
        words = [self.put_values(value, put_late) if isinstance(value, list) else value for value in values]
        address = self.put(packed([0 if isinstance(word, Late) else word for word in words]))
        for at, word in enumerate(words):
            if isinstance(word, Late):
                assert put_late
                put_late(word, address + 8 * at)
        return address


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *(word & WORD_MASK for word in words))


def step(function: int, words: Sequence[Value], is_interposed: bool = False) -> list[Value]:
    """The words of a `Step` in `c/plan_layout.h`."""
    return [function, is_interposed, *words, *[0] * (WORDS - len(words))]
