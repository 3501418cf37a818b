"""What the emulator's engine needs of an instruction set, and which one runs each form of code."""

from abc import ABC, abstractmethod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from laneprobe.engines.emulator.checked_kernel import CheckedKernel
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.measurer import Measurer, Observations
from laneprobe.engines.emulator.reruns import Trial
from laneprobe.engines.kernel_code import AmdgcnCode, HostPtx, KernelCode
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location
from laneprobe.targets.model import Target

_BY_CODE = {
    AmdgcnCode: "laneprobe.engines.emulator.amdgcn.instruction_set:Amdgcn",
    HostPtx: "laneprobe.engines.emulator.ptx.instruction_set:Ptx",
}


class InstructionSet(ABC):
    """One kernel's code, read by the instruction set that can run it. `cache` is the folder for compiled C."""

    @abstractmethod
    def __init__(self, code: Any, target: Target, cache: Path) -> None: ...

    @abstractmethod
    def load(self, wanted: Observations) -> Executable:
        """The kernel's own code, ready to report what is wanted."""

    @abstractmethod
    def checked_places(self, selection: Selection) -> list[Location]:
        """The places in the scope that Sanitize looks at."""

    @abstractmethod
    def checker(self, measurer: Measurer) -> CheckedKernel:
        """The kernel under Sanitize. The measurer runs its own code."""

    @abstractmethod
    def watched(self, shape: GridLaunch) -> Trial:
        """A launch of code whose conversions heed `LaunchContext.ranges`."""


def instruction_set(code: KernelCode, target: Target, cache: Path) -> InstructionSet:
    """Imports only the instruction set that the code needs."""
    chosen: type[InstructionSet] = resolve_name(_BY_CODE[type(code)])
    return chosen(code, target, cache)
