"""A launch's memory, blocks and measurements, as the structs of `c/machine_layout.h`."""

import ctypes
from collections.abc import Collection
from functools import cache

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.launch import BlockBatch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.host_launch import Region
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.samples import FOLLOWED
from laneprobe.targets.cost import PASS_BYTES
from laneprobe.targets.model import BankRule, Target
from laneprobe.toolchain.c_structs import Struct, address_of, pinned

_MOST_COSTS = 1 << 13


def room_for(struct: Struct, count: int) -> Array:
    """Memory for an array of structs. Pages that C never touches take none."""
    return np.zeros(count * ctypes.sizeof(struct) // 8, np.uint64)


class RegionTable:
    """The `Regions` of an address space. Its `address` never changes."""

    def __init__(self, memory: AddressSpace) -> None:
        self._memory, self._struct = memory, C.Regions()
        self._regions: list[Region] | None = None
        self.address = ctypes.addressof(self._struct)
        self.refresh()

    def refresh(self) -> None:
        """Takes in the regions that the address space has gained. Pointers to the earlier rows become invalid."""
        if self._regions is not self._memory.regions:
            self._regions = self._memory.regions
            self._rows = (C.Region * len(self._regions))(*map(self._row, self._regions))
            self._struct.rows, self._struct.count = ctypes.addressof(self._rows), len(self._rows)

    def _row(self, region: Region) -> Struct:
        row = C.Region(region.start, len(region.data), region.device_address, region.counted, address_of(region.data))
        if backup := self._memory.backup(region):
            row.backup, row.saved = address_of(backup.kept), address_of(backup.saved)
        return row


def c_blocks(blocks: BlockBatch) -> Struct:
    """The `Blocks` of a batch, which the caller keeps alive."""
    struct = C.Blocks(address_of(blocks.ids), address_of(blocks.measured), blocks.ids.shape[1], blocks.count)
    struct.waves_per_block = blocks.waves_per_block
    struct.followed[:] = [blocks.followed.get(wave, -1) for wave in range(FOLLOWED)]
    return struct


def bank_rule(target: Target, bank_class: str) -> int:
    """The address of a `BankRule`."""
    return _bank_rule(target.bank_rules[bank_class], PASS_BYTES * (target.vendor == "nvidia"))


@cache
def _bank_rule(rule: BankRule, pass_bytes: int) -> int:
    lanes = [lane for group in rule.groups for lane in group]
    struct = C.BankRule(lane_count=len(lanes), group_size=len(rule.groups[0]), pass_bytes=pass_bytes)
    struct.lanes[: len(lanes)] = lanes
    for name in ("banks", "broadcasts", "pairs", "rounds", "passes_per_lane"):
        setattr(struct, name, getattr(rule, name))
    return pinned(struct)


class CObserver:
    """The `Observer` at `address`, into which C measures one launch."""

    def __init__(
        self, target: Target, sites: int, blocks: Collection[int], context: LaunchContext, waves_per_block: int
    ) -> None:
        """`blocks` has the numbers of the basic blocks whose visits are observed."""
        self._context = context
        measured_sites = np.zeros(sites, bool)
        measured_sites[list(context.measured_sites)] = True
        costs = min(1 << (sites * waves_per_block).bit_length(), _MOST_COSTS)
        self._arrays = arrays = {"measured_sites": measured_sites, "costs": room_for(C.Cost, costs)}
        if context.counts is not None:
            arrays["counts"] = np.zeros((sites, len(Counts._fields)), np.int64)
        if sampler := context.counts and context.counts.sampler:
            arrays |= {name: getattr(sampler, name) for name in ("ranks", "worst", "trail_lengths", "trails")}
        if context.visits is not None:
            arrays["visits"] = np.zeros((max(blocks, default=0) + 1, 2), np.int64)
        if context.executed is not None:
            arrays["executed"] = np.zeros(len(context.executed) + 1, np.int64)
        words = {f"{name}_words": arrays[name].size for name in ("visits", "executed") if name in arrays}
        self.sizes = {"sites": sites, "wave_size": target.wave_size, **words}
        """Those of its arrays, as a thread's `Job` names them."""
        self._struct = struct = C.Observer(**{name: address_of(array) for name, array in arrays.items()})
        struct.cost_count, struct.line_size, struct.waves_per_block = costs, target.line_size, waves_per_block
        struct.events = context.events and context.events.address
        self.address = ctypes.addressof(struct)

    def hand_over(self) -> None:
        """Gives C's counts to the launch context. Call it once, however the launch ended."""
        context, arrays = self._context, self._arrays
        context.observed |= bool(self._struct.observed)
        if context.counts is not None:
            for site in np.flatnonzero(arrays["counts"][:, 0]).tolist():
                context.counts.add_counts(site, Counts(*arrays["counts"][site].tolist()))
        if context.visits is not None:
            for block in np.flatnonzero(arrays["visits"][:, 0]).tolist():
                context.visits.add(block, *arrays["visits"][block].tolist())
        if context.executed is not None:
            context.executed += arrays["executed"].cumsum()[:-1]
