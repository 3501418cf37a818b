"""Puts the calls of probes into the copy of one kernel.

It adds no branch, and touches no float. So the backend sees the same basic blocks, and fuses the same products.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from laneprobe.engines.amd import header, visits
from laneprobe.engines.amd.builder import CONSTANT, Builder, Value
from laneprobe.engines.amd.clones import HEADER, Clone
from laneprobe.engines.amd.dependence import Placed
from laneprobe.engines.amd.header import IrField
from laneprobe.engines.amd.machine_code import EmittedAccess
from laneprobe.engines.amd.matching import MatchedAccess
from laneprobe.engines.amd.probes import Probes, kind_of
from laneprobe.isa.llvm import accesses
from laneprobe.isa.llvm.ir import BasicBlock, IrFunction, IrInstruction
from laneprobe.isa.llvm.syntax import IrOperand, elements
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Block, Site
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation, flat_in_lds, landing_in_lds, landing_stride

_WORD = 4
_Made = tuple[MatchedAccess, EmittedAccess, int]


class LaneAccess(NamedTuple):
    """One site's side of a machine instruction. A flat instruction has two, and so has a direct load to LDS."""

    operation: Operation
    address: Value
    active: Value


def lane_accesses(
    code: Builder, source: MatchedAccess, emitted: EmittedAccess, distance: int | Value
) -> Iterator[LaneAccess]:
    """`distance` is that of the machine instruction's address from the access's."""
    access, operation, is_scalar = source.access, emitted.operation, emitted.mnemonic.startswith("s_")
    pointer, active = code.of(access.pointer), code.constant("i1", 1)
    if access.mask:
        count = elements(access.mask.type)[0]
        index = distance * count // (access.size or 1) if isinstance(distance, int) else 0
        active = code.value("i1", f"extractelement {access.mask}, i32 {min(max(index, 0), count - 1)}")
        if pointer.type[0] == "<":
            pointer, distance = code.value(elements(pointer.type)[1], f"extractelement {pointer}, i32 {index}"), 0
    distance = distance + accesses.constant_offset(access)
    if access.offsets:
        base, size = _descriptor(code, source, access.pointer)
        own = code.of(access.offsets[0]) + (distance if isinstance(distance, int) else distance.to("i32"))
        address, active = base + own.to("i64") + code.of(access.offsets[1]).to("i64"), own < size
    else:
        address = pointer.to("i32" if access.space == accesses.LDS else "i64").to("i64") + distance
    is_widened = operation.width > (access.size or _WORD) and access.direction == "read/write"
    if is_scalar or is_widened:
        address = address & -_WORD
    if is_scalar or (emitted.by_one_lane and access.direction == "read/write"):
        active = active & code.rank(code.ballot()).equals(0)
    if emitted.mnemonic.startswith("flat_") and access.space == accesses.FLAT:
        is_shared, is_private = (code.amdgcn("i1", f"is.{name}", pointer) for name in ("shared", "private"))
        yield LaneAccess(operation, address, active & ~(is_shared | is_private))
        yield LaneAccess(flat_in_lds(emitted.mnemonic, operation), address & 0xFFFFFFFF, active & is_shared)
    else:
        yield LaneAccess(operation, address & 0xFFFFFFFF if operation.space == "lds" else address, active)
    if accesses.goes_to_lds(access):
        start = code.uniform(code.of(access.instruction.arguments[1]).to("i32")) + accesses.constant_offset(access)
        landing = start + code.rank(code.constant("i64", -1)) * landing_stride(operation.width)
        # A lane outside its buffer still writes zeros.
        yield LaneAccess(landing_in_lds(operation.width), landing.to("i64"), code.constant("i1", 1))


def _descriptor(code: Builder, source: MatchedAccess, descriptor: IrOperand) -> tuple[Value, Value]:
    """A buffer's start and its size. A lane whose offset is not below the size is idle."""
    made = source.function.definitions.get(descriptor.name)
    if made and (made.callee or "").startswith("@llvm.amdgcn.make.buffer.rsrc"):
        return code.of(made.arguments[0]).to("i64"), code.of(made.arguments[2]).to("i32")
    whole = code.of(descriptor).to("i128") if descriptor.type.startswith("ptr") else code.of(descriptor).bitcast("i128")
    return whole.to("i64") & (1 << 48) - 1, (whole >> 64).to("i32")


