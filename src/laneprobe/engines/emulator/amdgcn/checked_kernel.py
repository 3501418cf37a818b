"""An AMD kernel under Sanitize, and the places in it that are checked."""

from collections.abc import Callable
from dataclasses import replace

from laneprobe.engines.emulator.amdgcn.c_core.library import Library
from laneprobe.engines.emulator.amdgcn.sanitize.checker import Checker, Request
from laneprobe.engines.emulator.checked_kernel import CheckedKernel, Outcome
from laneprobe.engines.emulator.measurer import EmulatedLaunch, Measurer
from laneprobe.engines.host_launch import CheckedArguments
from laneprobe.engines.kernel_code import CheckedAmdgcn
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.measurements.sites import Location


def checked_places(original: Program, selection: Selection, code: Callable[[], CheckedAmdgcn]) -> list[Location]:
    """The source locations in the scope. The original code may have lost a line that the checked code still has."""
    places, scope = {instruction.location for instruction in original.instructions}, selection.scope
    if scope and Selection(tuple(ScopeEntry(entry.path) for entry in scope)).covers_any(places):
        places |= {instruction.location for instruction in code().program.instructions}
        places |= {given.location for made in code().operations.values() for given in made.inputs if given.location}
    return list(filter(selection.covers, places))


class CheckedAmdgcnKernel(CheckedKernel):
    def __init__(self, original: Measurer, program: Program, code: CheckedAmdgcn, library: Library | None) -> None:
        super().__init__(original, rounds_alike=code.program is program)
        self._session.recorder.unmeasured(original.info, code.unmeasured)
        self._code, self._checker = code, Checker(code.program, original.kernel.target, code.operations, library)
        for kernel in self._checker.kernels:
            kernel.uses = original.kernel.uses
        original.record_unmeasured(self._checker.unmeasured)

    def check(self, job: EmulatedLaunch, arguments: CheckedArguments, outcome: Outcome) -> None:
        settings, lds = self._session.settings, self._code.dynamic_lds
        launch = job.shape if lds is None else replace(job.shape, dynamic_shared=lds)
        request = Request(launch, arguments.pointers, settings.step_limit, settings.uninitialized, settings.selection)
        self._checker.run(replace(request, cache=settings.cache_folder("emulator")), job.memory, outcome)
