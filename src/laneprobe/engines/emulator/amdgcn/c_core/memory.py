"""Translates loads, stores and atomics."""

import re
from collections.abc import Iterator

import numpy as np

from laneprobe.engines.emulator.amdgcn.c_core.library import C
from laneprobe.engines.emulator.amdgcn.c_core.operands import register, require, source, uniform
from laneprobe.engines.emulator.amdgcn.opcodes.atomics import find_atomic
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.memory import offset_of
from laneprobe.engines.emulator.amdgcn.steps.transfer import half_of, is_signed, operation_of, roles_of
from laneprobe.engines.emulator.c_bridge import bank_rule
from laneprobe.isa.amd.instruction import Instruction, Operand, constant
from laneprobe.targets.operations import Operation, amd_operation, flat_in_lds, landing_in_lds
from laneprobe.toolchain.c_structs import Struct

_UPDATES: dict[object, int] = {
    np.add: C.ADD,
    np.subtract: C.SUBTRACT,
    np.fmin: C.MIN,
    np.fmax: C.MAX,
    np.bitwise_and: C.AND,
    np.bitwise_or: C.OR,
    np.bitwise_xor: C.XOR,
}
_ACTIONS = {"read": C.LOAD, "write": C.STORE, "read/write": C.UPDATE}


def translate_memory(instruction: Instruction, context: BindContext) -> Struct | None:
    family, operation = instruction.family, operation_of(instruction)
    if operation is None:
        return None
    op = C.Op(family=C.MEMORY)
    transfer, site = op.transfer, context.site(instruction, operation.space)
    transfer.site = -1 if site is None else site
    transfer.action, transfer.width = _ACTIONS[operation.direction], operation.width
    transfer.addresses, transfer.is_signed = operation.addresses, is_signed(instruction.mnemonic, operation.width)
    transfer.offsets[0] = instruction.number("offset")
    if family == "s":
        _scalar_load(op, instruction)
    elif family == "ds":
        _lds(op, instruction, operation, context)
    else:
        _vector_memory(op, instruction, operation, context)
    if half := half_of(instruction.mnemonic):
        op.results[0] = C.Result(index=transfer.registers[0], shift=half.shift, bits=half.bits)
    return op


def other_memories(op: Struct, instruction: Instruction, context: BindContext) -> Iterator[tuple[str, Struct]]:
    """The ops for a flat or buffer access whose lanes all go to scratch or to LDS, by the field that points to each."""
    name, action = instruction.mnemonic, op.transfer.action
    if op.family != C.MEMORY or not name.startswith(("flat_", "buffer_")):
        return
    is_flat, operation = name.startswith("flat_"), amd_operation(name)
    assert operation is not None

    def copy(addressing: int, site: int | None) -> Struct:
        other = C.Op.from_buffer_copy(op)
        other.transfer.addressing, other.transfer.site = addressing, -1 if site is None else site
        if is_flat:
            other.sources[0] = source(Operand("vector", op.sources[0].index), "u32")
        return other

    if action in (C.LOAD, C.STORE):
        scratch = copy(C.SCRATCH, None)
        scratch.transfer.leaves_gap, scratch.transfer.in_descriptor = C.SCRATCH_GAP, not is_flat
        yield "in_scratch", scratch
    if is_flat and (bank_class := flat_in_lds(name, operation).bank_class) in context.target.bank_rules:
        shared = copy(C.LDS, context.site(instruction, "lds"))
        shared.transfer.rule = bank_rule(context.target, bank_class)
        yield "in_lds", shared


