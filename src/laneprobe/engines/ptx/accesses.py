"""A PTX function's memory accesses, their operands, and the stretches of them that one probe measures together."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from laneprobe.isa.nvidia.fusion import safe_places
from laneprobe.isa.nvidia.ptx import (
    ENDS_STRAIGHT_CODE,
    NAME,
    PtxFunction,
    Statement,
    address_of,
    integer,
    loop_spans,
    straight_blocks,
)
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import IN_TEXTURE, Site, Unmeasured
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation, ptx_operation

_GLOBAL_PER_STRETCH = 32
"""A trace's probe has a bit for each."""
_PATTERNS_PER_STRETCH = 8
"""Each keeps an address in registers until the probe."""
_POLL = re.compile(r"(?!.*shared)(atom\.|ld\..*\b(volatile|acquire|relaxed|cv)\b)")

_TMA = "a TMA copy is addressed by descriptor, not by lane"
_TENSOR_OPERANDS = "tensor-core operands in shared memory are addressed by descriptor, not by lane"
_ASYNC_WRITE = "the shared side of cp.async is not served by lane"
_BARRIER_OBJECTS = "barrier objects and tensor descriptors have no probe"
OF_PROBES_ALONE = (_TMA, _TENSOR_OPERANDS, _ASYNC_WRITE, _BARRIER_OBJECTS)
"""The reasons that the emulator does not have. It counts the copies and operands, and the objects are no data."""
ASYNCHRONOUS = {
    _TMA: "a TMA copy",
    _TENSOR_OPERANDS: "tensor-core operands in shared memory",
    _ASYNC_WRITE: "the shared side of cp.async",
}
"""By the reason that they have no probe: the operations that the emulator's race detector sees all the same."""

# Opcodes that touch memory without a lane's address in a space that has a cost model. The first match gives the reason.
_UNMEASURED = (
    (r"cp\.(reduce\.)?async\.bulk(?!\.(commit|wait)_group)", _TMA),
    (r"wgmma\.mma_async|tcgen05\.(mma|cp)", _TENSOR_OPERANDS),
    (r"mbarrier\.|cp\.async\.mbarrier|tensormap\.", _BARRIER_OBJECTS),
    (r"(ld|st)\..*\b(param|const)\b", None),
    (r"(ld|st)\..*\blocal\b", "local memory (a thread's stack)"),
    (r"(ld|st|atom|red)\..*shared::cluster", "shared memory of other blocks in the cluster"),
    (r"mapa\.u64", "accesses through this address that reach another block's shared memory"),
    (r"(tex|tld4|suld|sust|sured)\.", IN_TEXTURE),
    (
        r"(ld|ldu|st|atom|red|ldmatrix|stmatrix|multimem)\.|wmma\.(load|store)",
        "this form of access has no probe",
    ),
)


class SymbolicValue(NamedTuple):
    """A register as it was after some number of writes, or a symbol, plus a constant."""

    name: str
    writes: int
    offset: int = 0


class AccessPart(NamedTuple):
    """One machine instruction that an access became."""

    opcode: str
    """A wider one than the statement's takes the aligned block around the address."""
    offset: int = 0
    """From the statement's address."""


class LoadPlace(NamedTuple):
    """Where a load runs, if `ptxas` left out lanes that would not use its result."""

    before: Statement
    guard: str | None
    """A condition beside the load's own."""


class Assembled(NamedTuple):
    """What `ptxas` makes of an access."""

    parts: Sequence[AccessPart] | None = None
    """None if it is as written, and empty if it is gone."""
    place: LoadPlace | None = None
    may_differ: str | None = None


class PtxAccess(NamedTuple):
    number: int
    """Its place among the measured sites."""
    site: int
    statement: Statement
    operation: Operation
    base: str
    offset: int
    source_size: str | None
    """The operand of `cp.async` that says whether the lane reads at all."""
    address_class: SymbolicValue
    """Equal for two accesses whose addresses differ by an amount that cannot change the cost."""
    lanes_class: tuple[object, ...]
    """Equal for two accesses with the same active lanes."""
    probe_after: Statement
    """The first statement that a probe of this access may follow."""
    distance: int = 0
    """From the value that its `address_class` names."""
    is_widened: bool = False
    guards: tuple[str, ...] = ()
    written_at: int = 0
    """The start of its statement, even if `ptxas` moved it."""

    @property
    def is_generic(self) -> bool:
        """Then the statement is two accesses, each of the lanes whose addresses lie in its space."""
        return self.statement.space == "generic"


@dataclass
class Stretch:
    """Accesses to one space, with no branch between them."""

    accesses: list[PtxAccess]

    @property
    def probe_after(self) -> Statement:
        return self.accesses[-1].probe_after

    def patterns(self) -> list[list[PtxAccess]]:
        """The accesses that must cost the same."""
        groups: dict[object, list[PtxAccess]] = {}
        for access in self.accesses:
            groups.setdefault((access.address_class, access.lanes_class, access.operation), []).append(access)
        return list(groups.values())

    def takes(self, access: PtxAccess) -> bool:
        addresses = {other.address_class for other in (*self.accesses, access)}
        has_room = access.operation.space != "global" or len(self.accesses) < _GLOBAL_PER_STRETCH
        return has_room and len(addresses) <= _PATTERNS_PER_STRETCH


