"""A loaded AMD kernel, and the batches of one launch of it."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.atomics import Atomics
from laneprobe.engines.emulator.amdgcn.c_core.code import CoreCode
from laneprobe.engines.emulator.amdgcn.c_core.groups import GROUP_WAVES, GroupScheduler
from laneprobe.engines.emulator.amdgcn.c_core.launch import CoreLaunch
from laneprobe.engines.emulator.amdgcn.c_core.library import Library
from laneprobe.engines.emulator.amdgcn.data_flow import data_flow
from laneprobe.engines.emulator.amdgcn.hostcall import Hostcalls
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.runs import Runs, basic_blocks
from laneprobe.engines.emulator.amdgcn.scheduler import Scheduler
from laneprobe.engines.emulator.amdgcn.startup import HOSTCALL_BASE, Startup, lds_bytes
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.memory import second_offset
from laneprobe.engines.emulator.amdgcn.steps.transfer import moves_lds_directly
from laneprobe.engines.emulator.amdgcn.waves import LANES, Batch
from laneprobe.engines.emulator.block_queue import BlockQueue, Spans
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.grid import Runner, RunningBatch, waves_of
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.threads.pool import ThreadModel
from laneprobe.engines.events import ListedInstruction
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.arrays import KernelArrays
from laneprobe.measurements.sites import Block, Site
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation, Space, amd_operation, flat_in_lds, landing_in_lds

_STRETCH_INSTRUCTIONS, _FIRST_STRETCH_BLOCKS, _MOST_STRETCH_BLOCKS = 1 << 20, 64, 1 << 14
"""C is given groups for about so many instructions at a time. That does not change their order."""


class AmdgcnExecutable(Executable):
    def __init__(
        self,
        program: Program,
        target: Target,
        measures: Callable[[Block], bool] | None = None,
        library: Library | None = None,
        events: Collection[int] = (),
    ) -> None:
        """`measures` picks the basic blocks whose visits are observed. With no `library`, numpy runs everything."""
        super().__init__(program.name, target)
        self.program = program
        self.instructions = [
            ListedInstruction(each.mnemonic, each.location, partial(data_flow, each)) for each in program.instructions
        ]
        blocks, marks = {}, {}
        for number, (mark, block) in enumerate(basic_blocks(program) if measures else ()):
            if measures and measures(block):
                blocks[number], marks[mark] = block, number
        sites: list[Site] = []
        numbers: dict[tuple[int, Space], int] = {}
        for instruction in program.instructions:
            for side in _sides(instruction):
                numbers[instruction.address, side.space] = len(sites)
                sites.append(Site(instruction.location, instruction.mnemonic, side, second_offset(instruction, side)))
        self.sites, self.blocks = sites, blocks
        self.runs = Runs(BindContext(program, target, numbers, marks, events, Atomics(program)))
        self.code = None if library is None else CoreCode(self.runs, library)

    @property
    def arrays(self) -> KernelArrays:
        return self.program.arrays()

    def shared_addresses(self, launch: GridLaunch) -> range:
        return range(lds_bytes(self.program, launch))

    def prepare(self, launch: GridLaunch, context: LaunchContext, step_limit: int) -> Runner:
        return _Runner(self, launch, context, step_limit)

    def run(self, launch: GridLaunch, context: LaunchContext, step_limit: int, measured_blocks: Spans = ()) -> None:
        with formats.observed(_OverflowFlag(context)):
            super().run(launch, context, step_limit, measured_blocks)


class _OverflowFlag(formats.RangeObserver):
    def __init__(self, context: LaunchContext) -> None:
        self._context = context

    def replacement(self, name: str, values: Array, beyond: Flags) -> None:
        self._context.has_overflowed = True


def _sides(instruction: Instruction) -> Iterator[Operation]:
    """An instruction's operation on each memory that it may reach."""
    if operation := amd_operation(instruction.mnemonic):
        yield operation
        if instruction.family == "flat":
            yield flat_in_lds(instruction.mnemonic, operation)
        elif operation.direction == "read" and moves_lds_directly(instruction):
            yield landing_in_lds(operation.width)


