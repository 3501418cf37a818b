"""One launch of a program: the memory of its blocks, and what Python does when C comes back."""

import ctypes
import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.block_queue import BlockQueue
from laneprobe.engines.emulator.c_bridge import RegionTable, c_blocks
from laneprobe.engines.emulator.executable import Executable, fault_at, over_step_limit
from laneprobe.engines.emulator.grid import Runner, RunningBatch, waves_of
from laneprobe.engines.emulator.grid_barrier import as_grid_barrier
from laneprobe.engines.emulator.launch import BlockBatch, GridLaunch, LaunchContext
from laneprobe.engines.emulator.number_range import RangeWatch, operation_named
from laneprobe.engines.emulator.ptx.layout import C, aligned_bytes
from laneprobe.engines.emulator.ptx.module import SHARED_START
from laneprobe.engines.emulator.ptx.program import Program
from laneprobe.engines.emulator.ptx.system_calls import SystemCalls, frame_of
from laneprobe.engines.emulator.ptx.undefined_reads import UndefinedTable
from laneprobe.engines.emulator.threads.pool import ThreadModel
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import IllegalAddress, KernelFault, MisalignedAddress, Trap, WildAccess
from laneprobe.isa.demangler import demangled
from laneprobe.measurements.faults import Lane
from laneprobe.toolchain.c_structs import Struct, address_of

_LANES = 32
_DEEPEST_CALLER = 64
_SHARED_GRANULE = 128
_FP8_OPS = {"narrow_e4m3_with": "float8_e4m3fn", "narrow_e5m2_with": "float8_e5m2"}
_STACK_FACTOR = 8
"""A recursive call saves more registers here than on the GPU, so a stack is this many times its stated size."""


