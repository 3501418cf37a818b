"""What a GPU gives a kernel at its start: the argument block, the dispatch packet and the first registers."""

import struct
from dataclasses import replace
from functools import partial

import numpy as np

from laneprobe.engines.emulator.amdgcn.steps.memory import PER_LANE_DESCRIPTOR
from laneprobe.engines.emulator.amdgcn.waves import LANES, Batch, pack_lanes
from laneprobe.engines.emulator.grid_barrier import as_grid_barrier
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.memory import NO_HEAP, NO_PRINTF_BUFFER
from laneprobe.engines.events import C, EventBatch, EventStream
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.isa.amd.instruction import EXEC, MODE, PRIVATE_APERTURE, SHARED_APERTURE
from laneprobe.isa.amd.program import DATA_BASE, RUNTIME_BASE, Program

ARGUMENTS_BASE, _PACKET, _QUEUE, _GRID, HOSTCALL_BASE = (RUNTIME_BASE + (at << 24) for at in range(5))
_PADDING = 256
"""Wide scalar loads may run past the last argument."""


def lds_bytes(program: Program, launch: GridLaunch) -> int:
    """The LDS of each block."""
    return program.descriptor.get("group_segment_fixed_size", 0) + launch.dynamic_shared


class Startup:
    def __init__(self, program: Program, launch: GridLaunch) -> None:
        self._program, self._launch = program, launch
        self._argument_block = self._pack_arguments()
        self._user_words = np.array(self._user_registers(), np.uint32)[:, None]
        thread = np.arange(-(-launch.threads // LANES) * LANES, dtype=np.uint32).reshape(-1, LANES)
        x, y, _ = launch.block
        self._thread_ids = thread % x | (thread // x % y) << 10 | (thread // (x * y)) << 20
        # A GPU gives only the axes that the kernel asks for, and one that asks for x alone masks nothing.
        self._thread_ids &= (1 << 10 * (program.descriptor.get("system_vgpr_workitem_id", 2) + 1)) - 1
        self._exec = pack_lanes(thread < launch.threads)
        given = [axis for axis in "xyz" if program.descriptor.get(f"system_sgpr_workgroup_id_{axis}", axis == "x")]
        first = program.descriptor.get("user_sgpr_count", len(self._user_words))
        self.block_id_registers = [first + given.index(axis) if axis in given else -1 for axis in "xyz"]
        """The scalar register that takes each of a block's x, y and z, or -1."""
        self._info_register = first + len(given)

    def regions(self, events: EventStream | None, logs_hidden_arguments: bool) -> list[Region]:
        launch, descriptor = self._launch, self._program.descriptor
        threads = (blocks * size % (1 << 32) for blocks, size in zip(launch.grid, launch.block, strict=True))
        sizes = descriptor.get("private_segment_fixed_size", 0), lds_bytes(self._program, launch)
        packet = struct.pack("<6H5I4Q", 2, 3, *launch.block, 0, *threads, *sizes, 0, ARGUMENTS_BASE, 0, 0)
        queue = bytes(0x40) + struct.pack("<2I", SHARED_APERTURE, PRIVATE_APERTURE)
        # The device library's `mg_info`, for one grid on one GPU.
        grid = struct.pack("<Q2I2Q3I", 0, 0, 1, 0, launch.blocks * launch.threads, 0, 0, launch.blocks % (1 << 32))
        own = {ARGUMENTS_BASE: self._argument_block, _PACKET: packet, _QUEUE: queue}
        regions = [_own_region(start, data, counted=logs_hidden_arguments) for start, data in own.items()]
        if events and logs_hidden_arguments:
            events.edit = partial(self._drop_explicit_arguments, regions[0].device_address)
        if launch.cooperative:
            regions.append(as_grid_barrier(_own_region(_GRID, grid, counted=True), events))
        start, size = self._program.image
        regions += [replace(Region.of_host("", start, size), placed_at=start)] if size else []
        return [*regions, Region("", DATA_BASE, np.frombuffer(bytearray(self._program.data), np.uint8))]

    def _drop_explicit_arguments(self, start: int, batch: EventBatch) -> None:
        """Takes the site from each load that ends before the hidden arguments. One load may cover both kinds."""
        program, rows = self._program, batch.rows
        hidden = (argument.offset for argument in program.arguments if argument.kind.startswith("hidden_"))
        first_hidden = min(hidden, default=program.argument_bytes + _PADDING)
        loads = np.flatnonzero(rows["space"] == C.GLOBAL_SPACE)
        ends = batch.addresses[loads, batch.active(loads).argmax(axis=1)] + rows["width"][loads] - start
        rows["site"][loads[(ends > 0) & (ends <= first_hidden)]] = -1

    def prepare(self, batch: Batch) -> None:
        """Sets the batch's registers for its blocks."""
        per_block = batch.waves_per_block
        blocks = batch.size // per_block
        scalars, descriptor = batch.scalars, self._program.descriptor
        scalars[:] = 0
        scalars[: len(self._user_words)] = self._user_words
        for register, ids in zip(self.block_id_registers, batch.block_ids, strict=True):
            if register >= 0:
                scalars[register] = ids.repeat(per_block)
        if descriptor.get("system_sgpr_workgroup_info"):
            scalars[self._info_register] = per_block | (np.arange(batch.size) % per_block == 0) << 31
        scalars[EXEC : EXEC + 2].reshape(2, blocks, per_block)[:] = self._exec[:, None]
        scalars[MODE] = self._program.initial_mode
        batch.vectors[0].reshape(blocks, per_block, LANES)[:] = self._thread_ids

    def _pack_arguments(self) -> bytes:
        launch, program = self._launch, self._program
        hidden = {
            "hidden_hostcall_buffer": HOSTCALL_BASE,
            "hidden_dynamic_lds_size": launch.dynamic_shared,
            "hidden_grid_dims": 3,
            "hidden_queue_ptr": _QUEUE,
            "hidden_shared_base": SHARED_APERTURE,
            "hidden_private_base": PRIVATE_APERTURE,
            "hidden_multigrid_sync_arg": _GRID * launch.cooperative,
            "hidden_heap_v1": NO_HEAP,
            "hidden_printf_buffer": NO_PRINTF_BUFFER,
        }
        for axis, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
            hidden |= {f"hidden_block_count_{axis}": blocks, f"hidden_group_size_{axis}": threads}
        if [argument.size for argument in program.explicit_arguments] != [len(value) for value in launch.arguments]:
            raise KernelFault(f"the arguments of this launch do not have the sizes that kernel {program.name} declares")
        block = bytearray(program.argument_bytes)
        given = iter(launch.arguments)
        for offset, size, kind, _ in program.arguments:
            block[offset : offset + size] = (
                hidden.get(kind, 0).to_bytes(size, "little") if kind.startswith("hidden_") else next(given)
            )
        return bytes(block)

    def _user_registers(self) -> list[int]:
        block = self._argument_block + bytes(_PADDING)
        loaded = [int.from_bytes(block[at : at + 4], "little") for at in preloaded(self._program).values()]
        return _offered(self._program) + loaded


def _own_region(start: int, data: bytes, counted: bool) -> Region:
    return Region("", start, np.frombuffer(bytearray(data) + bytes(_PADDING), np.uint8), counted)


def preloaded(program: Program) -> dict[int, int]:
    """The scalar registers that start with a word of the argument block, each with that word's offset."""
    length, offset = (program.descriptor.get(f"user_sgpr_kernarg_preload_{name}", 0) for name in ("length", "offset"))
    first = len(_offered(program))
    return {first + word: 4 * (offset + word) for word in range(length)}


def _offered(program: Program) -> list[int]:
    # In the order that the hardware loads them. Scratch has no address of its own here, so its bases are 0.
    offers = {
        "private_segment_buffer": [0, 0, 0xFFFFFFFF, PER_LANE_DESCRIPTOR],
        "dispatch_ptr": _words(_PACKET),
        "queue_ptr": _words(_QUEUE),
        "kernarg_segment_ptr": _words(ARGUMENTS_BASE),
        "dispatch_id": _words(0),
        "flat_scratch_init": _words(0),
        "private_segment_size": [program.descriptor.get("private_segment_fixed_size", 0)],
    }
    return [word for name, offer in offers.items() if program.descriptor.get(f"user_sgpr_{name}") for word in offer]


def _words(value: int) -> list[int]:
    return [value & 0xFFFFFFFF, value >> 32]
