"""Runs the launches of one kernel, and finds their faults."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from laneprobe.arrays import Array
from laneprobe.engines.detectors.detection import detected_kinds
from laneprobe.engines.emulator.amdgcn.c_core.library import Library
from laneprobe.engines.emulator.amdgcn.effects import describe
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.amdgcn.sanitize import suspects
from laneprobe.engines.emulator.amdgcn.sanitize.blame import math_operations
from laneprobe.engines.emulator.amdgcn.sanitize.rules import TrackedRuns
from laneprobe.engines.emulator.amdgcn.sanitize.screen import TAGS, FaultScreen, ScreenedCode, narrowest_format
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import Findings, Inquiry, Pointers, TaintTracker, Variables
from laneprobe.engines.emulator.amdgcn.startup import lds_bytes
from laneprobe.engines.emulator.amdgcn.steps.textures import TEXTURE_READS
from laneprobe.engines.emulator.amdgcn.waves import Batch
from laneprobe.engines.emulator.checked_kernel import Outcome
from laneprobe.engines.emulator.detection import detecting
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.sampling import BlockSample
from laneprobe.engines.kernel_faults import KernelFault, Suspicion
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.checks import Check, made
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import IN_TEXTURE, SourceOperation, Unmeasured
from laneprobe.targets.model import Target


@dataclass(frozen=True)
class Request:
    launch: GridLaunch
    pointers: Pointers
    step_limit: int
    uninitialized: bool = False
    selection: Selection = field(default_factory=Selection)
    cache: Path | None = None
    """The folder for the detectors' C. With none, no detector runs."""


class Checker:
    def __init__(
        self, program: Program, target: Target, operations: Mapping[int, SourceOperation], library: Library | None
    ) -> None:
        """`operations` goes by the index of the instruction. Without them, causes are named as the code allows."""
        kinds = detected_kinds(is_cuda=False)
        self.program, self._tracked = program, AmdgcnExecutable(program, target, events=kinds)
        self._screened = AmdgcnExecutable(program, target, events=kinds)
        self.kernels = self._tracked, self._screened
        self._variables, self._untyped = Variables(program), narrowest_format(program)
        self._screened.code = ScreenedCode(self._screened.runs, library, self._variables) if library else None
        operations = operations or math_operations(program)
        self._tracked.runs = TrackedRuns(self._tracked.runs.context, operations, self._variables)
        self._may_synchronize = suspects.may_synchronize(program)
        self.unmeasured = [
            Unmeasured(i.location, i.mnemonic, reason) for i in program.instructions if (reason := _unmeasured(i))
        ]

    def run(self, request: Request, memory: AddressSpace, outcome: Outcome) -> None:
        """Checks one launch. Raises `KernelFault` if it cannot go on, as at a failed assertion."""
        outcome.checks = made("bounds", "shared-bounds", "values", "uninitialized-shared")
        outcome.checks += [Check("alignment", only="of atomics and scalar loads")]
        outcome.checks += made("uninitialized-global") * request.uninitialized
        printed = outcome.printed
        if self._screened.code and len(request.launch.arguments) < TAGS:
            screen = FaultScreen(self._inquiry(request), self._untyped, self._may_trace_apart(request))
            trial, outcome.journal = memory.undoable()
            context = LaunchContext(trial, on_start=screen.start, muted_messages=printed)
            if self._screen_suffices(request, context, screen, outcome):
                if screen.has_marked and screen.signatures is not None:
                    self._trace_suspects(request, memory, screen.signatures, outcome)
                return
            outcome.journal.undo()
            printed = max(printed, context.messages)
        inquiry, (trial, outcome.journal) = self._inquiry(request), memory.undoable()
        try:
            self._launch(self._tracked, request, _tracking(trial, inquiry, printed), outcome)
        finally:
            outcome.faults, outcome.written, outcome.is_tracked = inquiry.findings.faults, inquiry.written, True
            outcome.has_suppressed = inquiry.findings.has_suppressed

    def _inquiry(self, request: Request) -> Inquiry:
        grid, shared_bytes = request.launch.grid, lds_bytes(self.program, request.launch)
        findings, settings = (
            Findings(grid, shared_bytes, request.selection.covers),
            (shared_bytes, request.uninitialized),
        )
        return Inquiry(self.program, grid, request.pointers, *settings, findings, self._variables)

    def _may_trace_apart(self, request: Request) -> bool:
        """Whether blocks can share data only by races, and the race detector sees all of them."""
        is_whole = not (request.launch.sample or any(request.selection.blocks)) and request.cache is not None
        return is_whole and request.launch.blocks <= suspects.MOST_BLOCKS and not self._may_synchronize

    def _screen_suffices(self, request: Request, context: LaunchContext, screen: FaultScreen, outcome: Outcome) -> bool:
        """Runs the screen. False if the whole launch must be traced."""
        try:
            self._launch(self._screened, request, context, outcome)
        except Suspicion:
            return False
        except KernelFault:
            if not screen.has_marked:
                raise
            return False
        finally:
            outcome.written = screen.written
        return not screen.has_marked or suspects.is_free_of_races(outcome.detection)

    def _trace_suspects(self, request: Request, memory: AddressSpace, signatures: Array, outcome: Outcome) -> None:
        """The screened run's results stand, and this adds the faults."""

        def trace(blocks: Array, weights: Array) -> Findings:
            inquiry, (trial, journal) = self._inquiry(request), memory.undoable()
            inquiry.findings.weights = blocks, weights
            launch = replace(request.launch, sample=BlockSample(blocks, len(blocks)))
            try:
                self._tracked.run(launch, _tracking(trial, inquiry, math.inf), request.step_limit)
            finally:
                journal.undo()
            return inquiry.findings

        # After a wrong guess the launch is checked again.
        if not (outcome.detection and outcome.detection.has_guessed_wrong):
            outcome.journal.undo(for_now=True)
            try:
                outcome.faults, outcome.is_tracked = suspects.faults_of(signatures, trace), True
            finally:
                outcome.journal.redo(exchanges=True)

    def _launch(self, kernel: AmdgcnExecutable, request: Request, context: LaunchContext, outcome: Outcome) -> None:
        launch, cache, pointers = (
            request.launch,
            request.cache,
            [*request.pointers.values(), *self._variables.arguments],
        )
        outcome.undefined = context.undefined
        options = outcome.may_guess, request.selection.blocks
        watching = detecting(kernel, launch, context, pointers, cache, *options) if cache else nullcontext()
        with watching as outcome.detection:
            kernel.run(launch, context, request.step_limit, request.selection.blocks)
        outcome.instructions, outcome.has_overflowed = context.instructions, context.has_overflowed


def _tracking(memory: AddressSpace, inquiry: Inquiry, printed: float) -> LaunchContext:
    def start(batch: Batch) -> None:
        batch.tracker = TaintTracker(inquiry, batch)

    return LaunchContext(memory, on_start=start, muted_messages=printed)


def _unmeasured(instruction: Instruction) -> str | None:
    name = instruction.mnemonic
    if name.startswith("s_movrel"):
        return "Sanitize does not follow pointers and NaNs through indexed scalar registers"
    if name in TEXTURE_READS:
        return f"Sanitize has no check for it: {IN_TEXTURE}"
    if (transfer := describe(instruction)) is None:
        return None
    if transfer.family == "buffer" and "offen" in instruction.modifiers:
        return (
            "a stray buffer offset that wraps around, or equals that of a masked lane, cannot be told from a right one"
        )
    if transfer.family == "ds" and transfer.operation.bank_class.startswith("float_add"):
        return "Sanitize does not see a sum overflow in LDS"
    return None
