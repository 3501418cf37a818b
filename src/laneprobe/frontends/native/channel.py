"""The helper's end of the channel to a native program; `c/channel.h` is the other.

Each process of the program starts a helper at its first call. `helper_command` is what it runs, and `serve` the loop.
"""

import ctypes
import mmap
import os
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable, Sequence

from laneprobe.frontends.native.process import ANYWHERE, WORD_MASK, Process, served, window

WORDS = 16

Handler = Callable[[str, Sequence[int]], int]
"""From a call's name and words to its answer. One that was posted gets no answer, and must not touch the program."""

_SOCKET, _MEMORY = 3, 4
_RETURN, _READ, _WRITE, _FIND, _CALL = range(5)
_CALL_FORMAT, _ORDER_FORMAT = struct.Struct(f"<104sQ{WORDS}Q"), struct.Struct(f"<2Q{8 * WORDS}s")
_FIRST_ADDRESS, _ADDRESS_STEP = 0x2000_0000_0000, 1 << 40
"""Far from what either process maps by itself, and in the part that AddressSanitizer leaves to the program."""
_MAP_FIXED_NOREPLACE = 0x100000
_ORDERS_AT_ONCE = 64
"""So few that neither end can fill the socket while the other is sending too."""


def connect() -> "Channel":
    """Opens the helper's channel, before it opens any file.

    It keeps none of the program's but stderr, and ends with the program.
    """
    os.closerange(_MEMORY + 1, os.sysconf("SC_OPEN_MAX"))
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    # What is sent to the whole process group is for the program to act on.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    served.append(channel := Channel(socket.socket(fileno=_SOCKET)))
    return channel


class Channel(Process):
    def __init__(self, link: socket.socket) -> None:
        self._link, self._found = link, dict[tuple[str, int], int]()
        self.pid, self._their_memory = struct.unpack("<2Q", self._receive(16))
        self._shared, self._next_address = 0, _FIRST_ADDRESS
        self._scratch, self._scratch_size = 0, 0
        self._is_serving = False

    def serve(self, handle: Handler, catch_up: Callable[[], float | None] = lambda: None) -> None:
        """Until the program ends. If it does so in the middle of a call, the helper ends at once.

        `catch_up` runs before each call that wants an answer. It may give the seconds after which to run it again.
        """
        threading.Thread(target=self._watch, daemon=True).start()
        while len(data := self._link.recv(_CALL_FORMAT.size, socket.MSG_WAITALL)) == _CALL_FORMAT.size:
            name, wants_answer, *words = _CALL_FORMAT.unpack(data)
            if wants_answer:
                catch_up()
            self._is_serving = True
            answer = handle(name.rstrip(b"\0").decode(), words)
            self._is_serving = False
            if wants_answer:
                self._send(_order(_RETURN, answer))
                while (seconds := catch_up()) and not select.select([self._link], [], [], seconds)[0]:
                    pass

    def _watch(self) -> None:
        poll = select.poll()
        poll.register(self._link, select.POLLRDHUP)
        poll.poll()
        if self._is_serving:
            os._exit(0)

    def read_into(self, address: int, buffer: memoryview) -> None:
        self._send(_order(_READ, address, len(buffer)))
        self._receive_into(buffer)

    def read_each(self, spans: Sequence[tuple[int, int]]) -> list[bytes]:
        parts = []
        for first in range(0, len(spans), _ORDERS_AT_ONCE):
            some = spans[first : first + _ORDERS_AT_ONCE]
            self._send(b"".join(_order(_READ, *span) for span in some))
            parts += [self._receive(size) for _, size in some]
        return parts

    def write(self, address: int, data: bytes | memoryview) -> None:
        self._send(_order(_WRITE, address, len(data)))
        self._send(data)

    def find(self, name: str, library: int = ANYWHERE) -> int:
        if not self._found.get((name, library)):
            self._send(_ORDER_FORMAT.pack(_FIND, library, name.encode()[: 8 * WORDS - 1]))
            self._found[name, library] = int.from_bytes(self._receive(8), "little")
        return self._found[name, library]

    def call(self, function: str | int, *arguments: int | bytes | bytearray) -> int:
        address = self.find(function) if isinstance(function, str) else function
        if not address:
            raise LookupError(f"the program has no function {function}")
        sizes = [0 if isinstance(argument, int) else len(argument) + 16 & -16 for argument in arguments]
        if sum(sizes) > self._scratch_size:
            self._scratch_size = 2 * sum(sizes) + mmap.PAGESIZE
            self._scratch = self.share(self._scratch_size)
        words, free = [], self._scratch
        for argument, size in zip(arguments, sizes, strict=True):
            words.append(argument if isinstance(argument, int) else free)
            if not isinstance(argument, int):
                window(free, size)[:] = argument.ljust(size, b"\0")
            free += size
        self._send(_order(_CALL, address, *words))
        result = int.from_bytes(self._receive(8), "little")
        for argument, word in zip(arguments, words, strict=True):
            if isinstance(argument, bytearray):
                argument[:] = window(word, len(argument))
        return result

    def share(self, size: int) -> int:
        size, offset = size + -size % mmap.PAGESIZE, self._shared
        os.ftruncate(_MEMORY, offset + size)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        own_mmap = ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_uint64] * 6)(("mmap", ctypes.CDLL(None)))
        for _ in range(8):
            address = self.call("mmap", self._next_address, size, access, mmap.MAP_SHARED, self._their_memory, offset)
            if address == WORD_MASK:
                break
            if own_mmap(address, size, access, mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE, _MEMORY, offset) == address:
                self._shared, self._next_address = offset + size, address + size
                return address
            self.call("munmap", address, size)
            self._next_address += _ADDRESS_STEP
        raise MemoryError(f"cannot map {size:,} bytes into both the program and its helper")

    def _send(self, data: bytes | memoryview) -> None:
        try:
            self._link.sendall(data)
        except ConnectionError:
            os._exit(0)

    def _receive(self, size: int) -> bytes:
        self._receive_into(memoryview(data := bytearray(size)))
        return bytes(data)

    def _receive_into(self, buffer: memoryview) -> None:
        try:
            while buffer:
                buffer = buffer[self._link.recv_into(buffer) or os._exit(0) :]
        except ConnectionError:
            os._exit(0)


def _order(kind: int, subject: int, *words: int) -> bytes:
    packed = struct.pack(f"<{len(words)}Q", *(word & WORD_MASK for word in words))
    return _ORDER_FORMAT.pack(kind, subject & WORD_MASK, packed)
