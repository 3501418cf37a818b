"""What memory instructions share: the role of each operand, and moving data between registers and memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn import storage
from laneprobe.engines.emulator.amdgcn.opcodes import atomics
from laneprobe.engines.emulator.amdgcn.steps.operands import (
    HIGH_HALF,
    LOW_HALF,
    BitField,
    Reader,
    insert,
    join_words,
    split_words,
)
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort
from laneprobe.engines.emulator.memory import MISSING, Piece, WildAddress
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import IllegalAddress, Trap, Unsupported
from laneprobe.isa.amd.instruction import Instruction, Operand
from laneprobe.measurements.sites import IN_SCRATCH, OUTSIDE_LDS, Unmeasured
from laneprobe.targets.operations import Operation, amd_operation

Transfer: TypeAlias = Callable[[Cohort, Sequence[Piece]], None]
"""Acts on the pieces of one access. Enabled lanes that are in none of them load zero."""

_VERBS = {"read": "reads", "write": "writes", "read/write": "updates"}
_DEEPER_STACK = "; an index is wrong, or calls go deeper than hipLimitStackSize allows"


class Roles(NamedTuple):
    """An instruction's operands. A load straight to LDS has only an address."""

    address: list[Operand]
    destination: Operand | None
    data: list[Operand]
    """What a store writes, or the operands of an atomic."""


def operation_of(instruction: Instruction) -> Operation | None:
    """As `amd_operation`, but scratch memory counts as global."""
    family, _, rest = instruction.mnemonic.partition("_")
    return amd_operation(f"global_{rest}" if family == "scratch" else instruction.mnemonic)


def moves_lds_directly(instruction: Instruction) -> bool:
    """Whether its data goes between global memory and LDS, through no register."""
    return "lds" in instruction.modifiers or "_lds_" in instruction.mnemonic


