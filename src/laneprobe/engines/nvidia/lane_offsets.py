"""Proves how far apart the lanes of a warp are in each address of a kernel, for one shape of block.

A register has one `LaneValue` for all its writes. That holds only if the lanes that read it together wrote it together.
So nothing is known of one that is written after a divergent branch, and read after the branch's ways have met.
"""

import math
import operator
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.nvidia import lane_values as values
from laneprobe.engines.nvidia.costs import WARP
from laneprobe.engines.nvidia.lane_values import EXACT, UNIFORM, LaneValue, constant, made
from laneprobe.isa.control_flow import ControlFlow
from laneprobe.isa.graphs import reachable
from laneprobe.isa.nvidia.ptx import NAME, PtxFunction, Statement, address_of, jumps, literal, parts

_KEEPS_UNIFORM = re.compile(
    r"(abs|add|and|bfe|bfi|bfind|brev|clz|cvta?|div|fma|lop3|mad|mad24|max|min|mov|mul|mul24|neg|not|or|popc|prmt|rcp"
    r"|rem|selp|setp?|shf|shl|shr|sqrt|sub|xor)\.(?!.*\b(cc|local)\b)"
)
_LOAD = re.compile(r"ld\.(?!.*\b(volatile|relaxed|acquire|cv|mmio)\b)")
_INTEGER = re.compile(r"(\w+)(?:\.(\w+))?\.(?:([bsu])(16|32|64)|pred)")
_CONVERSION = re.compile(r"cvt\.[su](16|32|64)\.([su])(16|32|64)")
_OF_BLOCK = re.compile(r"%(n?ctaid\.[xyz]|dynamic_smem_size)")
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_OF_EXACT = {"min": np.minimum, "max": np.maximum}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


