"""The registers that an instruction reads and writes: the floats that it makes, or its address and its data."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from laneprobe.engines.emulator.amdgcn.cells import (
    DTYPES,
    SCALARS,
    Cell,
    bytes_of,
    register_of,
    registers_of,
    size_of,
)
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.opcodes.scalar import SCALAR
from laneprobe.engines.emulator.amdgcn.opcodes.table import Opcode
from laneprobe.engines.emulator.amdgcn.steps.narrow import Conversion, conversion_of
from laneprobe.engines.emulator.amdgcn.steps.operands import WHOLE, TypedOperand
from laneprobe.engines.emulator.amdgcn.steps.packed import mixed_operands, packed_sides, with_addend
from laneprobe.engines.emulator.amdgcn.steps.textures import TEXTURE_READS
from laneprobe.engines.emulator.amdgcn.steps.transfer import half_of, operation_of, roles_of
from laneprobe.engines.emulator.amdgcn.steps.vector import VECTOR, result_field, vector_opcode, vector_sources
from laneprobe.engines.kernel_faults import Trap
from laneprobe.isa.amd.instruction import EXEC, SCC, VCC, Instruction, Operand, scalar
from laneprobe.targets.operations import Operation

# The operands whose values move between lanes. Any other source says where to.
LANE_MOVES = {
    "v_readfirstlane_b32": (1,), "v_readlane_b32": (1,), "v_writelane_b32": (0, 1), "ds_swizzle_b32": (1,),
    "v_swap_b32": (0, 1), "v_permlane16_swap_b32": (0, 1), "v_permlane32_swap_b32": (0, 1),
    "ds_bpermute_b32": (2,), "ds_permute_b32": (2,),
}  # fmt: skip
_IMPLICIT = {"scc": scalar(SCC), "nonzero": scalar(SCC), "exec": scalar(EXEC, 2), "vcc": scalar(VCC, 2)}
_WRITE_ONLY = ("s_getpc_", "s_memtime", "s_memrealtime", "s_getreg_", "s_movrels_")
_NAMES = {"cvt": "cast", "exp": "exp2", "log": "log2", "rsq": "rsqrt", "subrev": "sub"}
_PAIR = re.compile(r"v_cvt_pk(?:rtz)?_(b?f16)_(f32)|v_pack_b32_(f16)")
_ONE = Cell(None, "f32", code=0x3F800000)


class Use(NamedTuple):
    register: int
    operand: int | None
    """Its position in the instruction, if the text lists it."""
    word: int
    is_flag: bool
    """It holds a condition or a lane mask."""


@dataclass(frozen=True)
class Effects:
    reads: tuple[Use, ...] = ()
    writes: tuple[Use, ...] = ()
    is_partial: bool = False
    """Part of the destination keeps its value, so that is among the reads."""

    @cached_property
    def read_bytes(self) -> frozenset[int]:
        return frozenset(byte for use in self.reads for byte in bytes_of(use.register))

    @cached_property
    def written_bytes(self) -> frozenset[int]:
        return frozenset(byte for use in self.writes for byte in bytes_of(use.register))

    @cached_property
    def writes_exec(self) -> bool:
        return any(use.register - SCALARS in (EXEC, EXEC + 1) for use in self.writes)


def effects_of(instruction: Instruction) -> Effects:
    name, count = instruction.mnemonic, len(instruction.operands)
    if name in LANE_MOVES:
        written = (0, 1) if "swap" in name else (0,)
        return Effects(_listed(instruction, *LANE_MOVES[name]), _listed(instruction, *written))
    if name.startswith(_WRITE_ONLY) or name in TEXTURE_READS:
        return Effects((), _listed(instruction, 0))
    if opcode := SCALAR.get(name) or vector_opcode(name):
        results = opcode.results + ("exec",) * ("cmpx" in name)
        field, unused = result_field(instruction, opcode) if name[0] == "v" else (WHOLE, "")
        is_partial = field != WHOLE and unused == "UNUSED_PRESERVE" and results[0] != "mask"
        return _by_signature(instruction, results, opcode.sources + ("=",) * is_partial, is_partial)
    if not name.startswith("v_") or not count:
        return Effects()
    is_partial = name.startswith(("v_fma_mixlo", "v_fma_mixhi")) or _converts_part(instruction)
    reads = _listed(instruction, *range(not (is_partial or "fmac" in name), count))
    return Effects(reads, _listed(instruction, 0), is_partial)


def _converts_part(instruction: Instruction) -> bool:
    words = instruction.mnemonic.split("_")
    is_single = "pk" not in words and words[-2] == "f16"
    return words[1] == "cvt" and (is_single or ("pk" in words and words[-2] in ("fp8", "bf8", "fp4")))


def _by_signature(instruction: Instruction, results: tuple[str, ...], sources: tuple[str, ...], part: bool) -> Effects:
    positions = iter(range(len(instruction.operands)))

    def uses(kind: str) -> tuple[Use, ...]:
        if kind in _IMPLICIT:
            return _uses(_IMPLICIT[kind], None, is_flag=True)
        at = 0 if kind[0] == "=" else next(positions, None)
        return () if at is None else _uses(instruction.operands[at], at, kind == "mask")

    writes = tuple(use for kind in results for use in uses(kind))
    return Effects(tuple(dict.fromkeys(use for kind in sources for use in uses(kind))), writes, part)


def _listed(instruction: Instruction, *positions: int) -> tuple[Use, ...]:
    return tuple(use for at in positions for use in _uses(instruction.operands[at], at))


def _uses(operand: Operand, position: int | None, is_flag: bool = False) -> tuple[Use, ...]:
    return tuple(Use(register, position, word, is_flag) for word, register in enumerate(registers_of(operand)))


class FloatOp(NamedTuple):
    result: Cell
    operation: str
    sources: tuple[Cell, ...]
    """As the source has them, as far as the instruction shows that."""


def parts_of(instruction: Instruction, target: str) -> list[FloatOp]:
    """The float operations of an instruction, or none if it makes no float."""
    instruction = with_addend(instruction)
    name, operands = instruction.mnemonic, instruction.operands
    if conversion := conversion_of(instruction, target):
        return _narrow(operands[0], conversion)
    if pair := _PAIR.fullmatch(name):
        sources, narrow = sources_of(instruction, VECTOR[name]), pair[1] or pair[3]
        return [FloatOp(Cell.of(operands[0], narrow, 2 * at), "cast", (sources[at],)) for at in (0, 1)]
    if dot := re.fullmatch(r"v_dot2c?_f32_(b?f16)", name):
        factors = tuple(Cell.of(operand, dot[1], at) for operand in operands[1:3] for at in (0, 2))
        return [
            FloatOp(Cell.of(operands[0], "f32"), "dot", (*factors, Cell.of(operands[3 * ("dot2_" in name)], "f32")))
        ]
    if name.startswith("v_fma_mix"):
        result, *sources = map(_cell, mixed_operands(instruction))
        return [_part(result, "fma", sources)]
    opcode = VECTOR.get(name.replace("v_pk_", "v_"))
    if opcode is None or opcode.results[0] not in DTYPES:
        return []
    verb, kind = name.removeprefix("v_").removeprefix("pk_").rpartition("_f")[0], opcode.results[0]
    if name.startswith("v_pk_"):
        return [
            _part(Cell.of(operands[0], kind, size_of(kind) * at), verb, list(map(_cell, side)))
            for at, side in enumerate(packed_sides(instruction, opcode.sources))
        ]
    result = Cell.of(operands[0], kind, result_field(instruction, opcode)[0].shift // 8)
    return [_part(result, verb, sources_of(instruction, opcode))]


def sources_of(instruction: Instruction, opcode: Opcode) -> list[Cell]:
    """The source cells of an instruction in the table of the vector ALU, without its lane masks."""
    first, *others = (source for source in vector_sources(instruction, opcode) if source.kind != "mask")
    if instruction.mnemonic == "v_cvt_f32_bf16":
        first = first._replace(kind="bf16")
    return [_cell(first)._replace(shuffled=instruction.encoding == "dpp"), *map(_cell, others)]


def _cell(given: TypedOperand) -> Cell:
    return Cell.of(given.operand, given.kind, given.field.shift // 8)


def _part(result: Cell, verb: str, sources: list[Cell]) -> FloatOp:
    first = verb.partition("_")[0]
    operation = "fma" if re.match("fma|ma[dc]", first) else _NAMES.get(first, first)
    if verb.startswith("div_fixup"):
        sources = sources[:0:-1]
    elif first == "rcp":
        operation, sources = "div", [_ONE, *sources]
    elif first == "subrev":
        sources = sources[::-1]
    elif operation == "fma" and sources[2].constant == 0:
        operation, sources = "mul", sources[:2]
    elif operation == "fma" and abs(factor := sources[1].constant or 0) == 1:
        operation, sources = "add", [sources[0]._replace(negate=sources[0].negate != (factor < 0)), sources[2]]
    if operation == "add" and sources[0].negate != sources[1].negate:
        kept, taken = sorted(sources, key=lambda cell: cell.negate)
        operation, sources = "sub", [kept, taken._replace(negate=False)]
    return FloatOp(result, operation, tuple(sources))


def _narrow(destination: Operand, conversion: Conversion) -> list[FloatOp]:
    """Formats of under 8 bits hold no NaN and no infinity, so their bytes go as integers."""
    wide, narrow, sources, first = conversion.wide, conversion.narrow, conversion.sources, conversion.first
    scale = (Cell.of(conversion.scale, "f32"),) if conversion.scale else ()
    start, size = conversion.field.shift // 8, size_of(wide)
    if conversion.widens:
        bits, name = formats.bits_of(narrow), narrow if narrow in DTYPES else "u8"
        spans = [range(bits * at // 8, (bits * (at + 1) + 7) // 8) for at in range(first, first + conversion.values)]
        given = [tuple(Cell.of(sources[0], name, byte) for byte in span) + scale for span in spans]
        return [FloatOp(Cell.of(destination, wide, start + size * at), "cast", own) for at, own in enumerate(given)]
    if narrow not in DTYPES:
        return []
    cells = [Cell.of(operand, wide, at) for operand in sources for at in range(0, 4, size)]
    return [FloatOp(Cell.of(destination, narrow, start + at), "cast", (cells[at], *scale)) for at in (0, 1)]


@dataclass(frozen=True)
class Transfer:
    instruction: Instruction
    operation: Operation
    address: list[Operand]
    destination: Operand | None
    data: list[Operand]
    """What a store writes at each of its addresses, or the operands of an atomic."""

    @property
    def family(self) -> str:
        return self.instruction.family

    @property
    def pointer(self) -> int | None:
        """The register with the upper word of a global address."""
        if self.family in ("ds", "scratch"):
            return None
        return register_of(next(operand for operand in self.address if operand.count > 1)) + 1

    @property
    def loaded_registers(self) -> range:
        return registers_of(self.destination) if self.destination else range(0)

    @property
    def first_byte(self) -> int:
        """The offset of the data in its register."""
        half = half_of(self.instruction.mnemonic)
        return half.shift // 8 if half else 0

    @property
    def alignment(self) -> int:
        """The alignment that it needs. In ROCm's mode, plain loads and stores may have any address."""
        if self.operation.direction == "read/write":
            return self.operation.width
        return 4 if self.family == "s" else 8 if "b64_tr_" in self.instruction.mnemonic else 1


def describe(instruction: Instruction) -> Transfer | None:
    """An instruction's transfer, or None if it accesses no memory or is one that the emulator refuses."""
    operation = operation_of(instruction)
    if operation is None or (instruction.family == "s" and not re.match("s_(load|store)_", instruction.mnemonic)):
        return None
    try:
        return Transfer(instruction, operation, *roles_of(instruction, operation))
    except Trap:
        return None