def roles_of(instruction: Instruction, operation: Operation) -> Roles:
    name, family, operands = instruction.mnemonic, instruction.family, list(instruction.operands)
    if family == "s":
        moved, *address = operands
        return Roles(address, moved, []) if operation.direction == "read" else Roles(address, None, [moved])
    if family == "ds":
        destination = operands.pop(0) if operation.direction == "read" or "_rtn" in name else None
        return Roles([] if "addtid" in name else [operands.pop(0)], destination, operands)
    if moves_lds_directly(instruction):
        if operation.direction != "read":
            raise Unsupported("a store from LDS")
        return Roles(operands[-3 if family == "buffer" else -2 :], None, [])
    if operation.direction == "read":
        return Roles(operands[1:], operands[0], [])
    returns = operation.direction == "read/write" and bool({"glc", "sc0"} & instruction.modifiers.keys())
    destination = None if not returns else operands[0] if family == "buffer" else operands.pop(0)
    data = operands.pop(0 if family == "buffer" else 1)
    compared = [replace(data, index=data.index + operation.width // 4)] if "cmpswap" in name else []
    return Roles(operands, destination, [*compared, data])


def in_global(
    waves: Cohort, site: int | None, operation: Operation, base: int, offsets: Array, active: Flags | None
) -> list[Piece]:
    """Find and measure an access at `base + offsets`."""
    if active is not None and not active.any():
        return []
    memory = waves.batch.context.memory
    try:
        if waves.batch.guard:
            pieces = waves.batch.guard(waves, "global", offsets.astype(np.int64) + base, active)
        elif operation.width == 4 and operation.direction != "write" and offsets.shape[1] == LANES:
            # The compiler makes an atomic on 8 or 16 bits from a load and an exchange of the word around them.
            pieces = memory.locate_words(base, offsets, active)
        else:
            pieces = memory.locate(base, offsets, active, operation.width)
    except WildAddress as wild:
        raise wild_access(waves, operation, wild.address, wild.position, offsets.shape[1]) from None
    counted = [piece for piece in pieces if piece.region.counted]
    if len(counted) == 1:
        waves.observe(site, operation, counted[0].offsets, counted[0].lanes, counted[0].region.device_address)
    elif counted:
        lanes = [np.asarray(piece.lanes) for piece in counted]
        addresses = np.select(lanes, [piece.offsets + piece.region.device_address for piece in counted])
        waves.observe(site, operation, addresses, np.any(lanes, axis=0))
    return pieces


def wild_access(waves: Cohort, operation: Operation, address: int, position: int, lanes: int) -> Trap:
    place = waves.batch.context.memory.describe(address)
    kind = Trap if address >> 32 in MISSING else IllegalAddress
    return kind(f"{_VERBS[operation.direction]} {operation.width} bytes {place}", *divmod(position, lanes))


def in_lds(
    waves: Cohort, instruction: Instruction, operation: Operation, addresses: Array, active: Flags | None
) -> list[Piece]:
    """Find an access to each wave's own block's LDS. Outside it, a GPU reads zeros and discards writes."""
    batch = waves.batch
    if batch.guard:
        return batch.guard(waves, "lds", addresses.view(np.int32).astype(np.int64), active)
    if active is not None:
        if not active.any():
            return []
        addresses = addresses * active
    lds, starts, width = Region("", 0, batch.lds, counted=False), batch.lds_starts[waves.rows], operation.width
    if int(addresses.max()) + width <= batch.lds_size:
        return [Piece(lds, addresses + starts, active)]
    batch.context.unmeasured.add(Unmeasured(instruction.location, instruction.mnemonic, OUTSIDE_LDS))
    enabled = np.ones((waves.size, LANES), bool) if active is None else active
    places = np.broadcast_to(addresses, enabled.shape)[..., None] + np.arange(width)
    is_inside = places < batch.lds_size
    whole = enabled & is_inside[..., -1]
    # Each stray lane gets a throwaway copy of its bytes, since a wide read may begin inside.
    copies = np.zeros(places.shape, np.uint8)
    copies[is_inside] = batch.lds[(places + starts[..., None])[is_inside]]
    offsets = np.arange(enabled.size).reshape(enabled.shape) * width
    strays = Piece(Region("", 0, copies.ravel(), counted=False), offsets, enabled & ~whole)
    return [Piece(lds, addresses * whole + starts, whole), strays] if whole.any() else [strays]


def in_scratch(
    waves: Cohort, instruction: Instruction, operation: Operation, addresses: Array, active: Flags | None
) -> list[Piece]:
    """Find an access to each lane's own scratch memory."""
    batch = waves.batch
    addresses = np.broadcast_to(addresses, (waves.size, LANES))
    if active is not None:
        if not active.any():
            return []
        addresses = addresses * active
    waves.emit_access("local", operation, addresses, active)
    if (highest := int(addresses.max())) + operation.width > batch.scratch_size:
        access = f"{_VERBS[operation.direction]} {operation.width} bytes at byte {highest:,} of the lane's scratch"
        reason = f"{access}, which holds {batch.scratch_size:,} bytes{_DEEPER_STACK}"
        raise IllegalAddress(reason, *divmod(int(addresses.argmax()), LANES))
    batch.context.unmeasured.add(unmeasured_scratch(instruction))
    starts = (waves.wave_numbers[:, None] * LANES + np.arange(LANES)) * batch.scratch_size
    if batch.guard:
        return batch.guard(waves, "scratch", addresses + starts, active)
    return [Piece(Region("", 0, batch.scratch, counted=False), addresses + starts, active)]


def unmeasured_scratch(instruction: Instruction) -> Unmeasured:
    return Unmeasured(instruction.location, instruction.mnemonic, IN_SCRATCH)


def gather(waves: Cohort, pieces: Sequence[Piece], width: int) -> Array:
    """The words that each lane loads, on the first axis."""
    if len(pieces) == 1 and (pieces[0].lanes is None or pieces[0].lanes is waves.lanes):
        return storage.load(pieces[0].region.data, pieces[0].offsets, width)
    words = np.zeros((-(-width // 4), waves.size, LANES), np.uint32)
    for region, offsets, lanes in pieces:
        words |= storage.load(region.data, offsets, width) * lanes
    return words


def scatter(waves: Cohort, pieces: Sequence[Piece], width: int, words: Array) -> None:
    memory = waves.batch.context.memory
    for region, offsets, lanes in pieces:
        chosen = words
        if lanes is not None:
            at = np.flatnonzero(lanes)
            offsets, chosen = offsets.take(at), words.reshape(len(words), -1).take(at, axis=1)
        memory.before_write(region, offsets, width)
        # LDS and scratch, which start at 0, are part of the waves' own state.
        before = storage.load(region.data, offsets, width) if memory.watching and region.start else None
        storage.store(region.data, offsets, width, chosen)
        if region.start and (before is None or (before != storage.load(region.data, offsets, width)).any()):
            memory.version += 1


def is_signed(mnemonic: str, width: int) -> bool:
    return width < 4 and any(part in mnemonic for part in ("sbyte", "sshort", "_i8", "_i16"))


def half_of(mnemonic: str) -> BitField | None:
    """The half of its register that a `d16` form moves."""
    return None if "d16" not in mnemonic else HIGH_HALF if mnemonic.endswith("_hi") else LOW_HALF


def extended(mnemonic: str, words: Array, width: int) -> Array:
    """Loaded words, with a short signed value's sign extended."""
    if is_signed(mnemonic, width):
        spare = 32 - 8 * width
        return np.asarray((words << spare).view(np.int32) >> spare).view(np.uint32)
    return words


def loader(mnemonic: str, destination: Operand, width: int) -> Transfer:
    registers = slice(destination.index, destination.index + destination.count)
    half = half_of(mnemonic)

    def load(waves: Cohort, pieces: Sequence[Piece]) -> None:
        words = extended(mnemonic, gather(waves, pieces, width), width)
        waves.write(registers, words if half is None else insert(waves.vectors[registers, waves.rows], half, words))

    return load


def storer(mnemonic: str, read: Reader, width: int) -> Transfer:
    if mnemonic.endswith("d16_hi"):
        return lambda waves, pieces: scatter(waves, pieces, width, read(waves) >> 16)
    return lambda waves, pieces: scatter(waves, pieces, width, read(waves))


def updater(mnemonic: str, destination: Operand | None, sources: Sequence[int], width: int) -> Transfer:
    """An atomic. `sources` holds the first register of each operand, and `destination` takes the old value."""
    atomic = atomics.find_atomic(mnemonic, width)

    def operand(waves: Cohort, at: int) -> Array:
        low = waves.vectors[at, waves.rows]
        return (low if width == 4 else join_words(low, waves.vectors[at + 1, waves.rows])).view(atomic.dtype).ravel()

    def update(waves: Cohort, pieces: Sequence[Piece]) -> None:
        operands = [operand(waves, at) for at in sources]
        found = np.zeros(waves.size * LANES, atomic.dtype)
        for region, offsets, lanes in pieces:
            at = slice(None) if lanes is None else np.flatnonzero(lanes)
            if np.bitwise_or.reduce(offsets, axis=None) % width:
                raise Trap(
                    f"needs an address that is a multiple of {width}", *divmod(int((offsets % width).argmax()), LANES)
                )
            cells = np.ndarray(len(region.data) // width, atomic.dtype, region.data)
            arguments = atomic, cells, offsets.ravel()[at] // width, [values[at] for values in operands]
            memory, changed = waves.batch.context.memory, True
            memory.before_write(region, offsets, width)
            if destination is None and not memory.watching:
                atomics.apply_unseen(*arguments)
            else:
                found[at], changed = atomics.apply(*arguments)
            memory.version += changed and region.start != 0
        if destination is not None:
            values = found.reshape(waves.size, LANES)
            words = values.view(np.uint32) if width == 4 else split_words(values)
            waves.write(slice(destination.index, destination.index + width // 4), words)

    return update