def _scalar_load(op: Struct, instruction: Instruction) -> None:
    require(instruction.mnemonic.startswith("s_load_"))
    data, base, offset = instruction.operands
    op.family, op.transfer.addressing = C.SCALAR_LOAD, C.GLOBAL
    op.transfer.registers[0], op.sources[0] = register(data, "scalar", op.transfer.width // 4), uniform(base, "u64")
    if offset.kind == "constant":
        require(isinstance(offset.value, int) and abs(offset.value) < 1 << 31)
        op.transfer.offsets[0] += offset.value
    else:
        op.sources[1] = uniform(offset, "u32")


def _lds(op: Struct, instruction: Instruction, operation: Operation, context: BindContext) -> None:
    name, transfer = instruction.mnemonic, op.transfer
    require("addtid" not in name and operation.bank_class in context.target.bank_rules)
    (address,), destination, operands = roles_of(instruction, operation)
    transfer.addressing, op.sources[0] = C.LDS, source(address, "u32")
    transfer.rule = bank_rule(context.target, operation.bank_class)
    words = -(-operation.width // 4)
    if operation.addresses == 2:
        transfer.offsets[:] = [offset_of(instruction, operation, at) for at in (0, 1)]
    if operation.direction == "read/write":
        require(operation.addresses == 1)
        _update(op, name, destination, operands)
    elif destination is None:
        transfer.registers[: len(operands)] = [register(data, "vector", words) for data in operands]
    else:
        first = register(destination, "vector", words * operation.addresses)
        transfer.registers[:] = first, first + words
    if "_tr_" in name:
        require(re.search("b64_tr_b(8|16)", name))
        transfer.action, transfer.element_bytes = C.LOAD_TRANSPOSED, int(name.rpartition("_b")[2]) // 8


def _vector_memory(op: Struct, instruction: Instruction, operation: Operation, context: BindContext) -> None:
    transfer, roles, family = op.transfer, roles_of(instruction, operation), instruction.family
    first, *others = (constant(0) if operand.text == "off" else operand for operand in roles.address)
    if family == "buffer":
        transfer.addressing, op.sources[1].index = C.BUFFER, register(others[0], "scalar", 4)
        op.sources[0], op.sources[2] = source(first, "u32"), uniform(others[1], "u32")
    elif family == "scratch":
        transfer.addressing, transfer.leaves_gap = C.SCRATCH, C.SCRATCH_GAP
        op.sources[:2] = source(first, "u32"), uniform(others[0], "u32")
    elif family == "flat" or roles.address[1].text == "off":
        transfer.addressing, op.sources[0].index = C.GLOBAL, register(first, "vector", 2)
    else:
        transfer.addressing = C.GLOBAL_FROM_BASE
        op.sources[:2] = source(first, "u32"), uniform(others[0], "u64")
    if operation.direction == "read/write":
        _update(op, instruction.mnemonic, roles.destination, roles.data)
    elif moved := roles.destination or next(iter(roles.data), None):
        transfer.registers[0] = register(moved, "vector", -(-operation.width // 4))
    else:
        site, bank_class = context.site(instruction, "lds"), landing_in_lds(operation.width).bank_class
        require(family != "scratch" and bank_class in context.target.bank_rules)
        transfer.action, transfer.landing_site = C.LOAD_TO_LDS, -1 if site is None else site
        transfer.landing_rule = bank_rule(context.target, bank_class)


def _update(op: Struct, mnemonic: str, destination: Operand | None, data: list[Operand]) -> None:
    transfer = op.transfer
    atomic, words = find_atomic(mnemonic, transfer.width), transfer.width // 4
    if "pk_add" in mnemonic:
        transfer.update = C.ADD_BFLOATS if mnemonic.endswith("bf16") else C.ADD_HALVES
    elif atomic.dtype.kind == "f":
        require(atomic.update is np.add)
        transfer.update = C.ADD_FLOAT
    elif atomic.update in _UPDATES:
        transfer.update = _UPDATES[atomic.update]
    else:
        require(atomic.compares or re.search("_(swap|wrxchg)", mnemonic))
        transfer.update = C.SWAP_IF_EQUAL if atomic.compares else C.SWAP
    transfer.is_signed = atomic.dtype.kind == "i"
    transfer.registers[: len(data)] = [register(operand, "vector", words) for operand in data]
    if destination is not None:
        transfer.returns, op.results[0].index = True, register(destination, "vector", words)
