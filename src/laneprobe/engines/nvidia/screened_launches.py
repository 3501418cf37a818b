"""Which launches of a checked kernel may run it screened, and the builds and the headers that they need.

Once a kernel has been launched a few times, its launches get a *key*: all that can change whether an access that
depends on no data strays. A key's launches have the whole checks until one has been found clean.
"""

import math
import struct
from collections import deque
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from laneprobe.engines.base import Launch
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable, Launched
from laneprobe.engines.known import KnownLaunches, probes_all
from laneprobe.engines.nvidia.analysis import resident_blocks
from laneprobe.engines.nvidia.device import CudaDevice
from laneprobe.engines.nvidia.fault_log import FaultLog
from laneprobe.engines.nvidia.rewrite import register_limit, with_register_limit
from laneprobe.engines.ptx.checks.follower import is_long
from laneprobe.engines.ptx.checks.screen_proof import ScreenProof, overlapping_slots
from laneprobe.engines.ptx.checks.screened import (
    ADDRESS_SHIFT,
    HEADER_ALIGNMENT,
    HeaderField,
    screen_alone,
    screened,
)
from laneprobe.engines.ptx.checks.writer import BOUNDS
from laneprobe.engines.sink import EngineSession, Grid
from laneprobe.errors import LaneprobeError
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.targets.occupancy import occupancy
from laneprobe.toolchain.background import in_background

LAUNCHES_BEFORE_KEYS = 4
"""A kernel that is launched less often is not worth a second build."""
_MOST_KEYS = 1024
_MOST_SCALARS = 32
"""After so many keys that differ only in their scalars, such as a loop's index, a kernel's keys leave those out."""
_MOST_REMOTE_SCALARS = 2
"""The engine sees only the first few launches of another process."""
_SPARE_REGISTERS, _LEAST_SHARE, _TRACING_THREADS = 6, 0.7, 512
"""A first body gets more registers if that leaves an SM this share of its blocks. Tracing keeps so many threads."""
_CHUNK_BYTES, _MOST_CHUNKS = 1 << 20, 32


def may_screen(session: EngineSession) -> bool:
    """A filter of blocks hides faults from a launch's results, and unwritten memory may be met by any load."""
    settings = session.settings
    needs_all = any(settings.selection.blocks) or settings.uninitialized or settings.dispatches == "random"
    return not (needs_all or probes_all())


class Screen(NamedTuple):
    function: int
    is_alone: bool
    """It has no second body, so the whole checks have to follow it."""


class Headers:
    """The headers of one GPU's screened launches, which stay as long as it does, and its log."""

    def __init__(self, device: CudaDevice) -> None:
        self._device, self.log, self._cursor = device, FaultLog(), device.allocate_cleared(8)
        self._addresses: dict[bytes, int] = {}
        self._chunks, self._free = 0, range(0)

    def word(self, memory: int, bounds: tuple[int, ...]) -> int:
        """The last argument of a launch with these bounds and this memory for its checks, but for its ticket."""
        fields = {HeaderField.MEMORY: memory, HeaderField.LOG: self.log.address, HeaderField.CURSOR: self._cursor}
        header = struct.pack(f"<{len(fields)}Q", *map(fields.get, HeaderField)).ljust(BOUNDS, b"\0")
        header += struct.pack(f"<{len(bounds)}Q", *(word % (1 << 64) for word in bounds))
        if header not in self._addresses:
            address = self._take(len(header) + -len(header) % HEADER_ALIGNMENT)
            self._device.copy_in(address, header)
            self._addresses[header] = address
        return self._addresses[header] << ADDRESS_SHIFT

    def _take(self, size: int) -> int:
        if len(self._free) < size and self._chunks < _MOST_CHUNKS:
            start = self._device.allocate(_CHUNK_BYTES)
            self._chunks, self._free = self._chunks + 1, range(start + -start % HEADER_ALIGNMENT, start + _CHUNK_BYTES)
        if len(self._free) < size or self._free.stop >> 64 - ADDRESS_SHIFT:
            raise LaneprobeError("there is no room for another header")
        address, self._free = self._free.start, self._free[size:]
        return address


def relative_bounds(table: FaultTable, launched: Launched) -> tuple[int, ...]:
    """`FaultTable.bounds`, with each address as a distance from its pointer. Every pointer must have bounds."""
    words = table.bounds(launched)
    for slot, argument in enumerate(launched.arguments):
        assert argument is not None
        for at in (2 * slot, 2 * slot + 1, *([table.views[slot]] if slot in table.views else [])):
            words[at] -= argument.address
        if slot in table.views and not argument.view:
            # This view is all memory, which must give the same words wherever the pointer lies.
            words[table.views[slot]] = argument.start - argument.address
    return tuple(words)


