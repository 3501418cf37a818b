"""The process whose HIP calls are served: its memory and its functions, from outside it or from within."""

import ctypes
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

WORD_MASK = (1 << 64) - 1
ANYWHERE, AFTER_OURS = 0, WORD_MASK
"""RTLD_DEFAULT and RTLD_NEXT."""


class Mapping(NamedTuple):
    start: int
    end: int
    access: str
    """Such as `rw-p`."""
    offset: int
    path: str


def window(address: int, size: int) -> memoryview:
    """On memory of the process that runs this."""
    return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")


class Process(ABC):
    pid: int

    @abstractmethod
    def read_into(self, address: int, buffer: memoryview) -> None: ...

    @abstractmethod
    def write(self, address: int, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def find(self, name: str, library: int = ANYWHERE) -> int:
        """As `dlsym`: 0 if there is no such symbol."""

    @abstractmethod
    def call(self, function: str | int, *arguments: int | bytes | bytearray) -> int:
        """Call a C function on the thread that is being served, and give the whole word that it returns.

        Bytes are passed by their address, with a zero after them. A `bytearray` also gets what the function wrote.
        """

    @abstractmethod
    def share(self, size: int) -> int:
        """New pages of zeros that both the program and the caller have at the address that this gives."""

    def read(self, address: int, size: int) -> bytes:
        self.read_into(address, memoryview(data := bytearray(size)))
        return bytes(data)

    def read_each(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        """Each span is an address and a size."""
        return [self.read(*span) for span in spans]

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def string(self, address: int) -> str:
        text = b""
        while b"\0" not in text:
            # The next page may not be there.
            text += self.read(address + len(text), mmap.PAGESIZE - (address + len(text)) % mmap.PAGESIZE)
        return os.fsdecode(text.partition(b"\0")[0])

    def mappings(self) -> Iterator[Mapping]:
        with open(f"/proc/{self.pid}/maps", errors="surrogateescape") as lines:
            for line in lines:
                span, access, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
                start, end = span.split("-")
                yield Mapping(int(start, 16), int(end, 16), access, int(offset, 16), "".join(path))

    def mapping_at(self, address: int) -> Mapping | None:
        return next((one for one in self.mappings() if one.start <= address < one.end), None)


served: list[Process] = []
"""In a helper, its program. A session asks that for the ranges of each launch."""


class OwnProcess(Process):
    """A Python program that serves itself."""

    def __init__(self) -> None:
        self.pid, self._shared = os.getpid(), list[mmap.mmap]()
        self._dlsym = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_char_p)(("dlsym", ctypes.CDLL(None)))

    def read_into(self, address: int, buffer: memoryview) -> None:
        buffer[:] = window(address, len(buffer))

    def write(self, address: int, data: bytes | memoryview) -> None:
        window(address, len(data))[:] = data

    def find(self, name: str, library: int = ANYWHERE) -> int:
        return int(self._dlsym(library, name.encode()))

    def call(self, function: str | int, *arguments: int | bytes | bytearray) -> int:
        passed = [
            ctypes.c_uint64(one) if isinstance(one, int) else ctypes.create_string_buffer(bytes(one))
            for one in arguments
        ]
        address = self.find(function) if isinstance(function, str) else function
        result = ctypes.CFUNCTYPE(ctypes.c_uint64)(address)(*passed)
        for given, buffer in zip(arguments, passed, strict=True):
            if isinstance(given, bytearray):
                given[:] = bytes(buffer)[: len(given)]
        return int(result)

    def share(self, size: int) -> int:
        self._shared.append(mmap.mmap(-1, size))
        return ctypes.addressof(ctypes.c_char.from_buffer(self._shared[-1]))
