"""Sanitize for PTX: a kernel runs with the checks that it has on a GPU, and the emulator stops what they miss.

Those checks can be twenty times the size of the kernel. So it starts with ones that only screen it, and gets the whole
ones when a launch has been stopped. That launch is undone, and runs again.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from laneprobe.engines.detectors.detection import detected_kinds
from laneprobe.engines.emulator.checked_kernel import CheckedKernel, Outcome
from laneprobe.engines.emulator.detection import detecting
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import EmulatedLaunch, Measurer
from laneprobe.engines.emulator.ptx.executable import PtxExecutable, without_collection
from laneprobe.engines.emulator.ptx.layout import aligned_bytes
from laneprobe.engines.emulator.ptx.observed_module import observe_originals
from laneprobe.engines.emulator.undefined_reads import UndefinedReads
from laneprobe.engines.gpu.sanitizer.fault_table import MOST_ROWS, ROW_BYTES, ROW_WORDS, Launched
from laneprobe.engines.host_launch import CheckedArguments, Region
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.kernel_faults import KernelFault, WildAccess
from laneprobe.engines.ptx.accesses import ASYNCHRONOUS
from laneprobe.engines.ptx.checks.module import ModuleChecks
from laneprobe.engines.ptx.checks.pointers import VARIABLE
from laneprobe.engines.ptx.checks.writer import BOUNDS, ROWS, StoppingWriter, Writer
from laneprobe.engines.ptx.registers import CHECKS, COUNTERS, leave_out_other_blocks
from laneprobe.errors import LaneprobeError
from laneprobe.isa.demangler import demangled
from laneprobe.isa.nvidia.excerpt import LITERALS
from laneprobe.isa.nvidia.ptx import PtxFunction, parse
from laneprobe.isa.nvidia.ptx_variables import module_variables
from laneprobe.isa.nvidia.ptx_writer import Code, edited
from laneprobe.measurements.checks import made
from laneprobe.measurements.faults import Argument, BadAccess, Fault, Pointer
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Site, Unmeasured
from laneprobe.targets.operations import ptx_operation


class CheckedPtx(CheckedKernel):
    def __init__(self, original: Measurer, code: HostPtx, cache: Path) -> None:
        super().__init__(original, rounds_alike=True)
        self._code, self._cache, self._lock = code, cache, threading.Lock()
        self._copy: _CheckedCopy | None = None
        self._obstacle: str | None = None
        self._build(screens=True)

    def check(self, job: EmulatedLaunch, arguments: CheckedArguments, outcome: Outcome) -> None:
        def start(printed: float) -> LaunchContext:
            memory, outcome.journal = job.memory.undoable()
            outcome.undefined = UndefinedReads(tracks_shared=self._code.moves_own_data)
            return LaunchContext(memory, muted_messages=printed, undefined=outcome.undefined)

        with self._lock:
            context = start(outcome.printed)
            if self._copy and self._copy.screens:
                with suppress(KernelFault):
                    return self._copy.run(job.shape, context, arguments, outcome)
                outcome.journal.undo()
                outcome.detection, outcome.checks = None, []
                self._build(screens=False)
                context = start(max(context.messages, outcome.printed))
            if self._copy:
                return self._copy.run(job.shape, context, arguments, outcome)
        outcome.faults, outcome.unchecked, outcome.written = [], self._obstacle, set(arguments.pointers)
        return self._original.run(job, context)

    @without_collection()
    def _build(self, screens: bool) -> None:
        """A kernel that can have no checks runs without, and its launches say why."""
        try:
            self._copy = _CheckedCopy(self._original, self._code, self._cache, screens)
        except LaneprobeError as error:
            self._copy, self._obstacle = None, f"Sanitize did not check it, because {error}"
        else:
            self._rounds_alike = _fusions(self._copy.kernel) == _fusions(cast(PtxExecutable, self._original.kernel))


class _CheckedCopy:
    """A kernel with checks, and the memory that holds their bounds and their fault table."""

    def __init__(self, original: Measurer, code: HostPtx, cache: Path, screens: bool) -> None:
        functions, facts, target = parse(code.text, code.find_file), code.facts(), original.kernel.target
        self.screens, self._settings = screens, original.session.settings
        self._variables = {} if facts.places is None else dict(_variables(code, functions))
        if facts.places is None:
            entry = next(function for function in functions if function.name == code.name and function.body_end)
            self._positions = [entry.parameters.index(name) for name in entry.pointers[: len(facts.pointers)]]
        else:
            self._positions = list(range(len(facts.pointers)))
            slots = {(symbol, VARIABLE): slot for slot, symbol in enumerate(self._variables, len(facts.pointers))}
            pointers = [*facts.pointers, *[Pointer("void", 1)] * len(slots)]
            facts = facts._replace(pointers=pointers, places={**facts.places, **slots})
        # The code must know the memory's address before the rows are counted.
        checks, memory = ModuleChecks(code.text, functions, facts, target), aligned_bytes(ROWS + ROW_BYTES * MOST_ROWS)
        find_memory = partial(_find_memory, memory.ctypes.data, self._settings.selection)
        edits = checks.edits(find_memory, StoppingWriter if screens else Writer)
        self._table, self._memory = checks.table, memory[: ROWS + ROW_BYTES * len(checks.table.rows)]
        text = edited(code.text, edits)
        checked = parse(text, code.find_file)
        instructions = observe_originals(checked, functions, edits, detected_kinds(is_cuda=not code.uses))
        self.kernel, self._cache = PtxExecutable(text, checked, code.name, target, cache, code.variables), cache
        self.kernel.instructions, self.kernel.uses = instructions, code.uses
        original.record_unmeasured(map(_as_unchecked, checks.unmeasured))

    def run(self, shape: GridLaunch, context: LaunchContext, arguments: CheckedArguments, outcome: Outcome) -> None:
        given = [*map(arguments.pointers.get, self._positions), *self._variables.values()]
        shared, selection = self.kernel.program.module.static_shared + shape.dynamic_shared, self._settings.selection
        launched, missed = Launched(given, shape.grid, shared, shape.dynamic_shared), list[Fault]()
        rows, bounds = self._memory[ROWS:].view(np.uint64), self._memory[BOUNDS:].view(np.int64)
        words = self._table.bounds(launched)
        rows[:], bounds[: len(words)] = 0, words
        context.memory.add([Region("", self._memory.ctypes.data, self._memory, counted=False)])
        try:
            options = self._cache, outcome.may_guess, selection.blocks
            with detecting(self.kernel, shape, context, given, *options) as outcome.detection:
                self.kernel.run(shape, context, self._settings.step_limit, selection.blocks)
        except KernelFault as fault:
            missed += _as_faults(fault.access, shared) if fault.access else ()
            raise
        finally:
            found = [*self._table.faults(rows.reshape(-1, ROW_WORDS).tolist(), launched)] if rows.any() else []
            outcome.faults = [fault for fault in found + missed if selection.covers_any(fault.locations)]
            outcome.checks = [*self._table.checks, *made("uninitialized-shared")]
            outcome.written = {self._positions[slot] for slot in self._table.written if slot < len(self._positions)}
            outcome.has_suppressed = any(isinstance(own, BadAccess) and own.kind != "outside-view" for own in found)
        outcome.instructions, outcome.has_overflowed = context.instructions, context.has_overflowed


def _variables(code: HostPtx, functions: Sequence[PtxFunction]) -> Iterator[tuple[str, Argument]]:
    """The program's own in global memory, by symbol."""
    for symbol, variable in module_variables(code.text, functions).items():
        if variable.space == "global" and symbol in code.variables and not symbol.startswith(LITERALS):
            name, start = demangled(symbol).rpartition("::")[2], code.variables[symbol]
            yield symbol, Argument(name, "void", (variable.size,), 1, start, start, start + variable.size)


