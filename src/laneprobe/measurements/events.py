"""Logged events, and the ring that takes them from a running kernel to the laneprobe command.

A record is eight header words and then the active lanes' addresses. Every word is written with its top bit set, and the
reader clears what it has taken. So a record is whole once it has enough words that are not 0, in whatever order they
arrived, and a GPU needs no fence. The ring's first word is its limit: record n may be written once n is below it.
"""

import ctypes
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.measurements.mapped import mapped_words

TAG = 1 << 63
HEADER = np.dtype([
    ("point", "<u4"), ("addresses", "<u4"), ("dispatch", "<u8"), ("timestamp", "<u8"), ("exec_low", "<u8"),
    ("exec_high", "<u8"), ("x", "<u4"), ("wave", "<u4"), ("y", "<u4"), ("z", "<u4"), ("unit", "<u8"),
])  # fmt: skip
"""A point is a site or a block, numbered across the kernels of one ring.

A unit has the compute unit in its low 16 bits, and then a byte each for AMD's shader engine and die.
"""
HEADER_WORDS = HEADER.itemsize // 8
CONTROL_WORDS = 16
LIMIT_OFFSET = 128
SOURCE = Path(__file__).with_suffix(".c")
_NO_LIMIT = 1 << 62
_WAIT_SECONDS = 0.0005
_CACHED_RECORDS = 4096
"""So many fit in a core's cache, where numpy reads them once for each byte of an address."""


class Ring:
    def __init__(self, path: Path | None, lanes: int, capacity: int = 0) -> None:
        """Makes a ring for `capacity` records, a power of two, or with none opens one."""
        self.lanes = lanes
        self.words = mapped_words(path, CONTROL_WORDS + capacity * (HEADER_WORDS + lanes))
        self._slots = self.words[CONTROL_WORDS:].reshape(-1, HEADER_WORDS + lanes)
        self.capacity = len(self._slots)
        self.position = 0
        self._released: dict[int, int] = {}
        self._lock = threading.Lock()
        if capacity:
            self.words[0] = capacity

    def new_cursor(self) -> bytes:
        """A cursor for GPU memory. It hands out record numbers, and keeps a copy of the limit at `LIMIT_OFFSET`.

        Exactly one wave holds the number at that copy's limit, and it alone polls the host and raises the copy.
        """
        return bytes(LIMIT_OFFSET) + self.capacity.to_bytes(8, "little")

    def put(self, records: Array) -> None:
        """Write records, waiting for the reader while the ring is full."""
        while len(records):
            at = self.position % self.capacity
            room = min(int(self.words[0]) - self.position, self.capacity - at, len(records))
            # A copy may store some bytes twice, so the reader must not start on a record until the copy has ended.
            self._slots[at : at + room, 1:] = records[:room, 1:]
            self._slots[at : at + room, 0] = records[:room, 0]
            self.position, records = self.position + room, records[room:]
            if not room:
                time.sleep(_WAIT_SECONDS)

    def has_begun(self, record: int) -> bool:
        """Whether this record's writer has started. If so, all earlier ones have a writer too."""
        return record < self.words[0] and bool(self._slots[record % self.capacity, 0])

    def view(self, start: int, count: int) -> Array | None:
        """Records that do not cross the end of the ring, in place, or None while any is still being written."""
        records = self._slots[start % self.capacity :][:count]
        if not records[:, 0].all():
            return None
        # In this order, since words only arrive.
        expected = _lengths(records).sum()
        return records if np.count_nonzero(records) == expected else None

    def release(self, start: int, count: int) -> None:
        """Give viewed records back, in any order and from any thread."""
        self._slots[start % self.capacity :][:count] = 0
        with self._lock:
            self._released[start] = count
            while self.position in self._released:
                self.position += self._released.pop(self.position)
            self.words[0] = max(self.position + self.capacity, int(self.words[0]))

    def whole_ones(self, start: int, count: int) -> Array:
        """Once the writers have gone: a copy of these records, without those that they never finished."""
        slots = np.arange(start, start + count) % self.capacity
        records = self._slots[slots[self._slots[slots, 0] != 0]]
        whole: Array = records[np.count_nonzero(records, axis=1) == _lengths(records)]
        return whole

    def abandon(self) -> None:
        """Gives the ring up. Nobody will read on, so no writer may wait."""
        self.words[0] = _NO_LIMIT


