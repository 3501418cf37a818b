"""PTX, as the emulator's engine sees it."""

from dataclasses import replace
from functools import cache as cached
from pathlib import Path

from laneprobe.engines.emulator.checked_kernel import CheckedKernel
from laneprobe.engines.emulator.instruction_set import InstructionSet
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.measurer import Measurer, Observations
from laneprobe.engines.emulator.ptx.checked_kernel import CheckedPtx
from laneprobe.engines.emulator.ptx.executable import PtxExecutable, without_collection
from laneprobe.engines.emulator.ptx.observed_module import ObservedModule
from laneprobe.engines.emulator.reruns import Trial
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.ptx.machine_code import as_assembled
from laneprobe.engines.ptx.summary import summarize
from laneprobe.errors import LaneprobeError
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.isa.nvidia.wmma import without_wmma
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location
from laneprobe.targets.model import Target


class Ptx(InstructionSet):
    def __init__(self, code: HostPtx, target: Target, cache: Path) -> None:
        if (text := without_wmma(code.text)) != code.text:
            code = replace(code, text=text, cubin=None)
        self._code, self._target, self._cache = code, target, cache
        self._load_once = cached(self.load)

    @without_collection()
    def load(self, wanted: Observations) -> PtxExecutable:
        code, target = self._code, self._target
        functions, assemble = parse(code.text, code.find_file), code.assemble or _without_ptxas
        assembled = as_assembled(code.text, target, assemble, code.cubin, code.may_differ) if wanted.sites else {}
        module = ObservedModule(functions, target, wanted, assembled)
        kernel = PtxExecutable(code.text, functions, code.name, target, self._cache, code.variables)
        kernel.sites, kernel.blocks, kernel.uses = module.sites, module.blocks, code.uses
        kernel.unmeasured, kernel.instructions = module.unmeasured, module.instructions
        kernel.summary = summarize(code, code.name, target) if wanted.instructions else None
        return kernel

    @without_collection()
    def checked_places(self, selection: Selection) -> list[Location]:
        places = {
            statement.location
            for function in parse(self._code.text, self._code.find_file)
            for statement in function.statements
        }
        return list(filter(selection.covers, places))

    def checker(self, measurer: Measurer) -> CheckedKernel:
        return CheckedPtx(measurer, self._code, self._cache)

    def watched(self, shape: GridLaunch) -> Trial:
        return Trial(self._load_once, shape)


def _without_ptxas(text: str) -> bytes:
    raise LaneprobeError("ptxas was not found")
