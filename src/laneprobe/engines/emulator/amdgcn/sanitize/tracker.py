"""All that Sanitize keeps beside a launch: its findings, the owners of variables' addresses, and each batch's state."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import SCALARS
from laneprobe.engines.emulator.amdgcn.sanitize.taints import DOUBTFUL, POINTER, CauseTable, Shadow
from laneprobe.engines.emulator.amdgcn.startup import preloaded
from laneprobe.engines.emulator.amdgcn.waves import LANE_NUMBERS, LANES, Batch, Cohort
from laneprobe.isa.amd.program import Program
from laneprobe.isa.demangler import demangled
from laneprobe.measurements.faults import AccessKind, Argument, BadAccess, BadValue, Cause, Fault, Lane, ValueKind
from laneprobe.measurements.sites import Location, Site

MOST_THREADS = 1024
NOBODY = -1
"""A culprit is a lane, as its block's number times `MOST_THREADS` plus its thread. This one is filtered out."""
REFERENCES = 1 << 24
"""A pointer's taint from this index on stands for a reference: the index of the instruction that completes it."""
Pointers: TypeAlias = Mapping[int, Argument | None]
"""By position among a launch's arguments. None is memory of the compiler's own, which is not judged."""


class Charge(NamedTuple):
    kind: AccessKind
    site: Site
    argument: Argument | None = None


