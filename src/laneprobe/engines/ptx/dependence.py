"""What the registers, paths and accesses of a PTX kernel depend on. `engines/gpu/dependence.py` has the terms."""

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from laneprobe.engines.gpu.dependence import DATA, FIXED, Definition, Dependence, ParameterBits, Prover, SiteProof
from laneprobe.engines.ptx.accesses import PtxAccess, Stretch
from laneprobe.engines.ptx.exchanges import Exchanges
from laneprobe.isa.control_flow import EXIT, ControlFlow, Jump
from laneprobe.isa.graphs import reachable
from laneprobe.isa.nvidia.excerpt import ADDRESSES
from laneprobe.isa.nvidia.ptx import (
    NAME,
    PtxFunction,
    Scope,
    Statement,
    address_of,
    constant_place,
    declared_size,
    jumps,
    literal,
    parts,
)

_PURE = re.compile(
    r"(abs|add|and|bfe|bfi|bfind|bmsk|brev|clz|cnot|copysign|cos|cvta?|div|dp[24]a|elect|ex2|fma|fns|isspacep|lg2|lop3"
    r"|mad|mad24|match|max|min|mov|mul|mul24|neg|not|or|popc|prmt|rcp|redux|rem|rsqrt|sad|selp|setp?|shfl?|shl|shr|sin"
    r"|slct|sqrt|sub|szext|tanh|testp|vote|xor)\."
)
"""The instructions whose results follow from their operands in the lanes that run them."""
_WRITES_NOTHING = re.compile(r"(bar|barrier)\b(?!.*\.red)|(bra|brx|nanosleep|pmevent|setmaxnreg|stackrestore)\b|[.:]")
_PLACE = re.compile(r"%(n?tid|n?ctaid|laneid|lanemask_\w+|dynamic_smem_size)$")
_COPY = re.compile(r"mov\.[bsu](32|64)$|cvta\.(?:to\.)?global\.u(64)$|cvt\.[su](32|64)\.[su]64$")
_SUM = re.compile(r"(add|sub|mad\.lo)\.[su](32|64)$|mad\.wide\.[su]32$")
_WAITS = re.compile(r"atom\.|ld\..*\b(volatile|acquire|relaxed|cv)\b|mbarrier\.(try|test)_wait|nanosleep")


class _Value(NamedTuple):
    """A register or a parameter of a call, with the scope that declares it."""

    function: "FunctionBody"
    scope: Scope
    name: str


class _Read(NamedTuple):
    """A name as a statement reads it."""

    function: "FunctionBody"
    at: int
    name: str


class _Path(NamedTuple):
    """Which threads run a block, how often, and beside which others of their warp."""

    function: "FunctionBody"
    block: int


class FunctionBody:
    """A function's control flow, and the statements that write each of its values."""

    def __init__(self, function: PtxFunction, may_exit: set[str]) -> None:
        self.function, self.statements = function, function.statements
        self.starts = [statement.start for statement in self.statements]
        ends = {at: Jump([EXIT], True) for at, call in enumerate(self.statements) if call.callee in may_exit}
        self.flow = ControlFlow(len(self.statements), jumps(function) | ends)
        names = (NAME.findall(text.partition("[")[0])[-1] for text in function.results)
        self.results = list(names)
        self._parameters = {(function.scope, name) for name in (*function.parameters, *self.results)}
        for statement in self.statements:
            if statement.opcode == ".param":
                name = NAME.findall(statement.operands[0].partition("[")[0])[-1]
                self._parameters.add((statement.scope or function.scope, name))
        self.writers: dict[_Value, list[int]] = {}
        self.undeclared: set[str] = set()
        for at, statement in enumerate(self.statements):
            for name in _written(statement):
                if value := self.value(at, name):
                    self.writers.setdefault(value, []).append(at)
                elif not name[0].isdigit():
                    self.undeclared.add(name)

    def value(self, at: int, name: str) -> _Value | None:
        """None for a constant, a symbol or a special register."""
        scope, numbered = self.statements[at].scope, name.rstrip("0123456789") + "<>"
        while scope:
            if name in scope.registers or numbered in scope.registers or (scope, name) in self._parameters:
                return _Value(self, scope, name)
            scope = scope.parent
        return None

    def path(self, at: int) -> _Path:
        return _Path(self, self.flow.block(at))

    def conditions(self, at: int) -> list[Hashable]:
        """What decides whether a thread runs a statement."""
        guard = self.statements[at].guard
        return [self.path(at), *([_Read(self, at, guard.lstrip("!"))] if guard else [])]

    def is_defined(self, at: int, value: _Value) -> bool:
        """Whether a register has been written on every way to a statement."""
        certain = [writer for writer in self.writers.get(value, ()) if not self.statements[writer].guard]
        return self.flow.is_always_after(at, certain)


