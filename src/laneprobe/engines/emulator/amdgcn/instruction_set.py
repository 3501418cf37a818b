"""AMD's instruction set, as the emulator's engine sees it."""

import os
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from laneprobe.engines.amd_summary import summarize
from laneprobe.engines.emulator.amdgcn.c_core.library import Library, load
from laneprobe.engines.emulator.amdgcn.checked_kernel import CheckedAmdgcnKernel, checked_places
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.amdgcn.number_range import watched_kernel
from laneprobe.engines.emulator.amdgcn.runs import basic_blocks
from laneprobe.engines.emulator.c_layout import COMPILED_SWITCH
from laneprobe.engines.emulator.instruction_set import InstructionSet
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.measurer import Measurer, Observations
from laneprobe.engines.emulator.reruns import Trial
from laneprobe.engines.kernel_code import AmdgcnCode, CheckedAmdgcn
from laneprobe.errors import say
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location
from laneprobe.targets.model import Target
from laneprobe.toolchain.compiler import BuildError


class Amdgcn(InstructionSet):
    def __init__(self, code: AmdgcnCode, target: Target, folder: Path) -> None:
        self._program, self._target, self._library = code.program, target, c_core_library(folder)
        self._uses = code.uses
        self._checked_code = cache(code.checked or partial(CheckedAmdgcn, code.program, {}))
        self._load_watched = cache(lambda wanted: watched_kernel(self._checked_code(), target, self._library, wanted))

    def load(self, wanted: Observations) -> AmdgcnExecutable:
        kernel = AmdgcnExecutable(self._program, self._target, wanted.blocks, self._library, wanted.events)
        kernel.uses = self._uses
        if wanted.instructions:
            lengths = [block.instructions for _, block in basic_blocks(self._program)]
            block_of = [number for number, length in enumerate(lengths) for _ in range(length)]
            kernel.summary = replace(summarize(self._program, self._target, block_of), lengths=lengths)
        return kernel

    def checked_places(self, selection: Selection) -> list[Location]:
        return checked_places(self._program, selection, self._checked_code)

    def checker(self, measurer: Measurer) -> CheckedAmdgcnKernel:
        return CheckedAmdgcnKernel(measurer, self._program, self._checked_code(), self._library)

    def watched(self, shape: GridLaunch) -> Trial:
        lds = self._checked_code().dynamic_lds
        return Trial(self._load_watched, shape if lds is None else replace(shape, dynamic_shared=lds))


def c_core_library(folder: Path) -> Library | None:
    """The emulator's C, if this process can have it."""
    return None if os.environ.get(COMPILED_SWITCH) == "0" else _library(folder)


@cache
def _library(folder: Path) -> Library | None:
    try:
        return load(folder)
    except BuildError as error:
        advice = f"{COMPILED_SWITCH}=0 chooses that without this message"
        say(f"emulating with numpy alone, which is slower, as {error}. {advice}")
        return None