class Findings:
    def __init__(self, grid: tuple[int, int, int], shared_bytes: int, covers: Callable[[Location], bool]) -> None:
        self._grid, self._shared_bytes, self._covers = grid, shared_bytes, covers
        self._found: dict[object, tuple[int, BadAccess | BadValue]] = {}
        self.given_nans: set[Argument | None] = set()
        """The arguments to which this launch has written a NaN that they did not hold."""
        self.has_suppressed = False
        """An access was kept from happening, whether or not the filters let it be reported."""
        self.weights: tuple[Array, Array] | None = None
        """The sorted blocks that run, and for how many blocks the values that each stores count."""
        self.originating_blocks: set[int] = set()
        """Those that stored something else that is not finite than a NaN that they had loaded."""

    @property
    def faults(self) -> list[Fault]:
        return [fault for _, fault in self._found.values()]

    def add_accesses(self, charge: Charge, rows: Array) -> None:
        """Each row counts once, and holds a culprit and the first and last byte."""
        kind, site, argument = charge
        self.has_suppressed |= kind in ("out-of-bounds", "misaligned")
        rows = rows[rows[:, 0] != NOBODY]
        if not len(rows) or not self._covers(site.location):
            return
        base = argument.address if argument else 0
        first, lowest, highest = int(rows[:, 0].min()), int(rows[:, 1].min()) - base, int(rows[:, 2].max()) - base
        count, shared = len(rows), self._shared_bytes * (site.operation.space == "lds")
        if charge in self._found:
            earlier, old = self._found[charge]
            assert isinstance(old, BadAccess)
            first, count = min(first, earlier), count + old.count
            lowest, highest = min(lowest, old.lowest), max(highest, old.highest)
        fault = BadAccess(kind, site, count, self._lane(first), lowest, highest, argument, shared)
        self._found[charge] = first, fault

    def add_values(
        self,
        kind: ValueKind,
        cause: Cause,
        store: Location,
        argument: Argument | None,
        culprits: Array,
        operands: Array,
    ) -> None:
        """Each culprit counts once. `operands` has a row for each, and the fault shows that of the first."""
        if kind == "nan" and cause.argument != argument:
            self.given_nans.add(argument)
        kept = culprits != NOBODY
        if not kept.any() or not (self._covers(cause.location) or self._covers(store)):
            return
        at, key = culprits[kept].argmin(), (kind, cause, store, argument)
        first, shown = int(culprits[kept][at]), cause._replace(operands=tuple(operands[kept][at].tolist()))
        count = kept.sum()
        if self.weights:
            blocks, weights = self.weights
            count = weights[blocks.searchsorted(culprits[kept] // MOST_THREADS)].sum()
        fault = BadValue(kind, shown, store, int(count), self._lane(first), argument)
        earlier, old = self._found.get(key, (first, replace(fault, count=0)))
        self._found[key] = (
            min(first, earlier),
            replace(fault if first < earlier else old, count=old.count + fault.count),
        )

    def _lane(self, culprit: int) -> Lane:
        (block, thread), (width, height, _) = divmod(culprit, MOST_THREADS), self._grid
        return Lane((block % width, block // width % height, block // (width * height)), thread)


class Variables:
    def __init__(self, program: Program) -> None:
        self._spans = sorted((start, start + size, name) for name, (start, size) in program.variables.items() if size)
        self._starts = [start for start, _, _ in self._spans]
        self._owners: dict[int, Argument | None] = {}
        self.references = dict(_references(program)) if self._spans else {}
        """By the index of the instruction that completes each."""

    @cached_property
    def arguments(self) -> list[Argument | None]:
        return [self.at(start) for start in self._starts]

    def at(self, address: int) -> Argument | None:
        start, end, name = self._spans[bisect_right(self._starts, address) - 1]
        if not start <= address < end:
            return None
        return Argument(demangled(name), "void", (end - start,), 1, start, start, end)

    def owner(self, index: int, addresses: Array) -> Argument | None:
        """The variable that a reference means, given the addresses of an access through it.

        The compiler folds constant indices in, so for `a[i - 1]` the reference lies before `a`, and maybe in another
        variable. All that a correct program reaches through one lies in one variable, so its first access decides.
        """
        if index not in self._owners:
            reference = self.references[index]
            named = self.at(reference)
            if not (named and ((named.start <= addresses) & (addresses < named.end)).any()):
                reached = next(filter(None, map(self.at, np.unique(addresses).tolist())), None)
                named = reached or (named if named and named.start == reference else None)
            self._owners[index] = named
        return self._owners[index]


def _references(program: Program) -> Iterator[tuple[int, int]]:
    """A copy of a function has its original's address as a constant."""
    instructions = program.instructions
    for index in range(2, len(instructions)):
        first, low, high = instructions[index - 2 : index + 1]
        if (low.mnemonic, high.mnemonic) != ("s_add_u32", "s_addc_u32") or low.operands[2].kind != "constant":
            continue
        distance = (int(low.operands[2].value) + (1 << 31)) % (1 << 32) - (1 << 31)
        if first.mnemonic == "s_getpc_b64":
            yield index, low.address + distance
        elif first.text.startswith("s_getpc_b64"):
            yield index, int(first.operands[1].value) + distance


@dataclass
class Inquiry:
    """What the batches of one launch share."""

    program: Program
    grid: tuple[int, int, int]
    pointers: Pointers
    shared_bytes: int
    uninitialized: bool
    findings: Findings
    variables: Variables
    written: set[int] = field(default_factory=set)
    """The positions of the arguments that have been written."""

    def argument_taints(self) -> dict[int, int]:
        """The pointer arguments' taints, by the offset of a byte in the argument block."""
        return {self.program.explicit_arguments[at].offset + 4: POINTER + at for at in self.pointers}


class TaintTracker:
    def __init__(self, inquiry: Inquiry, batch: Batch) -> None:
        self.inquiry, self.findings = inquiry, inquiry.findings
        self.shadow, self.causes = Shadow(batch.size), CauseTable()
        self.written_lds = np.zeros(len(batch.lds), bool)
        self.stored: dict[str, Array] = {}
        """The taints of each byte of `lds` and of `scratch`, once there is any."""
        taints = inquiry.argument_taints()
        for register, offset in preloaded(inquiry.program).items():
            if offset in taints:
                self.shadow.fill(4 * (SCALARS + register), taints[offset])
        (x, y, z), (width, height, _) = batch.block_ids, inquiry.grid
        firsts = (x + width * (y + height * z))[:, None] * MOST_THREADS + LANES * np.arange(batch.waves_per_block)
        self.culprits: Array = firsts.reshape(-1, 1) + LANE_NUMBERS
        """By wave and lane."""
        if batch.measured is not None:
            self.culprits[~batch.measured] = NOBODY

    def settle(self, taints: Array, lanes: Flags | None = None) -> None:
        """These values matter, so the doubtful reads that they came from are faults. Each is reported once."""
        taints = taints if lanes is None else taints * lanes
        if taints.size and taints.max() >= DOUBTFUL:
            for charge, rows, _, chosen in self.causes.look_up(np.unique(taints[taints >= DOUBTFUL])):
                self.findings.add_accesses(charge, rows[chosen])
                rows[chosen, 0] = NOBODY


def tracker_of(waves: Cohort) -> TaintTracker:
    tracker: TaintTracker = waves.batch.tracker
    return tracker