def _written(statement: Statement) -> list[str]:
    if statement.verb == "st" and statement.space == "param":
        return NAME.findall(statement.operands[0])[:1]
    if statement.verb == "call" and not statement.operands[0].startswith("("):
        return []
    return [] if _WRITES_NOTHING.match(statement.opcode) else statement.writes


class PtxProver(Prover):
    """Proves dependences in a module with one kernel. Code that `diverges` may branch with part of a warp."""

    def __init__(self, functions: Sequence[PtxFunction], diverges: bool = False) -> None:
        super().__init__()
        defined = [function for function in functions if function.body_end]
        self._diverges, may_exit = diverges, _callers_of_exit(defined)
        self._bodies = {function.name: FunctionBody(function, may_exit) for function in defined}
        self._kernel = next(function for function in defined if function.kind == "entry")
        self._exchanges = Exchanges(self._kernel)
        self.parameters = ParameterBits(declared_size(text)[0] for text in self._kernel.declarations)

    def operand(self, function: PtxFunction, statement: Statement, name: str) -> Dependence:
        """Of a register, a symbol or a constant, as the statement reads it."""
        body = self._bodies[function.name]
        return self.of(_Read(body, bisect_left(body.starts, statement.start), name))

    def execution(self, function: PtxFunction, statement: Statement) -> int:
        """The bits that decide which lanes run a statement, and how often. It is negative if data may."""
        body = self._bodies[function.name]
        return self.bits_of(body.conditions(bisect_left(body.starts, statement.start)))

    def lanes(self, function: PtxFunction, access: PtxAccess) -> int:
        """As `execution`, for the lanes that take part in an access, where `ptxas` has put it."""
        body = self._bodies[function.name]
        written, placed = (bisect_left(body.starts, start) for start in (access.written_at, access.statement.start))
        reads = [_Read(body, placed, guard.lstrip("!")) for guard in access.guards if guard != access.statement.guard]
        reads += [_Read(body, written, access.source_size)] if access.source_size else []
        return self.bits_of([*body.conditions(written), body.path(placed), *reads])

    def address(self, function: PtxFunction, access: PtxAccess) -> Dependence:
        body = self._bodies[function.name]
        return self.of(_Read(body, bisect_left(body.starts, access.written_at), access.base))

    def sites(self, stretches: Mapping[str, Iterable[Stretch]], sector_size: int) -> SiteProof:
        """`stretches` are by function. A global access costs the same if all its addresses move by whole sectors."""
        bits = {}
        every = ((name, access) for name, own in stretches.items() for stretch in own for access in stretch.accesses)
        for name, access in every:
            function = self._bodies[name].function
            address = self.address(function, access)
            is_wide = function.register_bits(access.base) == 64
            is_global = access.statement.space != "shared" and is_wide
            own = address.modulo(sector_size) if is_global else address.all_bits
            bits[access.site] = own if own < 0 else own | self.lanes(function, access)
        return SiteProof.of(bits, self.parameters)

    def _definitions(self, value: Hashable) -> Iterable[Definition]:
        match value:
            case _Read():
                return [self._of_read(*value)]
            case _Path():
                return self._of_path(*value)
        assert isinstance(value, _Value)
        return self._of_value(value)

    def _of_read(self, body: FunctionBody, at: int, name: str) -> Definition:
        if value := body.value(at, name):
            is_register = body.function.register_type(name) is not None
            is_defined = not is_register or body.is_defined(at, value)
            is_address = not is_register and body.statements[at].verb not in ("ld", "call")
            return Definition([value]) if is_defined and not is_address else Definition(given=DATA)
        is_unknown = not _PLACE.match(name) if name[0] == "%" else name in body.undeclared
        return Definition(given=DATA if is_unknown else FIXED)

    def _of_path(self, body: FunctionBody, block: int) -> Iterator[Definition]:
        if (body, block) in self._split_blocks:
            yield Definition(given=DATA)
        for at in body.flow.controllers(block):
            branch = body.statements[at]
            index = [_Read(body, at, branch.operands[0])] if branch.verb == "brx" else []
            yield Definition(mixed=[*body.conditions(at), *index], given=DATA if branch.callee else FIXED)
        if body.function is self._kernel:
            yield Definition()
        elif calls := self._calls.get(body.function.name):
            yield from (Definition(mixed=caller.conditions(at)) for caller, at in calls)
        else:
            yield Definition(given=DATA)

    def _of_value(self, value: _Value) -> Iterator[Definition]:
        body, function = value.function, value.function.function
        for at in body.writers.get(value, ()):
            conditions = body.conditions(at)
            for definition in self._of_statement(body, at, value.name):
                yield definition._replace(mixed=[*definition.mixed, *conditions])
        if not function.register_type(value.name) and any(
            reader.verb in ("mov", "cvta") for reader in function.readers.get(value.name, ())
        ):
            # Anything may be stored through its address.
            yield Definition(given=DATA)
        if value.scope is function.scope and value.name in function.parameters:
            for caller, at in self._calls.get(function.name, ()):
                call = caller.statements[at]
                arguments = call.operands[call.operands.index(function.name) + 1].strip("()").split(",")
                yield Definition([_Read(caller, at, arguments[function.parameters.index(value.name)].strip())])

    def _of_statement(self, body: FunctionBody, at: int, result: str) -> list[Definition]:
        statement = body.statements[at]
        opcode, operands = statement.opcode, statement.operands[1:]

        def reads(*texts: str) -> list[Hashable]:
            return [_Read(body, at, name) for text in texts for name in NAME.findall(text)]

        if statement.callee in self._bodies:
            callee = self._bodies[statement.callee]
            return [Definition([_Value(callee, callee.function.scope, callee.results[statement.writes.index(result)])])]
        if statement.verb in ("ld", "st") and statement.space in ("param", "const"):
            return [self._of_parameter_access(body, at, result)]
        # In code that diverges, the thread that was to store a value may have exited.
        if (
            statement.verb == "ld"
            and statement.space == "shared"
            and body.function is self._kernel
            and not self._diverges
        ):
            return self._of_exchange(body, at, result)
        if not _PURE.match(opcode):
            return [Definition(given=DATA)]
        bits = body.function.register_bits(result)
        is_scalar = all(NAME.fullmatch(operand.removeprefix("-")) for operand in statement.operands)
        if is_scalar and (copy := _COPY.match(opcode)) and str(bits) in copy.groups():
            return [Definition(reads(*operands))]
        if is_scalar and _SUM.match(opcode):
            if statement.verb == "sub":
                return [Definition(reads(operands[0]), reads(operands[1]))]
            factors = 2 * (statement.verb == "mad")
            return [Definition(reads(*operands[factors:]), mixed=reads(*operands[:factors]))]
        if is_scalar and re.match(r"selp\.[bsu]64", opcode):
            return [Definition(reads(choice), mixed=reads(operands[2])) for choice in operands[:2]]
        if is_scalar and opcode in ("and.b32", "and.b64") and (mask := literal(operands[1])) is not None:
            return [Definition(reads(operands[0]), mask=mask % (1 << int(opcode[-2:])))]
        return [Definition(mixed=reads(*operands))]

    def _of_exchange(self, body: FunctionBody, at: int, result: str) -> list[Definition]:
        found, address = [], _Read(body, at, body.statements[at].reads[0])
        for store, name, is_whole in self._exchanges.stores_read(at, result) or ():
            value, place = _Read(body, store, name), _Read(body, store, body.statements[store].reads[0])
            others = [address, place, *body.conditions(store)]
            is_word = is_whole and body.statements[at].opcode.endswith("64")
            found.append(Definition([value], mixed=others) if is_word else Definition(mixed=[value, *others]))
        return found or [Definition(given=DATA)]

    def _of_parameter_access(self, body: FunctionBody, at: int, result: str) -> Definition:
        function, statement = body.function, body.statements[at]
        size = int(re.findall(r"\d+", statement.opcode)[-1]) // 8
        is_word = size == 8 and ".v" not in statement.opcode
        if statement.verb == "st":
            stored = [_Read(body, at, name) for name in NAME.findall(statement.operands[1])]
            return Definition(stored) if is_word else Definition(mixed=stored)
        results = parts(statement.operands[0])
        if ".v" in statement.opcode and len(results) == 1:
            return Definition(given=DATA)
        if results[0] in statement.writes and (place := constant_place(function, statement, results[0])):
            name, offset = place[0], place[1] + size * results.index(result)
            if statement.space == "param":
                return Definition(given=self.parameters.read(function.parameters.index(name), offset, size))
            # The host can set any other constant.
            return Definition(given=FIXED if name == ADDRESSES else DATA)
        address = address_of(statement.operands[1])
        if statement.space == "const" or not address or function.register_type(address[0]):
            return Definition(given=DATA)
        source = [_Read(body, at, address[0])]
        return Definition(source) if is_word else Definition(mixed=source)

    @cached_property
    def _calls(self) -> dict[str, list[tuple[FunctionBody, int]]]:
        """The calls of each function. None are given if one goes through a pointer, as it may reach any."""
        calls: dict[str, list[tuple[FunctionBody, int]]] = {}
        for body in self._bodies.values():
            for at, statement in enumerate(body.statements):
                if statement.callee:
                    if body.function.register_type(statement.callee):
                        return {}
                    calls.setdefault(statement.callee, []).append((body, at))
        return calls

    @cached_property
    def _split_blocks(self) -> set[tuple[FunctionBody, int]]:
        """Those in which timing may decide which lanes run together.

        `ptxas` takes a loop or a function that reads an atomic's result or volatile memory for one that waits. From
        there on, the parts of a warp need not meet again.
        """
        split: set[tuple[FunctionBody, int]] = set()
        for body in self._bodies.values() if self._diverges else ():
            function, flow = body.function, body.flow
            for at, statement in enumerate(body.statements):
                is_unused = statement.verb == "atom" and not function.readers.keys() & statement.writes
                if _WAITS.match(statement.opcode) and not is_unused and (body, flow.block(at)) not in split:
                    if function is not self._kernel:
                        return {(each, block) for each in self._bodies.values() for block in range(each.flow.blocks)}
                    if flow.block(at) in (later := flow.later_blocks(at)):
                        split.update((body, block) for block in later)
        return split


def _callers_of_exit(functions: Sequence[PtxFunction]) -> set[str]:
    """What a call may name if it may end the thread: functions, and the registers of indirect calls."""
    exits = [
        function.name
        for function in functions
        if function.kind == "func" and any(statement.verb == "exit" for statement in function.statements)
    ]
    if not exits:
        return set()
    callers: dict[str, list[str]] = {}
    for function in functions:
        for callee in filter(None, (statement.callee for statement in function.statements)):
            callers.setdefault(callee, []).append(function.name)
            exits += [callee] if function.register_type(callee) else []
    return set(reachable(exits, lambda name: callers.get(name, ())))
