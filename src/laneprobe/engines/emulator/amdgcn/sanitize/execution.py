"""One execution of a memory instruction: its bytes and taints, and the fence that keeps it within bounds."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn import storage
from laneprobe.engines.emulator.amdgcn.cells import register_of, words_of
from laneprobe.engines.emulator.amdgcn.effects import Transfer
from laneprobe.engines.emulator.amdgcn.sanitize.taints import DOUBTFUL, NONE
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import Charge, tracker_of
from laneprobe.engines.emulator.amdgcn.waves import Cohort
from laneprobe.engines.emulator.memory import Piece
from laneprobe.engines.host_launch import Region
from laneprobe.isa.amd.instruction import Operand

Locate: TypeAlias = Callable[[Array, int], list[Piece]]
"""From valid addresses and a width."""


class Touch(NamedTuple):
    """Some active lanes of one access, in a flat list."""

    waves: Cohort
    shape: tuple[int, ...]
    """Waves by lanes. A scalar access has one lane."""
    at: Array
    addresses: Array

    def pick(self, values: Array) -> Array:
        """These lanes' values, from a value for each wave and lane."""
        return np.broadcast_to(values[:, : self.shape[1]], self.shape).reshape(-1)[self.at]

    def part(self, chosen: Array) -> "Touch":
        return self._replace(at=self.at[chosen], addresses=self.addresses[chosen])

    @property
    def rows(self) -> Array:
        """Each lane's wave, by its row in the batch."""
        return np.asarray(self.waves.wave_numbers[self.at // self.shape[1]])

    @property
    def culprits(self) -> Array:
        return self.pick(tracker_of(self.waves).culprits[self.waves.rows])

    def spans(self, chosen: Flags, unit: int) -> Array:
        """Rows for `Findings`, from a flag for each byte of each lane. A row stands for `unit` bytes."""
        groups = chosen.reshape(len(chosen), -1, unit)
        lanes, group = np.nonzero(groups.any(axis=2))
        starts, flags = self.addresses[lanes] + group * unit, groups[lanes, group]
        lowest, highest = flags.argmax(axis=1), unit - 1 - flags[:, ::-1].argmax(axis=1)
        return np.stack([self.culprits[lanes], starts + lowest, starts + highest], axis=1)


def read_bytes(locate: Locate, addresses: Array, width: int) -> Array:
    found = np.zeros((len(addresses), width), np.uint8)
    for region, offsets, lanes in locate(addresses, width) if len(addresses) else ():
        chosen = slice(None) if lanes is None else lanes
        found[chosen] = np.ascontiguousarray(storage.load(region.data, offsets[chosen], width).T).view("u1")[:, :width]
    return found


class Fence:
    def __init__(
        self,
        touch: Touch,
        locate: Locate,
        bounds: tuple[Array | int, Array | int],
        width: int,
        unit: int,
        alignment: int,
    ) -> None:
        """Bytes are in or out of bounds `unit` at a time."""
        self.touch, self.locate, self.width = touch, locate, width
        addresses, (starts, ends) = touch.addresses, bounds
        misaligned = addresses & alignment - 1 != 0
        self.stray: Flags = (addresses < starts) | (addresses > ends - width) | misaligned
        self.outside = np.zeros((len(addresses), width), bool)
        """For each byte of each lane."""
        self.barred = self.outside
        """The same, with the misaligned lanes too."""
        if self.stray.any():
            firsts = addresses + np.arange(0, width, unit)[:, None]
            self.outside = ((firsts < starts) | (firsts > ends - unit)).T.repeat(unit, axis=1)
            self.barred = self.outside | misaligned[:, None]
        self._buffer = self._cells = np.zeros(0, np.uint8)

    @property
    def misaligned(self) -> Flags:
        """The bytes of the lanes that have no other fault."""
        return self.barred & ~self.outside.any(axis=1, keepdims=True)

    def read(self) -> Array:
        """What each lane finds, with zeros where it is barred."""
        if not self.stray.any():
            return read_bytes(self.locate, self.touch.addresses, self.width)
        found = np.zeros(self.barred.shape, np.uint8)
        found[~self.stray] = read_bytes(self.locate, self.touch.addresses[~self.stray], self.width)
        lanes, places = self._shared()
        found[lanes, places] = read_bytes(self.locate, self.touch.addresses[lanes] + places, 1)[:, 0]
        return found

    def cells(self) -> tuple[Array, Array]:
        """Each lane's cell, and one lane of each cell. Lanes at one address share one, unless wholly barred."""
        apart = -1 - np.arange(len(self.stray))
        keys = np.where(self.barred.all(axis=1), apart, self.touch.addresses)
        _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
        return cells, firsts

    def pieces(self) -> list[Piece]:
        pieces, whole = [], self.touch.part(~self.stray)
        for region, offsets, lanes in self.locate(whole.addresses, self.width) if len(whole.at) else ():
            chosen = slice(None) if lanes is None else lanes
            pieces.append(self._piece(region, whole.at[chosen], offsets[chosen]))
        if self.stray.any():
            self._cells, firsts = self.cells()
            self._buffer = self.read()[firsts]
            region = Region("", 0, self._buffer.reshape(-1), counted=False)
            pieces.append(self._piece(region, self.touch.at[self.stray], self._cells[self.stray] * self.width))
        return pieces

    def write_back(self) -> None:
        """Copies the bytes in bounds to memory, once the instruction has written to the pieces."""
        lanes, places = self._shared()
        if len(lanes):
            memory, values = self.touch.waves.batch.context.memory, self._buffer[self._cells[lanes], places]
            for region, offsets, some in self.locate(self.touch.addresses[lanes] + places, 1):
                chosen = slice(None) if some is None else some
                memory.before_write(region, offsets[chosen], 1)
                memory.version += bool(region.start and (region.data[offsets[chosen]] != values[chosen]).any())
                region.data[offsets[chosen]] = values[chosen]

    def _shared(self) -> tuple[Array, ...]:
        return np.nonzero(self.stray[:, None] & ~self.barred)

    def _piece(self, region: Region, at: Array, offsets: Array) -> Piece:
        spread, lanes = np.zeros(self.touch.shape, np.int64), np.zeros(self.touch.shape, bool)
        spread.reshape(-1)[at], lanes.reshape(-1)[at] = offsets, True
        return Piece(region, spread, lanes)


class Execution:
    def __init__(self, transfer: Transfer, waves: Cohort, feeds_exchange: bool) -> None:
        self.transfer, self.waves, self.tracker = transfer, waves, tracker_of(waves)
        self.location, self.width = transfer.instruction.location, transfer.operation.width
        self.feeds_exchange = feeds_exchange
        """It is the load before an atomic's loop, whose exchange covers both."""
        self.which = 0
        """Which address of a lane is being looked at."""
        self.fences: list[Fence] = []
        """Those that have bytes to write back."""
        self.loaded: dict[int, Array] = {}
        """The taints that each lane gets, by the position of a byte among all that it loads."""

    def data(self, touch: Touch, operand: Operand) -> Array:
        """The bytes that the lanes store, a column for each."""
        first, start = register_of(operand), self.transfer.first_byte
        words = [touch.pick(words_of(self.waves, first + word)) for word in range(-(-self.width // 4))]
        return np.stack(words, axis=1).view(np.uint8)[:, start : start + self.width]

    def taints(self, touch: Touch, operand: Operand) -> Array:
        first = 4 * register_of(operand) + self.transfer.first_byte
        return columns(touch, [self.tracker.shadow.get(self.waves, first + byte) for byte in range(self.width)])

    def load(self, touch: Touch, taints: Array) -> None:
        for byte in np.flatnonzero(taints.any(axis=0)).tolist() if taints.any() else ():
            held = self.loaded.setdefault(self.which * self.width + byte, np.zeros(touch.shape, np.uint32))
            held.reshape(-1)[touch.at] = taints[:, byte]

    def report(self, charge: Charge, touch: Touch, chosen: Flags, unit: int) -> None:
        if chosen.any():
            self.tracker.findings.add_accesses(charge, touch.spans(chosen, unit))

    def doubt(self, charge: Charge, touch: Touch, chosen: Flags, unit: int) -> Array:
        """As `report`, but only once the bytes prove to matter. Gives their taints."""
        if not chosen.any():
            return NONE
        taints = np.zeros((len(chosen), chosen.shape[1] // unit), np.uint32)
        groups = chosen.reshape(*taints.shape, unit).any(axis=2)
        taints[groups] = self.tracker.causes.add(DOUBTFUL, charge, touch.spans(chosen, unit))
        return np.asarray(taints.repeat(unit, axis=1) * chosen)


def columns(touch: Touch, each: list[Array]) -> Array:
    taints = np.zeros((len(touch.at), len(each)), np.uint32)
    for byte, column in enumerate(each):
        if column is not NONE:
            taints[:, byte] = touch.pick(column)
    return taints
