"""Events: what the waves of a launch did, in order, and in one layout for all instruction sets.

`Event` in `c/event_layout.h` explains the fields. C and numpy append to the same arrays, and readers get them a few
thousand at a time. A kernel emits only the kinds that it was loaded for, so events that nobody wants cost nothing.
"""

import ctypes
import mmap
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from laneprobe.arrays import Array, Flags
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.measurements.sites import Location
from laneprobe.targets.operations import Direction
from laneprobe.toolchain.c_structs import Struct, address_of, read_header

HEADERS = Path(__file__).with_name("c")
C = read_header(HEADERS / "event_layout.h")
EVENT = np.dtype(C.Event)
MEMORY_KINDS = frozenset({C.ACCESS_EVENT, C.ATOMIC_EVENT, C.COPY_EVENT})
ALL_KINDS = frozenset(range(C.BLOCK_END_EVENT + 1))
SPACES = {"global": C.GLOBAL_SPACE, "lds": C.SHARED_SPACE, "local": C.LOCAL_SPACE}
DIRECTIONS: dict[Direction, int] = {"read": C.READS, "write": C.WRITES, "read/write": C.READS_AND_WRITES}
DIRECTION_NAMES = {number: name for name, number in DIRECTIONS.items()}
VALUE_WORDS = 4
_DUE = 1 << 11
_CAPACITY = 1 << 16
"""The rest is for what one instruction emits, and takes no memory until it is used."""


def model_event(kind: int, instruction: int = 0, site: int = -1, **fields: int) -> Struct:
    """What all events of one instruction share."""
    fields = {"is_performed": True, "is_assembled": True} | fields
    return C.Event(kind=kind, instruction=instruction, site=site, **fields)


class DataFlow(NamedTuple):
    """The registers through which values pass in one instruction. Addresses and conditions are left out."""

    role: Literal["copy", "sum", "exchange", "other"]
    """A copy may convert, pack or unpack. An exchange brings values from other lanes, or from shared memory."""
    reads: Collection[Hashable]
    writes: Collection[Hashable]


class ListedInstruction(NamedTuple):
    """What an event's `instruction` stands for."""

    opcode: str
    location: Location
    flow: Callable[[], DataFlow] | None = None


class EventBatch(NamedTuple):
    """Consecutive events. Their memory is used again once the reader returns."""

    rows: Array
    """Of type `EVENT`."""
    addresses: Array
    """By event and lane. Meaningless for idle lanes, and for events that have none."""
    values: Array | None
    """By event, word and lane, for the events that have values."""
    first: int
    """How many events of the launch came before."""
    pointer: int
    """The address of the same events as an `Events`, for a reader in C."""

    def active(self, chosen: Array | slice = slice(None)) -> Flags:
        """A flag for each lane of the chosen events."""
        masks = np.ascontiguousarray(self.rows["active"][chosen]).view(np.uint8).reshape(-1, 8)
        return np.unpackbits(masks, axis=1, count=self.addresses.shape[1], bitorder="little").view(bool)


class EventReader(NamedTuple):
    read: Callable[[EventBatch], None]
    kinds: Collection[int]
    """Those that it needs. It gets those of other readers too."""
    wants_values: bool = False


def untouched(dtype: DTypeLike, *shape: int) -> Array:
    """An array with a row for each event. `np.empty` would ask for huge pages, which are slow to clear."""
    row = np.dtype((dtype, shape))
    return np.frombuffer(mmap.mmap(-1, _CAPACITY * row.itemsize, mmap.MAP_PRIVATE), row)


def _masks(lanes: Flags) -> Array:
    return np.asarray((lanes << np.arange(lanes.shape[1], dtype=np.uint64)).sum(axis=1, dtype=np.uint64))


class EventStream:
    """Collects the events of one launch for its readers."""

    def __init__(self, lanes: int, readers: Sequence[EventReader]) -> None:
        self._readers, self.delivered = readers, 0
        self.kinds = frozenset(kind for reader in readers for kind in reader.kinds)
        self.edit: Callable[[EventBatch], None] | None = None
        """It may change the events before the readers get them."""
        self.wants_values = any(reader.wants_values for reader in readers)
        self._rows, self._addresses = untouched(EVENT), untouched(np.int64, lanes)
        self._values = untouched(np.uint32, VALUE_WORDS, lanes) if self.wants_values else None
        self._struct = C.Events(*map(address_of, (self._rows, self._addresses, self._values)), 0, _DUE, _CAPACITY)
        self._struct.lanes, self._struct.kinds = lanes, sum(1 << kind for kind in self.kinds)
        self.address = ctypes.addressof(self._struct)

    def add(
        self,
        model: Struct,
        origins: Array,
        active: Flags,
        sites: Array | int = -1,
        addresses: Array | None = None,
        values: Array | None = None,
        skipped: Flags | None = None,
    ) -> None:
        """Appends an event for each wave that has an active lane, as `emit` in the emulator's C does.

        `origins` has each wave's block x, y and z, and its number, as four rows. `values` go by word, wave and lane.
        """
        if model.kind not in self.kinds:
            return
        masks = _masks(active)
        busy, start = np.flatnonzero(masks), self._struct.count
        places = slice(start, start + len(busy))
        rows = self._rows[places]
        rows[:] = np.frombuffer(model, EVENT)
        rows["active"], rows["block"], rows["wave"] = masks[busy], origins[:3, busy].T, origins[3, busy]
        rows["site"] = np.broadcast_to(sites, len(masks))[busy]
        if skipped is not None:
            rows["skipped"] = _masks(skipped)[busy]
        if addresses is not None:
            self._addresses[places] = np.broadcast_to(addresses, active.shape)[busy]
        if values is not None and self._values is not None:
            self._values[places, : len(values)], rows["has_values"] = values[:, busy].swapaxes(0, 1), True
        self._struct.count += len(busy)
        self.deliver_if_due()

    def deliver_if_due(self) -> None:
        if self._struct.count >= _DUE:
            self.deliver()

    def deliver(self) -> None:
        """Hands the events so far to every reader."""
        if not (count := self._struct.count):
            return
        values = None if self._values is None else self._values[:count]
        batch = EventBatch(self._rows[:count], self._addresses[:count], values, self.delivered, self.address)
        try:
            if self._struct.has_overflowed:
                raise KernelFault(f"one instruction made more than the {_CAPACITY:,} events that the emulator holds")
            if self.edit:
                self.edit(batch)
            for reader in self._readers:
                reader.read(batch)
        finally:
            self._struct.count, self.delivered = 0, self.delivered + count