class PtxRunner(Runner):
    def __init__(
        self, kernel: Executable, program: Program, launch: GridLaunch, context: LaunchContext, step_limit: int
    ) -> None:
        self.kernel, self.program, self.context = kernel, program, context
        target, warps = kernel.target, waves_of(kernel.target, launch)
        shared = program.module.shared_memory.end + launch.dynamic_shared
        if shared - SHARED_START > target.shared_bytes:
            needs = f"{shared - SHARED_START:,} bytes of shared memory"
            raise KernelFault(f"kernel {kernel.name} needs {needs}, more than {target.name} has")
        self._parameters, self._thread_ids = _parameters(program, launch), _thread_ids(launch, warps)
        self.struct = struct = C.Launch(
            ops=address_of(program.ops),
            op_count=len(program.ops),
            constants=program.constants.ctypes.data + len(program.constants),
            parameters=address_of(self._parameters),
            parameter_bytes=len(self._parameters),
            thread_ids=address_of(self._thread_ids),
            grid=tuple(launch.grid),
            block=tuple(launch.block),
            cluster=tuple(launch.cluster),
            threads=launch.threads,
            warps_per_block=warps,
            cluster_size=math.prod(launch.cluster),
            addresses_have_ranks=program.module.names_clusters,
            multiprocessors=target.compute_units,
            register_bytes=program.register_bytes,
            state_bytes=program.module.block_state.take(0, 64),
            frame_bytes=program.kernel.frame_size.offset,
            stack_bytes=program.stack_bytes + program.has_dynamic_stack * _STACK_FACTOR * (launch.stack + 15 & -16),
            shared_start=SHARED_START,
            shared_end=shared + -shared % _SHARED_GRANULE,
            tracks_shared=context.undefined.tracks_shared,
            dynamic_shared_bytes=launch.dynamic_shared,
            step_limit=min(step_limit, 1 << 63),
        )
        self.sizes = {
            "blocks": ctypes.sizeof(C.Block),
            "warps": warps * ctypes.sizeof(C.Warp),
            "registers": warps * struct.register_bytes,
            "shared": struct.shared_end << struct.tracks_shared,
            "state": struct.state_bytes,
            "local": warps * _LANES * struct.stack_bytes,
            "running": 4,
            "free": 4,
        }
        """The bytes that a block takes of each of a batch's arrays."""
        super().__init__(target, launch, sum(self.sizes.values()), len(program.ops))
        if launch.cooperative:
            self.most_batches = -(-self.blocks // self.batch_blocks)
            self._add_grid_workspace()
        context.memory.add(program.module.regions)
        self.regions, self._observer = RegionTable(context.memory), kernel.observer(context, warps)
        struct.regions, struct.observer = self.regions.address, self._observer.address
        self.system_calls = SystemCalls(program, context, self.regions)
        self._spare: list[dict[str, Array]] = []
        self._undefined = UndefinedTable(context.undefined, program, struct)
        if context.ranges:
            self._watch_ranges(context.ranges)

    def start(self, queue: BlockQueue, room: int, is_alone: bool) -> RunningBatch:
        if not self._spare:
            self._spare.append({name: aligned_bytes(size * self.batch_blocks) for name, size in self.sizes.items()})
        # Threads may have run the start of a batch. That must not change which blocks are resident together.
        return _PtxBatch(self, queue.take(self.batch_blocks - queue.started % self.batch_blocks), self._spare.pop())

    def thread_model(self) -> ThreadModel | None:
        """Ranges and perturbed reads are recorded in the order in which they come."""
        if self.struct.largest_beyond or self.struct.undefined:
            return None
        program, unit = self.program, self.struct.cluster_size
        return ThreadModel(program.core, program.cache, self.struct, self.regions, self._observer, unit)

    def retire(self, batch: RunningBatch) -> None:
        assert isinstance(batch, _PtxBatch)
        self._spare.append(batch.arrays)

    def close(self) -> None:
        self._observer.hand_over()
        self._undefined.hand_over()
        self.context.has_overflowed = bool(self.struct.has_overflowed)
        if watch := self.context.ranges:
            for at in np.flatnonzero(self._largest_beyond).tolist():
                _, name, _, _, statement = self.program.steps[at]
                value, dtype = float(self._largest_beyond[at]), _FP8_OPS.get(name, "float16")
                watch.note(statement.location, operation_named(statement.opcode), value, dtype)

    def fault(self, warp: Struct, place: int, lane: int | None, reason: str) -> KernelFault:
        """Within a library's function, it is placed at the line of the user's that called that."""
        steps, thread = self.program.steps, _lowest(warp.active or warp.live) if lane is None else lane
        locations = [steps[at].statement.location for at in (place, *islice(_calls(warp, thread), _DEEPEST_CALLER))]
        location = next((location for location in locations if location.is_users), locations[0])
        name, block, cause = demangled(self.kernel.name), warp.origin.block, self.struct.cause
        fault = fault_at(location, reason, name, self.kernel.target, block, warp.index, lane)
        if lane is not None and cause in (C.WILD_ADDRESS, C.OUTSIDE_SHARED):
            is_shared, who = cause == C.OUTSIDE_SHARED, Lane(tuple(block), warp.index * _LANES + lane)
            address = ctypes.c_int32(self.struct.detail).value if is_shared else self.struct.detail
            opcode = steps[place].statement.opcode.removeprefix("observe.")
            fault.access = WildAccess(location, opcode, who, address, is_shared)
        return fault

    def _watch_ranges(self, watch: RangeWatch) -> None:
        self._largest_beyond = np.zeros(len(self.program.ops), np.float32)
        self.struct.largest_beyond = address_of(self._largest_beyond)
        if watch.widens:
            self._widens = np.array([watch.widens_at(step.statement.location) for step in self.program.steps])
            self.struct.widens = address_of(self._widens)

    def _add_grid_workspace(self) -> None:
        """`grid.sync()` counts arrivals in memory of the driver's, which two special registers point to."""
        workspace = aligned_bytes(8)
        start = workspace.ctypes.data
        self.context.memory.add([as_grid_barrier(Region("", start, workspace), self.context.events)])
        self.struct.environment[1:3] = divmod(start, 1 << 32)


class _PtxBatch(RunningBatch):
    announces_blocks = True

    def __init__(self, runner: PtxRunner, blocks: BlockBatch, arrays: dict[str, Array]) -> None:
        super().__init__(runner.context.memory, blocks)
        self._runner, self.arrays, self._source = runner, arrays, c_blocks(blocks)
        self._struct = C.Batch(ctypes.addressof(runner.struct), ctypes.addressof(self._source))
        for name, array in arrays.items():
            setattr(self._struct, name, address_of(array))

    @property
    def resident_blocks(self) -> int:
        """It counts as whole, also if threads have run its start."""
        return self._runner.batch_blocks

    @property
    def finished(self) -> bool:
        return bool(self._struct.started_blocks == self._source.count and not self._struct.running_count)

    def advance(self) -> None:
        launch, context, status = self._runner.struct, self._runner.context, None
        self._struct.is_waiting = False
        while status != C.NEXT:
            launch.version, launch.watching, before = (
                context.memory.version,
                context.memory.watching,
                launch.instructions,
            )
            status = self._runner.program.core.advance(ctypes.byref(self._struct))
            context.memory.version = launch.version
            context.instructions += launch.instructions - before
            if status == C.FAILED:
                self._serve_or_raise(launch)
            context.attend()
        self.waiting = bool(self._struct.is_waiting)

    def state(self) -> list[Array]:
        blocks = self._struct.used_slots * self._runner.struct.cluster_size
        used = {name: self.arrays[name][: blocks * size] for name, size in self._runner.sizes.items()}
        used["warps"] = used["warps"].reshape(-1, ctypes.sizeof(C.Warp))[:, C.Warp.steps.size :]
        return list(used.values())

    def no_progress(self, reason: str) -> KernelFault:
        count = self._struct.used_slots * self._runner.struct.cluster_size * self._runner.waves_per_block
        warps = [warp for warp in (C.Warp * count).from_buffer(self.arrays["warps"]) if warp.live]
        warp = next((warp for warp in warps if any(warp.last_polled)), warps[0])
        lanes = warp.live & ~(warp.at_barrier | warp.at_join) or warp.live
        return self._runner.fault(warp, warp.places[_lowest(lanes)], None, reason)

    def _serve_or_raise(self, launch: Struct) -> None:
        runner, warp = self._runner, C.Warp.from_address(launch.stopped_warp)
        if launch.cause == C.OVER_LIMIT:
            raise runner.fault(warp, launch.place, None, over_step_limit(runner.kernel.target, launch.step_limit))
        try:
            if launch.cause == C.SYSTEM_CALL:
                runner.system_calls.serve(warp, launch.place, launch.detail)
                launch.is_served = True
            elif launch.cause == C.WILD_ADDRESS and runner.system_calls.find_more(launch.detail):
                return
            elif launch.cause != C.NEEDS_ATTENTION:
                raise self._trap(launch, warp)
        except Trap as trap:
            reason = f"{runner.program.steps[launch.place].statement.opcode} {trap}".removeprefix("observe.")
            is_call = runner.program.steps[launch.place].name == "call_host"
            fault = runner.fault(warp, launch.place, trap.lane, str(trap) if is_call else reason)
            fault.trap = type(trap)
            raise fault from None

    def _trap(self, launch: Struct, warp: Struct) -> Trap:
        message, lane = ctypes.string_at(launch.message).decode(), None if launch.lane < 0 else launch.lane
        if launch.cause == C.LEFT_OUT:
            return self._runner.program.module.lacks[int(launch.detail)]
        if launch.cause == C.WILD_ADDRESS:
            return IllegalAddress(f"{message} {self._runner.context.memory.describe(launch.detail)}", lane=lane)
        if launch.cause == C.DEADLOCK:
            message = f"is a deadlock: {_what_is_missing(warp, launch.lane)}"
        kinds: dict[int, type[Trap]] = {
            C.ILLEGAL_ADDRESS: IllegalAddress,
            C.OUTSIDE_SHARED: IllegalAddress,
            C.MISALIGNED: MisalignedAddress,
        }
        return kinds.get(launch.cause, Trap)(message, lane=lane)


def _lowest(lanes: int) -> int:
    return (lanes & -lanes).bit_length() - 1


def _calls(warp: Struct, lane: int) -> Iterator[int]:
    """The ops by which a lane came to its function, latest first."""
    launch, frame = C.Launch.from_address(warp.launch), frame_of(warp, lane)
    while 0 < frame <= launch.stack_bytes - ctypes.sizeof(C.Link):
        link = C.Link.from_address(warp.local + lane * launch.stack_bytes + frame)
        if link.call >= launch.op_count:
            return
        yield link.call
        frame = link.frame


def _what_is_missing(warp: Struct, lane: int) -> str:
    if warp.gathering >> lane & 1:
        return "it waits for lanes of its warp that wait elsewhere"
    if not warp.at_barrier >> lane & 1:
        return "it waits for something that no thread is left to do"
    if warp.is_split_between_barriers:
        return "the lanes of one warp wait at different barriers"
    block = C.Block.from_address(warp.block)
    barrier = block.barriers[warp.barrier]
    expected = barrier.expected or _LANES * block.live_warps
    return f"barrier {warp.barrier} has {barrier.arrived} of its {expected} threads, and no other can arrive"


def _parameters(program: Program, launch: GridLaunch) -> Array:
    if len(launch.arguments) != len(program.module.parameters):
        given = f"{len(program.module.parameters)} parameters, but was launched with {len(launch.arguments)}"
        raise KernelFault(f"kernel {program.name} has {given}")
    memory = aligned_bytes(program.module.parameter_memory.end)
    for symbol, argument in zip(program.module.parameters, launch.arguments, strict=True):
        memory[symbol.address :][: symbol.size] = np.frombuffer(
            argument[: symbol.size].ljust(symbol.size, b"\0"), np.uint8
        )
    return memory


def _thread_ids(launch: GridLaunch, warps: int) -> Array:
    threads, (width, height, _) = np.arange(warps * _LANES, dtype=np.uint32).reshape(warps, _LANES), launch.block
    return np.stack([threads % width, threads // width % height, threads // (width * height)], 1).astype(np.uint32)