def _find_memory(address: int, selection: Selection, code: Code, function: PtxFunction) -> None:
    """The address is a constant, so no function needs a parameter for it, and calls through pointers work."""
    for register in (CHECKS, COUNTERS):
        code.line(".reg .b64", register)
        code.line("mov.u64", register, address)
    leave_out_other_blocks(code, selection.blocks)


def _fusions(kernel: PtxExecutable) -> list[tuple[str, ...]]:
    """The result and the addend of each multiply-add, which tell what has been fused."""
    statements = (step.statement for step in kernel.program.steps)
    return [statement.operands[::3] for statement in statements if statement.verb == "fma"]


def _as_unchecked(missed: Unmeasured) -> Unmeasured:
    """The other analyzers do count what has no probe, so the reason must name Sanitize."""
    if missed.reason.startswith("Sanitize"):
        return missed
    if what := ASYNCHRONOUS.get(missed.reason):
        return replace(missed, reason=f"Sanitize checks {what} only for missing waits and barriers")
    return replace(missed, reason=f"Sanitize has no check for it: {missed.reason}")


def _as_faults(access: WildAccess, shared_bytes: int) -> Iterator[BadAccess]:
    """The fault of an access that stopped the launch, if it is one that a lane addresses."""
    for suffix in ("", ".shared" if access.is_shared else ".global"):
        if (operation := ptx_operation(access.opcode + suffix)) and (operation.space == "lds") == access.is_shared:
            site, span = (
                Site(access.location, access.opcode, operation),
                (access.address, access.address + operation.width - 1),
            )
            yield BadAccess("out-of-bounds", site, 1, access.lane, *span, None, shared_bytes * access.is_shared)
            return
