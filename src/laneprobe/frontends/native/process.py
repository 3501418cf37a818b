"""The process whose calls are served: its memory and its functions, from outside it or from within."""

import ctypes
import mmap
import os
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from laneprobe.arrays import Array

WORD_MASK = (1 << 64) - 1
ANYWHERE = 0
"""RTLD_DEFAULT."""


class MemoryMapping(NamedTuple):
    start: int
    end: int
    access: str
    """Such as `rw-p`."""
    offset: int
    path: str


def window(address: int, size: int) -> memoryview:
    """A view of the memory of the process that runs this."""
    return memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")


def packed_values(values: Sequence[bytes], address: int) -> bytes:
    """A kernel's arguments, to lie at an address: a pointer to each value, and then the values."""
    padded, start = [value + bytes(-len(value) % 16) for value in values], 16 * len(values)
    *places, _ = accumulate(map(len, padded), initial=address + start)
    return struct.pack(f"<{len(values)}Q", *places).ljust(start, b"\0") + b"".join(padded)


class Process(ABC):
    pid: int
    _stage = _stage_size = 0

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
        return os.fsdecode(self.c_bytes(address))

    def path_at(self, address: int) -> Path:
        """The file that a string of the program's names, from its own working folder."""
        return Path(os.readlink(f"/proc/{self.pid}/cwd"), self.string(address))

    def c_bytes(self, address: int) -> bytes:
        pages = [b""]
        while b"\0" not in pages[-1]:
            # The next page may not be there.
            pages.append(self.read(address, mmap.PAGESIZE - address % mmap.PAGESIZE))
            address += len(pages[-1])
        return b"".join(pages).partition(b"\0")[0]

    def stage(self, size: int) -> int:
        """Memory that both processes have, which the next use overwrites."""
        if size > self._stage_size:
            self._stage_size = max(size, 2 * self._stage_size, 1 << 16)
            self._stage = self.share(self._stage_size)
        return self._stage

    def stage_values(self, values: Sequence[bytes]) -> int:
        """The address of a launch's arguments. It copies them before it returns."""
        address = self.stage(sum(len(value) + 32 for value in values))
        packed = packed_values(values, address)
        window(address, len(packed))[:] = packed
        return address

    def map_too(self, words: "Array") -> int:
        """Has the program map the caller's `mapped_words`, and gives their address there, or 0.

        The file may have no name, but a mapping holds a descriptor of it.
        """
        with open("/proc/self/maps", errors="surrogateescape") as lines:
            own = next((line.split() for line in lines if int(line.partition("-")[0], 16) == words.ctypes.data), None)
        for link in Path(f"/proc/{os.getpid()}/fd").iterdir() if own else ():
            with suppress(OSError):
                if own and link.stat().st_ino == int(own[4]) and os.readlink(link).split()[0] == own[5]:
                    file = self.call("open", os.fsencode(link), os.O_RDWR | os.O_CLOEXEC)
                    address = self.call(
                        "mmap", 0, words.nbytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, file, 0
                    )
                    self.call("close", file)
                    return address * (address != WORD_MASK)
        return 0

    def file_names(self, addresses: Sequence[int]) -> list[str]:
        """The file of the first address that lies in one: its name as mapped, and as the loader was given it."""
        about = bytearray(32)
        for address in addresses:
            if (mapping := self.mapping_at(address)) and os.path.isfile(mapping.path):
                is_known = self.call("dladdr", address, about) & 0xFFFFFFFF
                given = self.string(int.from_bytes(about[:8], "little")) if is_known else ""
                return [mapping.path, *[given] * given.startswith("/")]
        return []

    def mappings(self) -> Iterator[MemoryMapping]:
        with open(f"/proc/{self.pid}/maps", errors="surrogateescape") as lines:
            for line in lines:
                span, access, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
                start, end = span.split("-")
                yield MemoryMapping(int(start, 16), int(end, 16), access, int(offset, 16), "".join(path))

    def mapping_at(self, address: int) -> MemoryMapping | None:
        return next(
            (mapping for mapping in self.mappings() if mapping.start <= address < mapping.end),
            None,
        )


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
            ctypes.c_uint64(argument) if isinstance(argument, int) else ctypes.create_string_buffer(bytes(argument))
            for argument in arguments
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
