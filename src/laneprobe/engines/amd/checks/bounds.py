"""Checks each access against its storage, or the block's LDS, and suppresses one that leaves its storage.

The test before the access does not branch, and a stray lane is sent to a harmless address. So it can stand anywhere.
Only the report branches, where a branch may stand. The GPU itself drops what leaves the block's LDS.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import gcd
from typing import NamedTuple

from laneprobe.engines.amd.builder import GLOBAL, Builder, Value
from laneprobe.engines.amd.checks import device_functions, memory, views
from laneprobe.engines.amd.checks.arrays import ArrayOrigins
from laneprobe.engines.amd.checks.fusion import Fusion
from laneprobe.engines.amd.checks.operands import DTYPES, format_of, intrinsic, operands_of, scalar_size
from laneprobe.engines.amd.checks.pointers import Companions, Provenance
from laneprobe.engines.amd.checks.ranges import Ranges
from laneprobe.engines.amd.checks.writer import Checked, Writer, any_of
from laneprobe.engines.gpu.sanitizer.fault_table import EVERYWHERE, NO_ARGUMENT, NOWHERE, CheckedArray, Kind, Stray
from laneprobe.engines.gpu.sanitizer.pointers import OWN, lacks_bounds, poison_of, poison_unit, slots_in
from laneprobe.isa.llvm.accesses import BUFFER, FLAT, LDS, PRIVATE, IrAccess, accesses_of, constant_offset, goes_to_lds
from laneprobe.isa.llvm.ir import IrFunction, IrInstruction
from laneprobe.isa.llvm.syntax import IrOperand, closing, split
from laneprobe.measurements.sites import Site, Unmeasured
from laneprobe.targets.operations import Operation, Space

_UNCHECKED = "Sanitize does not check buffers with bounds of their own, masked vectors or inline assembly"
_ASSEMBLY_ACCESS = re.compile(r"\b(?:global|flat|buffer|s)_(?:load|store|atomic)|\bds_(?:read|write)")
_WAITING_REPORTS = 8
"""The addresses of all of them stay in registers."""
_WIDEST_PARTIAL = 64
_SHORT_OFFSETS = "Sanitize checks its buffer offsets as the GPU takes them, so one that wraps at 4 GiB may pass"
_UNBOUNDED, _MASKED, _MASKED_SPAN = 0x7FFFFFFE, 0x80000000, 64
"""A masked lane has an offset just past such a buffer. LLVM adds a little to it when it narrows a load."""


class _Test(NamedTuple):
    address: Value
    width: Value
    start: Value
    end: Value
    is_outside: Value
    is_bad: Value


class BoundsChecks:
    def __init__(
        self,
        writer: Writer,
        fusion: Fusion,
        provenance: Provenance,
        lds_sizes: Mapping[str, int],
        shared: Mapping[str, CheckedArray],
    ) -> None:
        """`lds_sizes` has the variables in LDS. The dynamic one has the size 0, and `shared` describes the others."""
        self._writer, self._code, self._fusion, self._provenance = writer, writer.code, fusion, provenance
        self._companions, self._lds_sizes = Companions(writer, provenance), lds_sizes
        self._ranges = Ranges(writer.module, writer.function)
        self._arrays = ArrayOrigins(writer.module, writer.function, shared)
        self._waiting: list[tuple[Value, Callable[[], None]]] = []
        self.unmeasured: list[Unmeasured] = []

    def write(self, finds_poison: bool) -> None:
        writer, may_branch = self._writer, self._fusion.may_branch_before
        for block in writer.function.blocks:
            for instruction, following in zip(block.instructions, [*block.instructions[1:], None], strict=True):
                if not self._fusion.may_branch:
                    self._report_waiting()
                    writer.precede(instruction)
                elif may_branch(instruction) and len(self._waiting) >= (_WAITING_REPORTS if following else 1):
                    with writer.seldom(any_of(flag for flag, _ in self._waiting)):
                        self._report_waiting()
                    writer.precede(instruction)
                if instruction.is_assembly and _ASSEMBLY_ACCESS.search(instruction.source):
                    self.unmeasured.append(Unmeasured(instruction.location, "asm", _UNCHECKED))
                for access in accesses_of(writer.module, instruction):
                    if access.space == BUFFER and (base := _buffer_base(writer.function, access)):
                        self.unmeasured.append(Unmeasured(instruction.location, _name(instruction), _SHORT_OFFSETS))
                        self._check_global(access, base, finds_poison, may_branch=False)
                    elif access.mask or access.space > PRIVATE:
                        self.unmeasured.append(Unmeasured(instruction.location, _name(instruction), _UNCHECKED))
                    elif found := self._arrays.of(access):
                        self._check_array(access, *found)
                    elif access.space == LDS or self._ranges.variable(access) in self._lds_sizes:
                        self._check_lds(access)
                    elif access.space != PRIVATE:
                        can_branch = bool(following and may_branch(following))
                        self._check_global(access, access.pointer, finds_poison, can_branch)
        self._companions.write()

    def _report_waiting(self) -> None:
        for _, report in self._waiting:
            report()
        self._waiting = []

    def _test(self, access: IrAccess, address: Value, start: Value, end: Value, is_active: Value) -> _Test:
        code = self._code
        width = code.of(access.length).to("i64") if access.length else code.constant("i64", access.size or 0)
        # An address below the start lies far above it, counted from there.
        room = end - start
        is_outside = (address - start >= code.select(room >= width, room - width + 1, 0)) & width.differs(0)
        is_bad = is_outside
        if access.direction == "read/write":
            # ROCm runs these GPUs in the mode that lets all other accesses have any address.
            is_bad |= (address & width - 1).differs(0)
        return _Test(address, width, start, end, is_outside, is_bad & is_active)

    def _check_lds(self, access: IrAccess) -> None:
        if not self._stays_in_lds(access):
            address = self._code.of(access.pointer).to("i32").to("i64", signed=True)
            self._check_offset(access, _site(access, "lds"), address, self._writer.word(memory.SHARED_BYTES))

    def _stays_in_lds(self, access: IrAccess) -> bool:
        end = self._ranges.end(access)
        return end is not None and end[1] <= self._lds_sizes.get(end[0], 0)

    def _check_array(self, access: IrAccess, root: IrOperand, array: CheckedArray) -> None:
        if not self._stays_in_lds(access):
            site = _site(access, "lds" if root.name in self._lds_sizes else "local")
            offset = self._arrays.offset(self._code, access.pointer, root)
            self._check_offset(access, site, offset, self._code.constant("i64", array.size or 0), array)

    def _check_offset(
        self, access: IrAccess, site: Site, offset: Value, size: Value, array: CheckedArray | None = None
    ) -> None:
        """Reports an access that leaves an array or all of LDS. It still happens."""
        code, writer = self._code, self._writer
        test, zero = self._test(access, offset, code.constant("i64", 0), size, writer.is_on), code.constant("i32", 0)
        writer.precede(access.instruction)

        def row_of(kind: Kind) -> Value:
            return code.constant("i32", writer.table.row(Stray(kind, site, None, array)))

        self._waiting.append((test.is_bad, lambda: self._report(access, test, row_of, zero, zero.to("i64"))))

    def _check_global(self, access: IrAccess, pointer: IrOperand, finds_poison: bool, may_branch: bool) -> None:
        """`pointer` is the access's own, or the base of its buffer."""
        code, writer, instruction = self._code, self._writer, access.instruction
        origins = self._provenance.of(writer.function, pointer)
        slots, site = slots_in(origins), _site(access, "global")
        if lacks_bounds(origins):
            self.unmeasured.append(Unmeasured(instruction.location, _name(instruction), NO_ARGUMENT))
        elif not slots:
            return
        writer.table.written.update(slots if access.direction != "read" else ())
        number = self._companions.number(pointer)

        def of_slot(value: Callable[[int | None], Value]) -> Value:
            if number.name[0] != "%":
                return value(slots[0] if slots else None)
            picked = value(None)
            for slot in slots:
                picked = code.select(number.equals(slot + 1), value(slot), picked)
            return picked

        def bound(at: int, slot: int | None) -> Value:
            return code.constant("i64", (NOWHERE, EVERYWHERE)[at]) if slot is None else writer.bounds(slot)[at]

        def row_of(kind: Kind) -> Value:
            return of_slot(lambda slot: code.constant("i32", writer.table.row(Stray(kind, site, slot))))

        def base() -> Value:
            return of_slot(lambda slot: bound(0, slot) if slot in writer.variables else code.constant("i64", 0))

        address, is_active = code.of(pointer).to("i64") + constant_offset(access), writer.is_on
        if access.space == BUFFER:
            offset, mask = _buffer_offset_and_mask(code, access)
            address, is_active = address + offset, is_active & mask
        test = self._test(access, address, of_slot(partial(bound, 0)), of_slot(partial(bound, 1)), is_active)
        self._suppress(access, test.is_bad)
        happens = is_active & ~test.is_bad
        if may_be_local := access.space == FLAT and OWN in origins:
            happens &= number.differs(0)
        checked = writer.checked[instruction] = Checked(access, slots, happens, address, may_be_local)
        self._waiting.append((test.is_bad, lambda: self._report(access, test, row_of, number, base())))
        for slot in writer.table.views.keys() & slots:
            is_own = happens & number.equals(slot + 1)
            self._waiting.append((is_own, partial(self._check_view, site, slot, test, is_own)))
        if finds_poison and access.direction != "write" and not access.length:
            is_wanted = writer.word(memory.FINDS_POISON).differs(0) & happens
            row = partial(row_of, "uninitialized")
            self._waiting.append(
                (is_wanted, partial(_report_poison, writer, checked, is_wanted, test[2:4], number, row, base))
            )
        writer.precede(instruction)
        if self._fusion.may_branch:
            self._finish_partly(access, test, slots, may_branch)

    def _check_view(self, site: Site, slot: int, test: _Test, happens: Value) -> None:
        code, table = self._code, self._writer.table
        row = code.constant("i32", table.row(Stray("outside-view", site, slot)))
        unit = code.constant("i64", gcd(table.pointers[slot].element_size, site.operation.width))
        place = code.constant("i64", 8 * table.views[slot])
        self._writer.call("view", views.check_view, happens, row, place, test.address, test.width, unit)

    def _suppress(self, access: IrAccess, is_bad: Value) -> None:
        code, instruction = self._code, access.instruction
        if access.space == BUFFER:
            _mask_off(code, access, is_bad)
            return
        if access.length and (access.size is None or access.size > memory.WIDEST):
            # A copy has two accesses, and either may make its length 0.
            now = IrInstruction(instruction.text).arguments
            length = code.select(~is_bad, code.of(now[2]), 0)
            _replace(instruction, f", {now[2]}", f", {length}", is_last=True)
            return
        place = memory.ZEROS if access.direction == "read" else memory.DUMP
        harmless = (self._writer.memory + (place - constant_offset(access))).to(access.pointer.type)
        chosen = code.select(is_bad, harmless, code.of(access.pointer))
        is_last = instruction.opcode == "store" or bool(access.length and access.direction == "read")
        _replace(instruction, access.pointer.name, chosen.name, is_last)

    def _report(
        self, access: IrAccess, test: _Test, row_of: Callable[[Kind], Value], number: Value, base: Value
    ) -> None:
        """A row counts bytes if it has a slot. An access that is outside and misaligned counts as outside."""
        code, (address, width, start, end, is_outside, is_bad) = self._code, test
        after = address + width
        first = code.select(is_outside & (address >= start) & (address < end), end, address)
        after = code.select((address < start) & (after > start) & (after <= end), start, after)
        count, row = code.select(number.differs(0), after - first, 1), row_of("out-of-bounds")
        if access.direction == "read/write":
            row = code.select(is_outside, row, row_of("misaligned"))
        self._writer.call("stray", device_functions.add_stray, is_bad, row, count, first - base, after - 1 - base)

    def _finish_partly(self, access: IrAccess, test: _Test, slots: Sequence[int], may_branch: bool) -> None:
        """Move those elements of a vector that do lie in the storage."""
        code, writer, instruction, width = self._code, self._writer, access.instruction, access.size or 0
        if instruction.opcode not in ("load", "store") or "atomic" in instruction.flags or not slots:
            return
        data = None if instruction.result else operands_of(instruction)[0]
        type_ = data.type if data else instruction.parts[0]
        pointers = [writer.table.pointers[slot] for slot in slots]
        unit = min(own.element_size if own.dtype in DTYPES or "int" in own.dtype else 0 for own in pointers)
        unit = unit or scalar_size(type_)
        if not re.fullmatch(r"(<\d+ x )?(i(8|16|32|64|128)|half|bfloat|float|double)>?", type_) or width % unit:
            return
        if not unit < width <= _WIDEST_PARTIAL:
            return
        parts, where = f"<{width // unit} x i{8 * unit}>", (test.is_bad, test.address, test.start, test.end)
        move = partial(_move_parts, width // unit, unit)
        if data:

            def store() -> None:
                value = self._fusion.look_at(data).bitcast(parts)
                writer.call(f"store.{width}.{unit}", move, *where, value)
                self._fusion.copies.clear()

            self._waiting.append((test.is_bad, store))
        elif may_branch and instruction.result:
            whole = Value(code, type_, f"%lpl.{len(writer.checked)}")
            instruction.text = whole.name + instruction.text.removeprefix(instruction.result)
            with writer.seldom(test.is_bad) as results:
                loaded = writer.call(f"load.{width}.{unit}", move, *where, gives=parts)
                results.append((instruction.result, loaded.bitcast(type_), whole))
            instruction.after[:0] = code.take()


def _move_parts(
    count: int,
    unit: int,
    code: Builder,
    head: Value,
    is_bad: Value,
    address: Value,
    start: Value,
    end: Value,
    *data: Value,
) -> Value | None:
    type_ = f"i{8 * unit}"
    loaded = Value(code, f"<{count} x {type_}>", "zeroinitializer")
    for at in range(count):
        place = address + at * unit
        fits = is_bad & (place >= start) & (place < end) & (place + unit <= end)
        if data:
            with code.when(fits):
                element = code.value(type_, f"extractelement {data[0]}, i32 {at}")
                code.line(f"store {element}, {place.to(GLOBAL)}, align 1")
        else:
            load = partial(code.value, type_, f"load {type_}, {place.to(GLOBAL)}, align 1")
            element = code.choose(fits, load, code.constant(type_, 0))
            loaded = code.value(loaded.type, f"insertelement {loaded}, {element}, i32 {at}")
    return None if data else loaded


def _replace(instruction: IrInstruction, old: str, new: str, is_last: bool) -> None:
    found = list(re.finditer(re.escape(old) + r"(?![-\w.$])", instruction.text))[-1 if is_last else 0]
    instruction.text = instruction.text[: found.start()] + new + instruction.text[found.end() :]


def _name(instruction: IrInstruction) -> str:
    return intrinsic(instruction) or instruction.opcode


def _site(access: IrAccess, space: Space) -> Site:
    operation = Operation(space, access.direction, access.size or 1)
    return Site(access.instruction.location, _name(access.instruction), operation)


def _buffer_base(function: IrFunction, access: IrAccess) -> IrOperand | None:
    """The pointer that a buffer begins at, unless the buffer has bounds of its own or is not known."""
    made = function.definitions.get(access.pointer.name)
    if made and intrinsic(made) == "amdgcn.make.buffer.rsrc" and (made.arguments[2].number or 0) >= _UNBOUNDED:
        return made.arguments[0]
    return None


def _buffer_offset_and_mask(code: Builder, access: IrAccess) -> tuple[Value, Value]:
    """The lane's distance from the base, and whether it makes the access."""
    lane, wave = map(code.of, access.offsets)
    return lane.to("i64", signed=True) + wave.to("i64"), lane - _MASKED >= _MASKED_SPAN


def _mask_off(code: Builder, access: IrAccess, is_bad: Value) -> None:
    call = access.instruction
    start = call.text.index(f"{call.callee}(") + len(call.callee or "")
    end = closing(call.text, start)
    arguments = split(call.text[start + 1 : end])
    at = call.arguments.index(access.pointer) + (3 if goes_to_lds(access) else 1)
    arguments[at] = str(code.select(is_bad, code.constant("i32", _MASKED), code.of(access.offsets[0])))
    call.text = f"{call.text[: start + 1]}{', '.join(arguments)}{call.text[end:]}"


def _report_poison(
    writer: Writer,
    checked: Checked,
    is_wanted: Value,
    bounds: Sequence[Value],
    number: Value,
    row: Callable[[], Value],
    base: Callable[[], Value],
) -> None:
    """Reports reads of memory that nothing wrote, by the word that a new allocation is filled with."""
    code, width, read = writer.code, checked.access.size or 0, _what_was_read(writer, checked)
    format = read and format_of(read.type)
    unit = format.bits // 8 if format else poison_unit([writer.table.pointers[slot] for slot in checked.slots], width)
    type_, pattern = f"i{8 * unit}", poison_of(unit)
    if read and not width % unit:
        whole = code.of(read).bitcast(f"<{width // unit} x {type_}>")
        parts = [code.value(type_, f"extractelement {whole}, i32 {at}") for at in range(width // unit)]
    else:
        parts = [_word(writer, checked.address + at & -unit, type_, is_wanted, bounds) for at in range(0, width, unit)]
    flags = [part.equals(pattern) & is_wanted for part in parts]
    with writer.seldom(is_any := any_of(flags)):
        count = first = last = code.constant("i64", 0)
        for at, flag in enumerate(flags):
            first = code.select(flag & count.equals(0), checked.address + at * unit, first)
            last = code.select(flag, checked.address + (min(at * unit + unit, width) - 1), last)
            count += code.select(flag, code.constant("i64", min(unit, width)), 0)
        count, start = code.select(number.differs(0), count, 1), base()
        writer.call("stray", device_functions.add_stray, is_any, row(), count, first - start, last - start)


def _what_was_read(writer: Writer, checked: Checked) -> IrOperand | None:
    """None if it is not at hand as plain bits."""
    instruction = checked.access.instruction
    if instruction.result and checked.access.offsets:
        return IrOperand(instruction.returned, instruction.result)
    if not instruction.result or instruction.opcode == "call":
        return None
    type_ = instruction.parts[0] if instruction.opcode == "load" else operands_of(instruction)[1].type
    if "ptr" in type_ or type_[0] in "{[%" or type_.startswith("<{") or type_.endswith(("i1", "i1>")):
        return None
    if instruction.opcode == "cmpxchg":
        old = writer.code.value(type_, f"extractvalue {{ {type_}, i1 }} {instruction.result}, 0")
        return IrOperand(type_, old.name)
    return IrOperand(type_, instruction.result)


def _word(writer: Writer, address: Value, type_: str, is_wanted: Value, bounds: Sequence[Value]) -> Value:
    fits = is_wanted & (address >= bounds[0]) & (address + int(type_[1:]) // 8 <= bounds[1])
    place = writer.code.select(fits, address, writer.memory + memory.ZEROS)
    return writer.code.value(type_, f"load {type_}, {place.to(GLOBAL)}, align 1")
