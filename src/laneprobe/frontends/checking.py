"""What a frontend gives the emulator for Sanitize."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from laneprobe.engines.emulator.program import Program
from laneprobe.engines.emulator.sanitize.source import SourceOperation
from laneprobe.engines.emulator.sanitize.tracker import Pointers
from laneprobe.measurements.faults import Writer
from laneprobe.measurements.sites import Gap


class CheckedCode(NamedTuple):
    """A kernel as it is checked, which need not be its stock code."""

    program: Program
    operations: Mapping[int, SourceOperation]
    """By the index of the instruction, as far as they are known."""
    dynamic_lds: int | None = None
    """If it may differ from the launch's."""
    gaps: Sequence[Gap] = ()


class CheckedArguments(NamedTuple):
    pointers: Pointers
    note_writes: Callable[[set[int], Writer | None], None] = lambda positions, writer: None