def _registers_for(launch: Launch, always_traces: bool, waits_for_blocks: bool) -> int:
    """The limit for a screened kernel. Left alone, `ptxas` would give the tracing code most of an SM's registers."""
    code, threads, blocks = launch.code(), math.prod(launch.block), resident_blocks(launch)
    if waits_for_blocks:
        return register_limit(threads, blocks)
    if always_traces:
        fewest = max(_TRACING_THREADS // threads, 2 if threads <= _TRACING_THREADS else 1)
        return register_limit(threads, min(blocks, fewest))
    # With none to spare, the first body spills too.
    shared_bytes = code.shared_bytes + launch.shared_bytes
    fewer = occupancy(launch.kernel.target, threads, code.registers + _SPARE_REGISTERS, shared_bytes).blocks
    return register_limit(threads, fewer if fewer >= _LEAST_SHARE * blocks else blocks)


class Described(NamedTuple):
    """All that a launch's key is taken from."""

    grid: Grid
    block: Grid
    shared_bytes: int
    parameters: Sequence[bytes] | None
    bounds: tuple[int, ...]


class ScreenedKernel:
    """The keys and the screened builds of one checked kernel."""

    def __init__(self, first: Launch, table: FaultTable, counted: Mapping[int, int] | None = None) -> None:
        """If it is `counted` too, those are the masks under which its counts are known."""
        self._code, self._table, self._counted = first.code(), table, counted
        self._most_scalars = _MOST_REMOTE_SCALARS if first.is_remote else _MOST_SCALARS
        self._launches, self._is_long, self._with_scalars = 0, False, True
        self._stores_masks = False
        """Then a screen would keep meeting infinities, and one traced body is faster than two."""
        self._scalars: dict[Hashable, set[Hashable]] = {}
        self._clean: dict[Hashable, int] = {}
        self._without_keys: deque[tuple[Described, int]] = deque(maxlen=_MOST_KEYS)

    @cached_property
    def proof(self) -> ScreenProof | None:
        with suppress(LaneprobeError):
            self._is_long = is_long(functions := parse(self._code.text, None))
            # What follows a long kernel's screen would count it a second time.
            if self._counted is None or not self._is_long:
                return ScreenProof(functions, self._code.facts(), self._code.diverges, self._with_scalars)
        return None

    @property
    def masks(self) -> Mapping[int, int]:
        own, counted = self.proof.masks if self.proof else {}, self._counted or {}
        return {index: own.get(index, 0) | counted.get(index, 0) for index in {**own, **counted}}

    @property
    def has_settled(self) -> bool:
        """Whether it has had enough launches to be screened, even if their scalars all differ."""
        return self._launches > LAUNCHES_BEFORE_KEYS + 1

    def describe(self, launch: Launch, launched: Launched) -> Described:
        bounds = relative_bounds(self._table, launched)
        return Described(launch.grid, launch.block, launch.shared_bytes, launch.parameters(), bounds)

    def note_clean(self, described: Described, is_first: bool, dispatch: int, stored_infinity: bool) -> None:
        """The whole checks have found nothing in a launch. A first one has results that no other shares."""
        self._stores_masks |= stored_infinity
        self._without_keys.append((described, 0 if is_first else dispatch))

    def find_clean(self, described: Described, is_captured: bool) -> int | None:
        """A clean dispatch with the launch's key, 0 if only the first launch was one, or None."""
        self._launches += 1
        if (self._launches <= LAUNCHES_BEFORE_KEYS and not is_captured) or not self.proof:
            return None
        keys = KnownLaunches(self.masks)

        def key_of(launch: Described) -> Hashable | None:
            return (own := keys.key(*launch[:4])) and (own, launch.bounds)

        while self._without_keys:
            earlier, dispatch = self._without_keys.popleft()
            if len(self._clean) >= _MOST_KEYS:
                self._clean.clear()
                self._scalars.clear()
            if (key := key_of(earlier)) and not self._clean.get(key):
                self._clean[key] = dispatch
                (alike := self._scalars.setdefault((earlier[:3], earlier.bounds), set())).add(key)
                if len(alike) > self._most_scalars and self._with_scalars:
                    self._with_scalars, self._clean = False, {}
                    del self.proof
                    return None
        return self._clean.get(key_of(described))

    def build(self, launch: Launch, launched: Launched) -> Screen:
        """Raises `LaneprobeError` or `RuntimeError` if there can be none for the launch."""
        ptx, is_alone = self._text(launch, launched)
        function = self._code.built(ptx, partial(self._code.load, ptx))
        if function.most_threads < math.prod(launch.block):
            raise LaneprobeError("it needs too many registers")
        return Screen(function.handle, is_alone)

    def assemble_ahead(self, launch: Launch, launched: Launched) -> None:
        """Starts on the screen one launch before its use, so that those of a step's kernels are made side by side."""
        if self._launches == LAUNCHES_BEFORE_KEYS and not launch.is_remote and self.proof:
            with suppress(LaneprobeError, RuntimeError):
                in_background(partial(self._code.to_image, self._text(launch, launched)[0]))

    def _text(self, launch: Launch, launched: Launched) -> tuple[str, bool]:
        """The screen's PTX, and whether it is alone."""
        overlapping = overlapping_slots((own.start, own.end) for own in launched.arguments if own)
        threads, blocks = math.prod(launch.block), resident_blocks(launch)
        key = Screen, self._with_scalars, self._stores_masks, overlapping, threads, blocks
        text: tuple[str, bool] = self._code.built(key, partial(self._write, launch, overlapping))
        return text

    def _write(self, launch: Launch, overlapping: Collection[tuple[int, int]]) -> tuple[str, bool]:
        code, proof = self._code, self.proof
        assert proof is not None
        kept, parts = proof.kept_loads(overlapping), (code, launch.kernel.target, self._table, proof)
        if is_alone := self._is_long and kept == frozenset():
            ptx = screen_alone(*parts)
        else:
            kept = kept if proof.stay_together and not self._stores_masks else None
            if self._is_long and kept is None:
                raise LaneprobeError("it would gain too little for the time that it takes to assemble")
            ptx = screened(*parts, kept)
        limit = _registers_for(launch, kept is None, code.is_cooperative or proof.polls)
        return with_register_limit(ptx, limit), is_alone