class SiteFinder:
    """Finds a module's sites, numbered across its functions, and its unmeasured instructions."""

    def __init__(
        self,
        target: Target,
        selection: Selection,
        assembled: Mapping[int, Assembled] | None = None,
        left_out: Container[int] = (),
    ) -> None:
        """`assembled` is by the start of the statement. Without it, accesses are taken as written."""
        self._assembled, self._left_out = assembled or {}, left_out
        self.sites: dict[int, Site] = {}
        """By numbers that do not depend on the scope."""
        self._candidates = 0
        self.unmeasured: list[Unmeasured] = []
        self._target, self._selection = target, selection

    def stretches(self, function: PtxFunction, is_traced: bool = False) -> list[Stretch]:
        """A trace records a stretch at one moment. So if `is_traced`, none of global memory spans a barrier."""
        found: list[Stretch] = []
        running: dict[int, list[Statement]] = {}
        for statement in filter(_may_access, function.statements):
            place = self._assembled.get(statement.start, Assembled()).place
            running.setdefault((place.before if place else statement).start, []).append(statement)
        for block in straight_blocks(function):
            values = _Values()
            latest: dict[str, Stretch] = {}
            for statement, after in zip(block, safe_places(block), strict=True):
                for written in running.get(statement.start, ()):
                    for access in self._accesses(written, block[after], values):
                        space = access.operation.space
                        if space not in latest or not latest[space].takes(access):
                            latest[space] = Stretch([])
                            found.append(latest[space])
                        latest[space].accesses.append(access)
                if is_traced and statement.verb in ("bar", "barrier"):
                    latest.pop("global", None)
                values.apply(statement)
        return found

    def _accesses(self, statement: Statement, after: Statement, values: "_Values") -> Iterator[PtxAccess]:
        change, space = self._assembled.get(statement.start, Assembled()), statement.space
        suffixes = [""]
        if space == "generic" or (space == "global" and ".global" not in statement.opcode):
            suffixes = [".global", ".shared"][: 1 + (space == "generic")]
        for part in [AccessPart(statement.opcode)] if change.parts is None else change.parts:
            for suffix in suffixes:
                site, self._candidates = self._candidates, self._candidates + 1
                if (
                    site not in self._left_out
                    and self._selection.covers(statement.location)
                    and (operation := self._operation(statement, part, suffix))
                ):
                    self.sites[site] = Site(statement.location, part.opcode, operation, may_differ=change.may_differ)
                    written = ptx_operation(statement.opcode + suffix)
                    is_widened = change.parts is not None and written is not None and operation.width > written.width
                    yield self._access(site, statement, part.offset, is_widened, change.place, after, values)

    def _operation(self, statement: Statement, part: AccessPart, suffix: str) -> Operation | None:
        """The access's operation, or None if no probe can measure it. What is left out is listed as unmeasured."""
        opcode, operands, copies = part.opcode, statement.operands, statement.verb == "cp"
        operation = ptx_operation(opcode + suffix, integer(operands[2]) if copies and len(operands) > 2 else None)
        has_rule = operation and (operation.space == "global" or operation.bank_class in self._target.bank_rules)
        if not (has_rule and _address(statement)):
            if reason := next((reason for pattern, reason in _UNMEASURED if re.match(pattern, opcode)), None):
                self.unmeasured.append(Unmeasured(statement.location, opcode, reason))
            return None
        if copies:
            self.unmeasured.append(Unmeasured(statement.location, opcode, _ASYNC_WRITE))
        return operation

    def _access(
        self,
        site: int,
        statement: Statement,
        shift: int,
        is_widened: bool,
        place: LoadPlace | None,
        after: Statement,
        values: "_Values",
    ) -> PtxAccess:
        operation, opcode, operands = self.sites[site].operation, statement.opcode, statement.operands
        has_size = statement.verb == "cp" and len(operands) > 3 + ("cache_hint" in opcode)
        source_size = operands[3] if has_size else None
        address = _address(statement)
        assert address is not None
        base, offset = address[0], address[1] + shift
        start = values.of(base)
        period = self._target.line_size if operation.space == "global" else max(4, operation.width * is_widened)
        guards = tuple(dict.fromkeys(filter(None, (statement.guard, place and place.guard))))
        lanes_class: tuple[object, ...] = (
            tuple((guard[0] == "!", values.of(guard.lstrip("!"))) for guard in guards),
            source_size and values.of(source_size),
            "matrix" in opcode and operation.bank_class,
            statement.space == "generic" and start,
        )
        written_at = statement.start
        if place:
            statement = replace(statement, start=place.before.start, end=place.before.start, depth=place.before.depth)
        return PtxAccess(
            number=len(self.sites) - 1,
            site=site,
            statement=statement,
            operation=operation,
            base=base,
            offset=offset,
            source_size=source_size,
            address_class=start._replace(offset=(start.offset + offset) % period),
            lanes_class=lanes_class,
            probe_after=after,
            distance=start.offset + offset,
            is_widened=is_widened,
            guards=guards,
            written_at=written_at,
        )


