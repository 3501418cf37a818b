"""A copy of a kernel that its frontend has edited to perturb some values, loaded for reruns."""

from dataclasses import replace
from functools import cache

from laneprobe.engines.emulator.instruction_set import instruction_set
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.measurer import Measurer
from laneprobe.engines.emulator.reruns import Trial
from laneprobe.engines.kernel_code import EditedCode


class EditedKernel:
    def __init__(self, edited: EditedCode, original: Measurer) -> None:
        folder = original.session.settings.cache_folder("emulator")
        self._load = cache(instruction_set(edited.code, original.kernel.target, folder).load)
        self._shared_bytes = edited.shared_bytes

    def trial(self, shape: GridLaunch, choice: int) -> Trial:
        """The original's launch, with the copy's first argument."""
        arguments = choice.to_bytes(8, "little"), *shape.arguments
        return Trial(self._load, replace(shape, arguments=arguments, dynamic_shared=self._shared_bytes))