class LaneOffsets:
    def __init__(self, kernel: PtxFunction, block: Sequence[int], addresses: Iterable[str]) -> None:
        """`addresses` are the registers and symbols that will be asked for."""
        self._kernel, self._statements = kernel, kernel.statements
        self._flow = ControlFlow(len(self._statements), leaving := jumps(kernel))
        self.threads, self._special = math.prod(block), _special_registers(block)
        self._writers: dict[str, list[int]] = {}
        self._readers: dict[str, list[int]] = {}
        for at, statement in enumerate(self._statements):
            for name in self._written(statement):
                self._writers.setdefault(name, []).append(at)
            for name in self._read(statement):
                self._readers.setdefault(name, []).append(at)
        self._values: dict[str, LaneValue | None] = {}
        self._divergent: set[int] = set()
        """The blocks that part of a warp may run."""
        self._branches = set(leaving)
        wanted = [*addresses, *(name for at in leaving for name in self._read(self._statements[at]))]
        self._wanted = set(reachable(filter(kernel.register_type, wanted), self._sources))
        self._solve()

    def of(self, operand: str) -> LaneValue | None:
        if self._kernel.register_type(operand):
            return self._values.get(operand)
        if (number := literal(operand)) is not None:
            return constant(number)
        is_symbol = bool(NAME.fullmatch(operand)) and operand[0] != "%"
        return UNIFORM if is_symbol or _OF_BLOCK.fullmatch(operand) else self._special.get(operand)

    def may_diverge(self, at: int) -> bool:
        """Whether a branch may leave only part of a warp to run the statement with this index."""
        return self._flow.block(at) in self._divergent

    def _written(self, statement: Statement) -> list[str]:
        names = (
            () if statement.verb in ("bar", "barrier", "brx") and ".red" not in statement.opcode else statement.writes
        )
        return list(filter(self._kernel.register_type, names))

    def _read(self, statement: Statement) -> list[str]:
        index = statement.writes if statement.verb == "brx" else ()
        return list(filter(self._kernel.register_type, (*statement.reads, *index, (statement.guard or "").lstrip("!"))))

    def _sources(self, name: str) -> list[str]:
        writers = (self._statements[at] for at in self._writers.get(name, ()))
        return [source for writer in writers if self._is_followed(writer) for source in self._read(writer)]

    def _solve(self) -> None:
        """Values start as the best that they could be, and only get worse."""
        self._waiting = deque(
            sorted({*self._branches, *(at for name in self._wanted for at in self._writers.get(name, ()))})
        )
        self._queued = set(self._waiting)
        while self._waiting:
            while self._waiting:
                self._queued.remove(at := self._waiting.popleft())
                self._visit(at)
            for name in self._wanted - self._values.keys():
                self._set(name, None)

    def _visit(self, at: int) -> None:
        statement = self._statements[at]
        results = self._wanted.intersection(self._written(statement))
        if not (results or at in self._branches):
            return
        if results and not self._is_followed(statement):
            value = None
        elif not all(name in self._values for name in self._read(statement)):
            return
        elif at in self._branches:
            if not all(map(self._is_uniform, self._read(statement))):
                self._diverge(at)
            return
        else:
            value = self._evaluate(statement) if self._is_uniform(statement.guard or "0") else None
        for name in results:
            before, bits = self._values.get(name, value), self._kernel.register_bits(name) or EXACT
            self._set(name, before and value and values.either(before, value, bits))

    def _set(self, name: str, value: LaneValue | None) -> None:
        before = self._values.get(name)
        if name not in self._values or (before and not (value and value.equals(before))):
            self._values[name] = value
            self._waiting += (readers := [at for at in set(self._readers.get(name, ())) if at not in self._queued])
            self._queued.update(readers)

    def _diverge(self, branch: int) -> None:
        self._branches.remove(branch)
        apart, meetings = self._flow.ways_from(branch)
        self._divergent |= apart
        for block in apart:
            for name, live in self._outliving.get(block, ()):
                if not meetings.isdisjoint(live):
                    self._set(name, None)

    @cached_property
    def _outliving(self) -> dict[int, list[tuple[str, set[int]]]]:
        """By block: the registers that it writes, each with the blocks at whose start it is live."""
        found: dict[int, list[tuple[str, set[int]]]] = {}
        for name in self._wanted & self._writers.keys():
            certain = [at for at in self._writers[name] if not self._statements[at].guard]
            if live := self._flow.live_blocks(self._readers.get(name, ()), certain):
                for block in set(map(self._flow.block, self._writers[name])):
                    found.setdefault(block, []).append((name, live))
        return found

    def _is_uniform(self, operand: str) -> bool:
        value = self.of(operand.lstrip("!"))
        return bool(value and value.is_uniform)

    def _is_followed(self, statement: Statement) -> bool:
        """Whether its result is the same in the lanes whose operands are."""
        if not _LOAD.match(statement.opcode):
            return bool(_KEEPS_UNIFORM.match(statement.opcode)) or statement.opcode == "shfl.sync.idx.b32"
        if statement.space == "param":
            return statement.reads[0] in self._kernel.parameters
        return statement.space in ("const", "global", "shared")

    def _evaluate(self, statement: Statement) -> LaneValue | None:
        result, *operands = statement.operands
        if statement.verb == "ld":
            address = address_of(operands[0])
            return UNIFORM if address and self._is_uniform(address[0]) else None
        if statement.verb == "shfl":
            return self.of(operands[0]) if NAME.fullmatch(result) and self._is_uniform(operands[0]) else None
        known = list(filter(None, map(self.of, operands)))
        # A conversion may fill a register that is wider than its type.
        is_whole = statement.verb != "cvt" or f"{self._kernel.register_bits(result)}." in statement.opcode
        is_plain = is_whole and NAME.fullmatch(result) and len(known) == len(operands)
        if is_plain and (value := _apply(statement.opcode, known)):
            return value
        return UNIFORM if all(self._is_uniform(part) for operand in operands for part in parts(operand)) else None


def _special_registers(block: Sequence[int]) -> dict[str, LaneValue]:
    """The lanes that the last warp lacks repeat the last thread."""
    count = math.prod(block)
    numbers = np.arange(count + -count % WARP, dtype=np.int64).reshape(-1, WARP)
    places = np.unravel_index(np.minimum(numbers, count - 1), tuple(block), order="F")
    found = {f"%tid.{axis}": LaneValue(place.astype(np.int64)) for axis, place in zip("xyz", places, strict=True)}
    found |= {f"%ntid.{axis}": constant(size) for axis, size in zip("xyz", block, strict=True)}
    return found | {"%laneid": LaneValue(numbers % WARP), "WARP_SZ": constant(WARP)}