class Placer:
    def __init__(self, clone: Clone, target: Target, metrics: Metrics, selection: Selection) -> None:
        self._clone, self._module, self._selection = clone, clone.module, selection
        self._probes = Probes(clone.module, clone.functions[0], target, metrics)
        self._code = Builder(clone.module)
        self._header, self._metrics = self._code.of(HEADER), self._code.constant("i32", 0)
        self.sites: dict[int, Site] = {}
        self.blocks: dict[int, Block] = {}
        self.counted_as: dict[int, int] = {}
        self.distances: dict[int, int] = {}
        self.made_from: dict[int, list[Placed]] = {}
        """For each site, the accesses of all sites that share its counter."""
        self.counted_blocks = self._counters = 0

    def place(self, function: IrFunction, sources: Mapping[IrInstruction, Sequence[MatchedAccess]]) -> None:
        """`sources` are by the instructions of the original before which their probes stand."""
        code, original = self._code, self._clone.originals[function]
        switches = header.read(code, self._header, IrField.METRICS).to("i32")
        self._metrics = code.select(header.is_measured(code, self._header), switches, 0)
        function.blocks[0].first.before += code.take()
        for block, model in zip(function.blocks, original.blocks, strict=True):
            groups = self._groups(
                (instruction, source) for instruction in model.instructions for source in sources.get(instruction, ())
            )
            is_timed = self._probes.built & Metrics.BLOCKS and self._selection.covers_any(
                instruction.location for instruction in block.instructions
            )
            started = self._enter(block, bool(is_timed))
            for instruction, own in zip(block.instructions, model.instructions, strict=True):
                for spent in (spent for group in groups.get(own, ()) for spent in self._probe(group, own)):
                    started = started and started + spent
                if started and self._ends(block, instruction):
                    name = self._probes.exit()
                    code.call("void", name, self._header, self._metrics, self._last_block(), started)
                    started = None
                if started and instruction.callee and instruction.callee in self._module.functions:
                    started = self._pause(instruction, started)
                instruction.before += code.take()

    def _enter(self, block: BasicBlock, is_timed: bool) -> Value | None:
        """Gives the time at which a timed block starts."""
        code, is_counted = self._code, Metrics.WORK in self._probes.built
        if not (is_timed or is_counted):
            return None
        if is_timed:
            self.blocks[len(self.blocks)] = Block(tuple(instruction.location for instruction in block.instructions))
        metrics = self._metrics if is_timed else self._metrics & Metrics.WORK.value
        numbers = self._last_block(), code.constant("i32", self.counted_blocks)
        started = code.call("i64", self._probes.entry(), self._header, metrics, *numbers)
        self.counted_blocks += is_counted
        block.first.before += code.take()
        return started if is_timed else None

    def _last_block(self) -> Value:
        return self._code.constant("i32", len(self.blocks) - 1)

    @staticmethod
    def _ends(block: BasicBlock, instruction: IrInstruction) -> bool:
        """A call that never returns, or that must stand just before the return, ends it too."""
        last, previous = block.instructions[-1], block.instructions[-2:][0]
        is_final = previous.opcode == "call" and (last.opcode == "unreachable" or "musttail" in previous.text)
        return instruction is (previous if is_final else last)

    def _pause(self, call: IrInstruction, started: Value) -> Value:
        """The callee's time belongs to its own blocks."""
        so_far = visits.clock(self._code) - started
        call.before += self._code.take()
        resumed = visits.clock(self._code) - so_far
        call.after += self._code.take()
        return resumed

    def _groups(
        self, sources: Iterable[tuple[IrInstruction, MatchedAccess]]
    ) -> Mapping[IrInstruction, Sequence[list[_Made]]]:
        """The accesses that one probe serves, by the instruction before which it stands.

        In LDS, a constant between two addresses only rotates the banks, so the two accesses cost the same.
        """
        groups: dict[object, list[_Made]] = {}
        placed: dict[IrInstruction, list[list[_Made]]] = {}
        for place, source in sources:
            access = source.access
            for emitted, distance in source.made:
                key: object = source, emitted
                if access.space == accesses.LDS and not (access.mask or source.is_loop or emitted.by_one_lane):
                    alignment = 1 << (emitted.operation.width - 1).bit_length()
                    within = (source.form.constant + distance) % max(alignment, 4)
                    key = source.stretch, source.form.terms, emitted.operation, within
                if self._selection.covers(emitted.location):
                    if key not in groups:
                        placed.setdefault(place, []).append(groups.setdefault(key, []))
                    groups[key].append((source, emitted, distance))
        return placed

    def _probe(self, group: Sequence[_Made], place: IrInstruction) -> Iterator[Value]:
        """Gives the cycles that each of its calls takes."""
        code, (source, emitted, distance) = self._code, group[0]
        start, times = _trips(code, source, emitted) if source.is_loop else (distance, None)
        made_from = [(member.access, place) for member, _, _ in group]
        for operation, address, active in lane_accesses(code, source, emitted, start):
            numbers = code.constant("i32", self._counters), code.constant("i32", len(self.sites))
            for (_, member, _), apart in zip(group, _distances(group), strict=True):
                self.distances[len(self.sites)] = apart
                self.made_from[len(self.sites)] = made_from
                self.counted_as[len(self.sites)] = self._counters
                self.sites[len(self.sites)] = Site(member.location, member.mnemonic, operation, member.second_offset)
            self._counters += 1
            last = times or (self._table_of(group) if operation.space == "lds" else code.constant("i64", 0))
            kind = code.constant("i32", kind_of(operation, emitted.mnemonic.startswith("s_")))
            name = self._probes.access(operation, source.is_loop)
            yield code.call("i64", name, self._header, self._metrics, address, active, *numbers, kind, last)

    def _table_of(self, group: Sequence[_Made]) -> Value:
        words = [len(group), *_distances(group)]
        array = ", ".join(f"i64 {word}" for word in words)
        name = f"@laneprobe.distances.{hashlib.sha256(array.encode()).hexdigest()[:16]}"
        self._module.declare(name, f"{name} = private addrspace(4) constant [{len(words)} x i64] [{array}], align 8")
        return Value(self._code, CONSTANT, name).to("i64")


def _distances(group: Sequence[_Made]) -> list[int]:
    offsets = [source.form.constant + distance for source, _, distance in group]
    return [offset - offsets[0] for offset in offsets]


def _trips(code: Builder, source: MatchedAccess, emitted: EmittedAccess) -> tuple[Value, Value]:
    """For a copy that is a loop: where an instruction starts, and how often it runs on what the wider ones leave."""
    assert source.access.length is not None
    length, width = code.of(source.access.length).to("i64"), emitted.operation.width
    wider = [other.operation.width for other, _ in source.made if other.operation.width > width]
    left = code.value("i64", f"urem {length}, {min(wider)}") if wider else length
    return length - left, code.value("i64", f"udiv {left}, {width}")
