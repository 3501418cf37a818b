"""An AMD kernel whose conversions heed a `RangeWatch`. C leaves to numpy each wave that it concerns."""

import re

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.c_core.code import CoreCode
from laneprobe.engines.emulator.amdgcn.c_core.library import Library
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.runs import Runs
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.waves import Cohort, Step
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.number_range import operation_named, wide_codes
from laneprobe.engines.kernel_code import CheckedAmdgcn
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.targets.model import Target

_CONVERTS = re.compile(r"v_\w*(?<!b)f16|v_fma_mix|v_(cvt_(scalef32_)?pk|range)_[fb][pf]8")


def watched_kernel(
    code: CheckedAmdgcn, target: Target, library: Library | None, wanted: Observations
) -> AmdgcnExecutable:
    kernel = AmdgcnExecutable(code.program, target, events=wanted.events)
    kernel.runs = _WatchedRuns(kernel.runs.context, code)
    kernel.code = CoreCode(kernel.runs, library) if library else None
    return kernel


class _WatchedRuns(Runs):
    def __init__(self, context: BindContext, code: CheckedAmdgcn) -> None:
        super().__init__(context)
        self._operations = code.operations

    def _bound(self, index: int, indexing: str) -> Step:
        step, instruction = super()._bound(index, indexing), self.program.instructions[index]
        if not _CONVERTS.match(instruction.mnemonic):
            return step
        written = self._operations.get(index)
        operation = written.name if written else operation_named(instruction.mnemonic)

        def watched(waves: Cohort) -> None:
            with formats.observed(_InstructionObserver(waves, instruction, operation)):
                step(waves)

        return watched


class _InstructionObserver(formats.RangeObserver):
    def __init__(self, waves: Cohort, instruction: Instruction, operation: str) -> None:
        assert waves.batch.context.ranges
        self._watch, self._waves = waves.batch.context.ranges, waves
        self._location, self._operation = instruction.location, operation
        self.has_wide_halves = self._watch.widens

    def replacement(self, name: str, values: Array, beyond: Flags) -> Array | None:
        met = np.where(beyond & self._waves.enabled, values, 0)
        if largest := float(met.flat[np.abs(met).argmax()]):
            self._watch.note(self._location, self._operation, largest, formats.dtype_name(name))
        if not self._watch.widens_at(self._location):
            return None
        return (
            wide_codes(values) if name == "f16" else formats.narrow(name, np.sign(values) * formats.largest(name) / 2)
        )
