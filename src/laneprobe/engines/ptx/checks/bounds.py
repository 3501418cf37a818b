"""Checks each access against its storage, or the block's shared memory, and suppresses one that strays.

The test before the access does not branch, and a stray lane is sent to a harmless address. So it can stand anywhere.
Only the report branches, at the first place where a probe may.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import gcd
from typing import NamedTuple

from laneprobe.engines.gpu.sanitizer import fault_table
from laneprobe.engines.gpu.sanitizer.fault_table import (
    EVERYWHERE,
    NO_ARGUMENT,
    NOWHERE,
    CheckedArray,
    FaultTable,
    Kind,
    Stray,
)
from laneprobe.engines.gpu.sanitizer.pointers import (
    lacks_bounds,
    poison_of,
    poison_unit,
    slots_in,
)
from laneprobe.engines.ptx.accesses import PtxAccess, capture, wide_address
from laneprobe.engines.ptx.checks import views
from laneprobe.engines.ptx.checks.floats import types_of
from laneprobe.engines.ptx.checks.local_arrays import GENERIC_FRAME, LOCAL_FRAME
from laneprobe.engines.ptx.checks.pointers import ArrayOrigins, Provenance
from laneprobe.engines.ptx.checks.writer import (
    DUMPS,
    Writer,
)
from laneprobe.engines.ptx.registers import CHECKS
from laneprobe.isa.attribution.cpp_variables import declaration_of
from laneprobe.isa.demangler import demangled
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, parts
from laneprobe.isa.nvidia.ptx_writer import Edit
from laneprobe.measurements.faults import Pointer
from laneprobe.measurements.sites import Site, Unmeasured
from laneprobe.targets.model import Target

_NO_ARRAY = "Sanitize knows no bounds for an address that it cannot trace to one array in shared memory"


class Checked(NamedTuple):
    """An access to global memory."""

    access: PtxAccess
    slots: Sequence[int]
    happens: str
    """Whether this lane makes it."""
    readable: str
    """Its address, or for other lanes that of zeros."""


class _Test(NamedTuple):
    address: str
    start: str
    end: str
    is_outside: str
    is_misaligned: str
    is_bad: str


def _element(access: PtxAccess) -> Pointer:
    """What the opcode takes the memory to hold."""
    kind = next(reversed(types_of(access.statement.opcode)), None)
    if kind and kind.format:
        return Pointer(kind.format.dtype, kind.format.bits // 8)
    return Pointer(f"{kind.bits}-bit", kind.bits // 8) if kind else Pointer("void", 1)


def _with_shape(array: CheckedArray, access: Statement) -> CheckedArray:
    """PTX declares every array as bytes, so its lengths come from the source."""
    name = demangled(array.symbol).rpartition("::")[2]
    declared = next(filter(None, (declaration_of(frame, name) for frame in access.location.stack)), None)
    return array._replace(shape=declared.shape) if declared else array


class BoundsChecks:
    def __init__(
        self, writer: Writer, table: FaultTable, function: PtxFunction, origins: Provenance, target: Target
    ) -> None:
        self._writer, self._code, self._table = writer, writer.code, table
        self._function, self._origins, self._target = function, origins, target
        self.unmeasured: list[Unmeasured] = []
        self.redirections: dict[int, Edit] = {}
        self._safe_generic: dict[int, str] = {}
        """Both by the start of the statement. A generic address passes the checks of both spaces in turn."""

    def check_global(self, access: PtxAccess, site: Site, finds_poison: bool) -> Checked:
        code, writer, statement = self._code, self._writer, access.statement
        origins, reads = self._origins.of(access.base), access.operation.direction != "write"
        slots, number = slots_in(origins), self._origins.number(writer, access.base)
        if lacks_bounds(origins):
            self.unmeasured.append(Unmeasured(statement.location, statement.opcode, NO_ARGUMENT))
        self._table.written.update(slots if access.operation.direction != "read" else ())
        if statement.start in writer.proved:
            _, address, active = capture(code, self._function, self._target, [access])
            happens = active or code.flag("setp.eq.u32", 0, 0)
            readable = code.wide("selp.b64", address, CHECKS, happens)
            writer.insert(statement.start)
            return Checked(access, slots, happens, readable)
        number = code.word("mov.b32", number) if isinstance(number, str) else number

        def of_slot(bits: int, value: Callable[[int | None], object]) -> str:
            picked = code.sized(bits, f"mov.b{bits}", value(None if isinstance(number, str) or not slots else slots[0]))
            for slot in slots if isinstance(number, str) else ():
                picked = code.sized(
                    bits, f"selp.b{bits}", value(slot), picked, code.flag("setp.eq.u32", number, slot + 1)
                )
            return picked

        def row_of(kind: Kind) -> str:
            return of_slot(32, lambda slot: self._table.row(Stray(kind, site, slot, None, _element(access))))

        _, address, active = capture(code, self._function, self._target, [access])
        start = of_slot(64, lambda slot: NOWHERE if slot is None else writer.bounds(slot)[0])
        end = of_slot(64, lambda slot: EVERYWHERE if slot is None else writer.bounds(slot)[1])
        test = self._test(address, start, end, access.operation.width, active)
        happens = code.flag("not.pred", test.is_bad)
        happens = code.flag("and.pred", happens, active) if active else happens
        readable = code.wide("selp.b64", address, CHECKS, happens)
        poisoned = self._find_poison(readable, access.operation.width, slots) if finds_poison and reads else []
        any_fault = reduce(lambda a, b: code.flag("or.pred", a, b), (flag for flag, _, _ in poisoned), test.is_bad)
        viewed = {
            slot: code.flag("setp.eq.and.u32", number, slot + 1, happens) if isinstance(number, str) else happens
            for slot in slots
            if slot in self._table.views
        }
        if writer.screens:
            writer.suspect(any_fault)
            for slot, is_own in viewed.items():
                writer.suspect(self._leaves_view(slot, access, address, is_own))
        if not writer.suppresses:
            writer.insert(statement.start)
            return Checked(access, slots, happens, readable)
        is_muted = writer.is_muted if access.operation.direction != "read" else None
        self._divert(access, code.flag("or.pred", test.is_bad, is_muted) if is_muted else test.is_bad)
        pointers = [self._table.pointers[slot] for slot in slots]
        size = min(((_element(access) if own.is_untyped else own).element_size for own in pointers), default=4)
        data = self._copy_data(access)
        writer.insert(statement.start)

        done = code.new_label()
        code.line("bra", done, when=f"!{any_fault}")
        if writer.reports:
            has_slot = code.flag("setp.ne.u32", number, 0)
            self._report(test, access.operation.width, row_of, has_slot)
            if poisoned:
                self._report_poison(poisoned, address, row_of("uninitialized"), has_slot)
        if statement.verb == "atom" and access.probe_after is statement:
            for name in filter(self._function.register_bits, statement.writes):
                code.line(f"mov.b{self._function.register_bits(name)}", name, 0, when=test.is_bad)
        elif access.operation.width > size and statement.start not in writer.replaced:
            self._finish_partly(access, test, size, data)
        code.place(done)
        writer.insert(access.probe_after.end)
        for slot, is_own in viewed.items() if writer.reports else ():
            self._check_view(slot, access, site, address, is_own)
        return Checked(access, slots, happens, readable)

    def _leaves_view(self, slot: int, access: PtxAccess, address: str, happens: str) -> str:
        view = self._writer.view(slot, self._table.views[slot])
        return self._code.flag("and.pred", views.is_outside(self._code, view, address, access.operation.width), happens)

    def _check_view(self, slot: int, access: PtxAccess, site: Site, address: str, happens: str) -> None:
        code, width, done = self._code, access.operation.width, self._code.new_label()
        code.line("bra", done, when=f"!{self._leaves_view(slot, access, address, happens)}")
        unit = gcd(self._table.pointers[slot].element_size, width)
        span = views.outside_span(code, self._writer.view(slot, self._table.views[slot]), address, width, unit)
        is_fault = code.flag("setp.ge.u64", span.size, width if views.is_whole_word(self._function, access) else 1)
        self._add_to_row(is_fault, str(self._table.row(Stray("outside-view", site, slot))), *span)
        code.place(done)
        self._writer.insert(access.probe_after.end)

    def check_shared(self, access: PtxAccess, site: Site, arrays: ArrayOrigins) -> None:
        code, statement, width = self._code, access.statement, access.operation.width
        if (array := arrays.of(access.base)) is None:
            self.unmeasured.append(Unmeasured(statement.location, statement.opcode, _NO_ARRAY))
            return
        if statement.start in self._writer.proved:
            return
        _, address, active = capture(code, self._function, self._target, [access])
        base, size = code.word("mov.u32", array.symbol), code.word("mov.u32", array.size or "%dynamic_smem_size")
        offset = code.word("sub.s32", address, base)
        test = self._test(offset, code.word("mov.u32", 0), size, width, active, bits=32)
        named = None if arrays.is_all_dynamic else _with_shape(array, statement)
        self._keep_in_array(
            access, Stray("out-of-bounds", site, None, named, _element(access)), test, address, base, active
        )

    def check_local(self, access: PtxAccess, array: CheckedArray) -> None:
        code, statement, size = self._code, access.statement, array.size or 0
        if statement.start in self._writer.proved:
            return
        frame = GENERIC_FRAME if access.is_generic else LOCAL_FRAME
        address = code.word("cvt.u32.u64", wide_address(code, self._function, access))
        offset = code.word("sub.s32", address, start := code.word("cvt.u32.u64", frame))
        # The compiler may widen a load over the padding after an array.
        padding = -size % access.operation.width if access.operation.direction == "read" else 0
        first, end = (code.word("mov.u32", edge) for edge in (array.start, array.start + size + padding))
        active = (guard := statement.guard) and code.flag("not.pred" if "!" in guard else "mov.pred", guard.lstrip("!"))
        test = self._test(offset, first, end, access.operation.width, active, bits=32)
        site = Site(statement.location, statement.opcode, access.operation)
        stray = Stray("out-of-bounds", site, None, array, _element(access))
        self._keep_in_array(access, stray, test, address, start, active)

    def _keep_in_array(
        self, access: PtxAccess, stray: Stray, test: _Test, address: str, harmless: str, active: str | None
    ) -> None:
        """Suppresses and reports the lanes that fail a test of 32 bits."""
        code, statement, width = self._code, access.statement, access.operation.width
        if self._writer.screens:
            self._writer.suspect(test.is_bad)
        if not self._writer.suppresses:
            self._writer.insert(statement.start)
            return
        # A matrix access needs the whole warp, and a new guard could keep a product from its sum.
        may_guard = "matrix" not in statement.opcode and (statement.guard or access.probe_after is statement)
        if access.is_generic:
            self._divert(access, test.is_bad)
        elif may_guard and access.operation.direction != "read":
            allowed = code.flag("not.pred", test.is_bad)
            self._redirect(access, address, code.flag("and.pred", allowed, active) if active else allowed)
        else:
            self._redirect(access, code.word("selp.b32", harmless, address, test.is_bad))
        self._writer.insert(statement.start)
        if not self._writer.reports:
            return

        done = code.new_label()
        code.line("bra", done, when=f"!{test.is_bad}")
        wide = test._replace(**{name: code.wide("cvt.s64.s32", getattr(test, name)) for name in _Test._fields[:3]})
        self._report(wide, width, lambda kind: self._table.row(stray._replace(kind=kind)), None)
        code.place(done)
        self._writer.insert(access.probe_after.end)

    def _test(self, address: str, start: str, end: str, width: int, active: str | None, bits: int = 64) -> _Test:
        code = self._code
        is_below, last = code.flag(f"setp.lt.s{bits}", address, start), code.sized(bits, f"sub.s{bits}", end, width)
        is_outside = code.flag(f"setp.gt.or.s{bits}", address, last, is_below)
        is_misaligned = code.flag(f"setp.ne.b{bits}", code.sized(bits, f"and.b{bits}", address, width - 1), 0)
        is_bad = code.flag("or.pred", is_outside, is_misaligned)
        is_bad = code.flag("and.pred", is_bad, active) if active else is_bad
        return _Test(address, start, end, is_outside, is_misaligned, is_bad)

    def _divert(self, access: PtxAccess, is_bad: str) -> None:
        """Sends stray lanes to harmless global memory."""
        code, start = self._code, access.statement.start
        harmless = CHECKS if access.operation.direction == "read" else code.wide("add.u64", CHECKS, DUMPS)
        address = self._safe_generic.get(start) or wide_address(code, self._function, access)
        self._safe_generic[start] = code.wide("selp.b64", harmless, address, is_bad)
        self._redirect(access, self._safe_generic[start])

    def _redirect(self, access: PtxAccess, address: str, guard: str | None = None) -> None:
        statement, operands = access.statement, list(access.statement.operands)
        operands[max(at for at, operand in enumerate(operands) if operand.startswith("["))] = f"[{address}]"
        guard = guard or statement.guard
        text = f"@{guard} " * bool(guard) + f"{statement.opcode} {', '.join(operands)};"
        self.redirections[statement.start] = Edit(statement.start, statement.end, text)

    def _report(self, test: _Test, width: int, row_of: Callable[[Kind], str | int], counts_bytes: str | None) -> None:
        """An access that is outside and misaligned counts as outside."""
        code = self._code
        after = code.wide("add.s64", test.address, width)
        is_inside_first = code.flag("setp.ge.and.s64", test.address, test.start, test.is_outside)
        is_inside_first = code.flag("setp.lt.and.s64", test.address, test.end, is_inside_first)
        is_inside_last = code.flag("setp.lt.s64", test.address, test.start)
        is_inside_last = code.flag("setp.gt.and.s64", after, test.start, is_inside_last)
        lowest = code.wide("selp.b64", test.end, test.address, is_inside_first)
        after = code.wide("selp.b64", test.start, after, is_inside_last)
        count = code.wide("selp.b64", code.wide("sub.s64", after, lowest), 1, counts_bytes) if counts_bytes else 1
        row = code.word("selp.b32", row_of("out-of-bounds"), row_of("misaligned"), test.is_outside)
        self._add_to_row(test.is_bad, row, count, lowest, code.wide("sub.s64", after, 1))

    def _add_to_row(self, condition: str, row: str, count: object, lowest: str, highest: str) -> None:
        code, writer = self._code, self._writer
        span = {
            fault_table.LOWEST: code.wide("xor.b64", lowest, fault_table.SIGN - 1),
            fault_table.HIGHEST: code.wide("xor.b64", highest, hex(fault_table.SIGN)),
        }
        writer.report(condition, row, count, span)

    def _find_poison(self, address: str, width: int, slots: Sequence[int]) -> list[tuple[str, int, int]]:
        """For each part of the access: whether nothing wrote it, its offset and its size."""
        code, unit = self._code, poison_unit([self._table.pointers[slot] for slot in slots], width)
        start, bits, pattern = code.wide("and.b64", address, -unit), 8 * unit, poison_of(unit)
        values = {at: code.sized(bits, f"ld.global.b{bits}", f"[{start}+{at}]") for at in range(0, width, unit)}
        return [(code.flag(f"setp.eq.b{bits}", value, pattern), at, min(unit, width)) for at, value in values.items()]

    def _report_poison(self, poisoned: Sequence[tuple[str, int, int]], address: str, row: str, has_slot: str) -> None:
        code = self._code
        count, lowest, highest = (code.wide("mov.u64", value) for value in (0, 1 << 16, 0))
        for is_poison, offset, size in poisoned:
            code.line("add.u64", count, count, size, when=is_poison)
            code.line("min.u64", lowest, lowest, offset, when=is_poison)
            code.line("mov.u64", highest, offset + size - 1, when=is_poison)
        span = (code.wide("add.s64", address, offset) for offset in (lowest, highest))
        self._add_to_row(code.flag("setp.ne.u64", count, 0), row, code.wide("selp.b64", count, 1, has_slot), *span)

    def _copy_data(self, access: PtxAccess) -> list[str]:
        """What a store writes, as its report may come later."""
        if access.statement.verb != "st":
            return []
        names = parts(access.statement.operands[1])
        sizes = (
            self._function.register_bits(name) or max(16, 8 * access.operation.width // len(names)) for name in names
        )
        return [self._code.sized(bits, f"mov.b{bits}", name) for name, bits in zip(names, sizes, strict=True)]

    def _finish_partly(self, access: PtxAccess, test: _Test, size: int, data: Sequence[str]) -> None:
        """Move those elements of a vector that do lie in the storage."""
        code, statement = self._code, access.statement
        is_load = statement.verb == "ld" and access.probe_after is statement
        registers, bits = parts(statement.operands[0]) if is_load else data, types_of(statement.opcode)[-1:]
        if not (registers and bits) or bits[0].bits < 8 * size:
            return
        step, done = bits[0].bits // 8, code.new_label()
        is_partial = code.flag("setp.ge.and.s64", test.address, test.start, test.is_bad)
        is_partial = code.flag("setp.lt.and.s64", test.address, test.end, is_partial)
        if self._writer.is_muted and not is_load:
            is_partial = code.flag("and.pred", is_partial, f"!{self._writer.is_muted}")
        code.line("bra", done, when=f"!{code.flag('and.pred', is_partial, f'!{test.is_misaligned}')}")
        room = code.word("cvt.u32.u64", code.wide("sub.s64", test.end, test.address))
        for at, register in enumerate(registers):
            width = self._function.register_bits(register) or max(16, 8 * step)
            for offset in range(0, step, size):
                place = f"[{test.address}+{at * step + offset}]"
                fits = code.flag("setp.ge.u32", room, at * step + offset + size)
                if is_load:
                    element = code.sized(width, f"mov.b{width}", 0)
                    code.line(f"ld.global.u{8 * size}", element, place, when=fits)
                    shifted = code.sized(width, f"shl.b{width}", element, 8 * offset)
                    code.line(f"or.b{width}", register, register, shifted)
                else:
                    element = code.sized(width, f"shr.b{width}", register, 8 * offset)
                    code.line(f"st.global.b{8 * size}", place, element, when=fits)
        code.place(done)