class _Runner(Runner):
    def __init__(self, kernel: AmdgcnExecutable, launch: GridLaunch, context: LaunchContext, step_limit: int) -> None:
        self._runs, self._context, self._step_limit = kernel.runs, context, step_limit
        program, descriptor, target = kernel.program, kernel.program.descriptor, kernel.target
        self._startup, self.may_wait_for_host = Startup(program, launch), program.has_image
        lds = lds_bytes(program, launch)
        if lds > target.shared_bytes:
            raise KernelFault(f"kernel {program.name} needs {lds:,} bytes of LDS, more than {target.name} has")
        self._lds_size = lds + -lds % target.shared_granule
        scratch = descriptor.get("private_segment_fixed_size", 0)
        scratch += launch.stack * descriptor.get("uses_dynamic_stack", 0)
        self._scratch_size = -(-scratch // 16) * 16
        lane_bytes = 4 * len(program.vector_registers) + self._scratch_size
        block_bytes = self._lds_size + waves_of(target, launch) * LANES * lane_bytes
        super().__init__(target, launch, block_bytes, len(program.instructions))
        self._spare: list[Batch] = []
        context.memory.add(self._startup.regions(context.events, context.logs_hidden_arguments))
        batch_waves = self.batch_blocks * self.waves_per_block
        self._core = kernel.code and CoreLaunch(kernel, kernel.code, context, batch_waves, self.waves_per_block)
        self._groups: GroupScheduler | None = None
        group_blocks = min(self.batch_blocks, max(1, GROUP_WAVES // self.waves_per_block))
        needs_batches = launch.cooperative or launch.is_replay or context.ranges
        if self._core and group_blocks < self.blocks and not needs_batches:
            self._prepare(group := self._new_batch(group_blocks))
            self._groups = GroupScheduler(self._core, group, self._startup, step_limit)
        if any(instruction.mnemonic == "s_sendmsg" for instruction in program.instructions):
            hostcalls = Hostcalls(context.memory, HOSTCALL_BASE, self.most_batches * batch_waves, context.shows_message)
            context.interrupt = partial(_serve, context, hostcalls)

    def start(self, queue: BlockQueue, room: int, is_alone: bool) -> Scheduler:
        if is_alone and (groups := self._groups) and not groups.needs_numpy:
            wanted = queue.started * _STRETCH_INSTRUCTIONS // max(self._context.instructions, 1)
            blocks = min(wanted + 1 if queue.started else _FIRST_STRETCH_BLOCKS, _MOST_STRETCH_BLOCKS, queue.left)
            return groups.restart(queue.take(blocks + -blocks % groups.group_blocks))
        batch = self._spare.pop() if self._spare else self._new_batch(self.batch_blocks)
        batch.assign(queue.take(self.batch_blocks, room))
        self._prepare(batch)
        waves = batch.blocks.count * self.waves_per_block
        if self._core:
            return self._core.scheduler(batch, waves, self._step_limit)
        return Scheduler(batch, self._runs, waves, self._step_limit)

    def thread_model(self) -> ThreadModel | None:
        """A kernel that publishes its writes to a running host gets none, as the host might see one that is undone."""
        if not self._groups or self._groups.needs_numpy:
            return None
        publishes = (instruction.mnemonic == "buffer_wbl2" for instruction in self._runs.program.instructions)
        return None if self.may_wait_for_host and any(publishes) else self._groups.thread_model()

    def retire(self, batch: RunningBatch) -> None:
        assert isinstance(batch, Scheduler)
        if batch is not self._groups:
            self._spare.append(batch.batch)

    def close(self) -> None:
        if self._groups:
            self._groups.hand_over_flags()
        if self._core:
            self._core.hand_over_counts()

    def _new_batch(self, blocks: int) -> Batch:
        return Batch(self._context, blocks, self.waves_per_block, self._lds_size, self._scratch_size)

    def _prepare(self, batch: Batch) -> None:
        self._startup.prepare(batch)
        self._context.on_start(batch)


def _serve(context: LaunchContext, hostcalls: Hostcalls) -> None:
    """Serves the hostcalls. What the kernel prints must not land behind the line of progress."""
    if context.progress:
        context.progress.clear()
    hostcalls.serve()