def _may_access(statement: Statement) -> bool:
    has_address = any(operand.startswith("[") for operand in statement.operands)
    return has_address or "mma" in statement.opcode or "tcgen05" in statement.opcode or statement.opcode == "mapa.u64"


def _address(statement: Statement) -> tuple[str, int] | None:
    addresses = [operand for operand in statement.operands if operand.startswith("[")]
    return address_of(addresses[-1]) if addresses else None


class _Values:
    """Follows moves and additions of constants through straight code."""

    def __init__(self) -> None:
        self._writes: Counter[str] = Counter()
        self._derived: dict[str, SymbolicValue] = {}

    def of(self, name: str) -> SymbolicValue:
        return self._derived.get(name) or SymbolicValue(name, self._writes[name])

    def apply(self, statement: Statement) -> None:
        if not statement.writes:
            return
        destination, *sources = statement.operands
        derived = None
        if (
            statement.guard is None
            and statement.depth == 0
            and sources
            and re.fullmatch(r"%[a-z]+\d+|[A-Za-z_$][\w$]*", sources[0])
        ):
            source = self.of(sources[0])
            if re.fullmatch(r"mov\.[bsu](32|64)", statement.opcode):
                derived = source
            elif re.fullmatch(r"add\.[su](32|64)", statement.opcode) and (step := integer(sources[1])) is not None:
                derived = source._replace(offset=source.offset + step)
        for name in statement.writes:
            self._writes[name] += 1
            self._derived.pop(name, None)
        if derived is not None and NAME.fullmatch(destination):
            self._derived[destination] = derived


def is_straight(statement: Statement) -> bool:
    """Whether it is part of straight code, where a probe may stand."""
    return statement.opcode != ":" and not ENDS_STRAIGHT_CODE.match(statement.opcode)


def polls(function: PtxFunction) -> bool:
    """Whether a loop reads what other blocks may write. If so, its blocks may count on running at the same time."""
    loops = loop_spans(function)
    reads = (statement for statement in function.statements if _POLL.match(statement.opcode))
    return any(start <= statement.start <= end for statement in reads for start, end in loops)


class AccessGroup(NamedTuple):
    """Accesses that cost the same, with copies of the operands of the first."""

    accesses: Sequence[PtxAccess]
    address: str
    """64 bits wide for global memory, and 32 for shared."""
    active: str | None
    """None when every lane that runs the access takes part."""

    @property
    def width(self) -> int:
        return self.accesses[0].operation.width


def wide_address(code: Code, function: PtxFunction, access: PtxAccess) -> str:
    """The 64-bit address of a global or generic access."""
    is_narrow = (function.register_type(access.base) or "").endswith("32")
    return code.wide("add.s64", code.wide("cvt.u64.u32" if is_narrow else "mov.u64", access.base), access.offset)


def capture(code: Code, function: PtxFunction, target: Target, accesses: Sequence[PtxAccess]) -> AccessGroup:
    """Copies the operands just before the first access, which may overwrite them. `ptxas` drops needless copies."""
    access = accesses[0]
    operation, kind = access.operation, function.register_type(access.base)
    conditions = []
    if operation.space == "global" or access.is_generic:
        address = wide_address(code, function, access)
    else:
        base = code.word("cvt.u32.u64" if kind and kind.endswith("64") else "mov.u32", access.base)
        address = code.word("add.s32", base, access.offset)
    if access.is_widened:
        bits = 64 if operation.space == "global" or access.is_generic else 32
        address = code.sized(bits, f"and.b{bits}", address, -operation.width)
    if access.is_generic:
        conditions.append(code.flag("isspacep.global" if operation.space == "global" else "isspacep.shared", address))
        if operation.space == "lds":
            address = code.word("cvt.u32.u64", code.wide("cvta.to.shared.u64", address))
    for guard in access.guards:
        conditions.append(code.flag("not.pred" if guard[0] == "!" else "mov.pred", guard.lstrip("!")))
    if size := access.source_size:
        ignores = function.register_type(size) == "pred"
        conditions.append(code.flag("not.pred", size) if ignores else code.flag("setp.ne.u32", size, 0))
    if (
        operation.space == "lds"
        and (lanes := target.bank_rules[operation.bank_class].groups[-1][-1] + 1) < target.wave_size
    ):
        conditions.append(code.flag("setp.lt.u32", code.word("mov.u32", "%laneid"), lanes))
    active = conditions.pop() if conditions else None
    for condition in conditions:
        active = code.flag("and.pred", active, condition)
    return AccessGroup(accesses, address, active)
