"""Loads, stores, atomics and fences. Memory is sequentially consistent here, so ordering and caching change nothing."""

import re

from laneprobe.engines.emulator.ptx.family import Family
from laneprobe.engines.emulator.ptx.instruction import WIDE_BASE, Instruction
from laneprobe.engines.emulator.ptx.layout import C
from laneprobe.engines.emulator.ptx.registers import BITS, Operand
from laneprobe.engines.kernel_faults import Unsupported
from laneprobe.isa.nvidia.ptx import address_of, parts

MEMORY, ATOMICS = Family("memory.c"), Family("atomics.c")

_POLLS = ("volatile", "relaxed", "acquire", "mmio", "cv")
_HINT = re.compile(
    r"weak|volatile|relaxed|acquire|release|acq_rel|mmio|cta|cluster|gpu|sys|ca|cg|cs|lu|cv|wb|wt|nc"
    r"|L[12]::(evict_(normal|unchanged|first|last)|no_allocate|cache_hint|(64|128|256)B)"
)
_FENCE = re.compile(
    r"sc|acq_rel|acquire|release|cta|cluster|gpu|gl|sys|proxy|alias|async|global|shared::(cta|cluster)|mbarrier_init"
    r"|(tensormap|async)::generic|sync_restrict::shared::(cta|cluster)"
)
_UPDATES = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


def _drop(instruction: Instruction, modifiers: re.Pattern[str]) -> None:
    instruction.modifiers = [modifier for modifier in instruction.modifiers if not modifiers.fullmatch(modifier)]


def _address(instruction: Instruction, text: str) -> tuple[Operand, int, int]:
    """The address of a function's parameter is one of local memory."""
    space = instruction.take_space()
    if space == C.PARAMETER and not instruction.function.is_kernel and "::entry" not in instruction.statement.opcode:
        space = C.LOCAL
    return instruction.address(text.removesuffix(".unified"), space)


def _elements(instruction: Instruction, text: str) -> tuple[str, str]:
    """The type of the data's elements, and the name of their layout in C. Braces without `.vN` pack one value."""
    length, kind = int(instruction.take("v2", "v4", "v8")[1:] or 1), instruction.take_type()
    count = len(parts(text))
    if count > 8:
        raise Unsupported("so long a vector")
    if count != length:
        if length > 1:
            raise Unsupported("a vector register")
        kind = f"b{BITS[kind] // count}"
    return kind, f"{'s' if kind in ('s8', 's16') and instruction.verb != 'st' else 'b'}{BITS[kind]}"


@MEMORY.decodes("ld|ldu")
def _load(instruction: Instruction) -> None:
    polls = int(any(modifier in _POLLS for modifier in instruction.modifiers))
    _drop(instruction, _HINT)
    data, text = instruction.operands[:2]
    (kind, layout), address = _elements(instruction, data), _address(instruction, text)
    results, size = instruction.results(data, kind), BITS[kind] // 8
    name, offset = address_of(text) or ("", 0)
    if address[2] % WIDE_BASE == C.PARAMETER and size in (4, 8) and name in instruction.function.source.parameters:
        symbol = instruction.function.symbol(name, instruction.statement)
        if 0 <= offset <= symbol.size - size * len(results) and (symbol.address + offset) % size == 0:
            for at, result in enumerate(results):
                instruction.emit(f"parameter{8 * size}", result, symbol.address + offset + size * at)
            return
    instruction.emit("load_" + layout, *address, polls, *results)


@MEMORY.decodes("st")
def store(instruction: Instruction) -> None:
    _drop(instruction, _HINT)
    text, data = instruction.operands[:2]
    (kind, layout), address = _elements(instruction, data), _address(instruction, text)
    instruction.emit("store_" + layout, *address, *instruction.sources(data, kind))


@ATOMICS.decodes("atom|red")
def read_and_write(instruction: Instruction) -> None:
    _drop(instruction, _HINT)
    instruction.take("noftz"), instruction.take("v2", "v4", "v8")
    update, kind, operands = instruction.take(*_UPDATES), instruction.take_type(), list(instruction.operands)
    returned = operands.pop(0) if instruction.verb == "atom" else "_"
    address, values = _address(instruction, operands[0]), instruction.sources(operands[1], kind)
    if update == "cas":
        values += instruction.sources(operands[2], kind)
    function, written = instruction.function, instruction.statement.writes
    is_read = any(name in function.source.readers or name in function.passed_registers for name in written)
    results = instruction.results(returned, kind) if returned != "_" and is_read else []
    is_bitwise = update not in ("min", "max") and kind[0] in "su"
    name = f"{update}_{f'b{BITS[kind]}' if is_bitwise else kind}"
    instruction.emit(name, *address, len(parts(operands[1])), len(results), *results, *values)


@MEMORY.decodes("fence|membar")
def _fence(instruction: Instruction) -> None:
    _drop(instruction, _FENCE)
    instruction.emit("nothing")


@MEMORY.decodes("prefetch|prefetchu|applypriority|discard")
def _hint(instruction: Instruction) -> None:
    _drop(instruction, _HINT)
    instruction.take_space(), instruction.take("L1", "L2", "tensormap")
    instruction.emit("nothing")


@MEMORY.decodes("createpolicy")
def _create_policy(instruction: Instruction) -> None:
    _drop(instruction, _HINT)
    instruction.take("fractional", "range", "cvt"), instruction.take("L2"), instruction.take_space()
    instruction.emit("create_policy", instruction.result(instruction.operands[0], instruction.take_type()))