def _lengths(records: Array) -> Array:
    return np.asarray(HEADER_WORDS + (records[:, 0] >> 32 & 0xFF))


def unpack(records: Array) -> tuple[Array, Array]:
    """The records' headers, and all their addresses in a row. Both are copies."""
    headers = (records[:, :HEADER_WORDS] & (TAG - 1)).view(HEADER)[:, 0]
    slots = records[:, HEADER_WORDS:]
    is_full = (headers["addresses"] == slots.shape[1]).all()
    return headers, ((slots if is_full else slots[slots != 0]) & (TAG - 1)).ravel()


class Splitter:
    """Takes records apart into columns. It uses its memory again, since fresh pages cost more than the work."""

    def __init__(self, most_records: int, library: ctypes.CDLL | None) -> None:
        """`library` is `SOURCE`, built. Without it numpy gives the same."""
        self._words, self._library = np.empty(HEADER_WORDS * most_records, np.uint64), library

    def split(self, records: Array, planes: Array) -> dict[str, Array]:
        """Gives each field of whole records' headers. `planes` takes byte 0 of every address, then byte 1 and so on."""
        count, lanes = len(records), records.shape[1] - HEADER_WORDS
        words = self._words[: HEADER_WORDS * count].reshape(HEADER_WORDS, count)
        if self._library:
            assert records.flags.c_contiguous and lanes <= 64 and len(planes) >= 8 * count * lanes
            source, *goals = (ctypes.c_void_p(array.ctypes.data) for array in (records, words, planes))
            self._library.split(source, ctypes.c_int64(count), ctypes.c_int64(lanes), *goals)
        else:
            for first in range(0, count, _CACHED_RECORDS):
                part = slice(first, first + _CACHED_RECORDS)
                np.bitwise_and(records[part, :HEADER_WORDS].T, TAG - 1, out=words[:, part])
            total, done = int((words[0] >> 32).sum()), 0
            for first in range(0, count, _CACHED_RECORDS):
                bytes_ = unpack(records[first : first + _CACHED_RECORDS])[1].view(np.uint8).reshape(-1, 8)
                planes[: 8 * total].reshape(8, total)[:, done : done + len(bytes_)] = bytes_.T
                done += len(bytes_)
        return {
            name: words[offset // 8].view(kind)[offset % 8 // 4 :: 8 // kind.itemsize]
            for name, (kind, offset, *_) in (HEADER.fields or {}).items()
        }


class EventLog(NamedTuple):
    """The log of one emulated launch."""

    ring: Ring
    dispatch: int
    first_site: int
    first_block: int
    """Those two are the points of site 0 and of block 0."""

    def add(self, headers: Array, addresses: Array, logged: Flags) -> None:
        """Writes a record for each header, with the `logged` ones of its row of addresses."""
        headers["dispatch"], headers["addresses"] = self.dispatch, np.count_nonzero(logged, axis=1)
        records = np.empty((len(headers), HEADER_WORDS + self.ring.lanes), np.uint64)
        records[:, :HEADER_WORDS] = headers.view(np.uint64).reshape(-1, HEADER_WORDS) | TAG
        slots, is_partial = records[:, HEADER_WORDS:], headers["addresses"] < self.ring.lanes
        np.bitwise_or(addresses.view(np.uint64), TAG, out=slots)
        # The others have their logged addresses first, and then zeros.
        packed = np.zeros((np.count_nonzero(is_partial), self.ring.lanes), np.uint64)
        packed[np.arange(self.ring.lanes) < headers["addresses"][is_partial, None]] = slots[is_partial][
            logged[is_partial]
        ]
        slots[is_partial] = packed
        self.ring.put(records)