def _apply(opcode: str, operands: Sequence[LaneValue]) -> LaneValue | None:
    if opcode in ("cvta.to.global.u64", "cvta.global.u64"):
        return operands[0]
    if conversion := _CONVERSION.fullmatch(opcode):
        bits, before = int(conversion[1]), int(conversion[3])
        value = values.widened(operands[0], before, conversion[2] == "s") if bits > before else operands[0]
        return value and made(*value, bits)
    if not (form := _INTEGER.fullmatch(opcode)):
        return None
    verb, mode, is_signed, bits = form[1], form[2], form[3] == "s", int(form[4] or 1)
    if verb in ("mul", "mad") and mode in ("lo", "wide"):
        first, second = (
            values.widened(factor, bits, is_signed) if mode == "wide" else factor for factor in operands[:2]
        )
        bits *= 1 + (mode == "wide")
        product = first and second and values.product(first, second, bits)
        return product and values.total(product, operands[2], bits) if verb == "mad" else product
    if verb == "setp" and mode in _COMPARISONS and len(operands) == 2:
        return _of_exact(_COMPARISONS[mode], operands, bits, is_signed, 1)
    return None if mode else _apply_plain(verb, operands, bits, is_signed)


def _apply_plain(verb: str, operands: Sequence[LaneValue], bits: int, is_signed: bool) -> LaneValue | None:
    """An integer instruction with no modifier."""
    first, last = made(*operands[0], bits), operands[-1]
    match verb, [_count(operand, bits) for operand in operands[1:]]:
        case "mov", _:
            return first
        case "add" | "sub", _:
            return values.total(first, last, bits, 1 if verb == "add" else -1)
        case "neg", _:
            return made(-first.offsets, first.zeros, bits)
        case "not", _:
            return made(~first.offsets, first.zeros, bits)
        case "and" | "or" | "xor", _:
            return values.bitwise(_BITWISE[verb], first, made(*last, bits), bits)
        case "shl", [int(count)]:
            return values.product(first, constant(1 << count), bits)
        case "shr", [int(count)]:
            return values.shifted_right(first, count, bits, is_signed)
        case "bfe", [int(start), int(length)] if not is_signed:
            shifted = values.shifted_right(first, start, bits, is_signed)
            return shifted and values.bitwise(np.bitwise_and, shifted, constant((1 << length) - 1), bits)
        case "bfe", [int(start), int(length)] if first.is_exact and 0 < length <= bits - start:
            return made(first.offsets >> start, EXACT, length)
        case "selp", _ if all(operand.is_exact for operand in operands):
            return made(np.where(last.offsets != 0, first.offsets, operands[1].offsets), EXACT, bits)
        case "selp", _ if last.is_uniform:
            return values.either(first, operands[1], bits)
        case "div" | "rem", _ if first.offsets.min() >= 0 and last.offsets.min() > 0:
            return _of_exact(operator.floordiv if verb == "div" else operator.mod, operands, bits, is_signed, bits)
    return _of_exact(_OF_EXACT[verb], operands, bits, is_signed, bits) if verb in _OF_EXACT else None


def _count(value: LaneValue, bits: int) -> int | None:
    """The value as a constant number of bits."""
    is_count = value.is_exact and value.offsets.size == 1 and 0 <= value.offsets.item() < bits
    return int(value.offsets.item()) if is_count else None


def _of_exact(
    operation: Callable[..., Array], operands: Sequence[LaneValue], bits: int, is_signed: bool, result_bits: int
) -> LaneValue | None:
    if not all(operand.is_exact for operand in operands):
        return None
    numbers = (made(*operand, bits).offsets if is_signed else values.unsigned(operand, bits) for operand in operands)
    return made(operation(*numbers).astype(np.int64), EXACT, result_bits)
