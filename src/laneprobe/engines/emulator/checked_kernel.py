"""Sanitize on the emulator: checks a launch, and decides whose results the program gets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from laneprobe.engines.detectors.detection import Detection
from laneprobe.engines.emulator.launch import LaunchContext
from laneprobe.engines.emulator.measurer import DispatchRecord, EmulatedLaunch, Measurer
from laneprobe.engines.emulator.memory import Journal
from laneprobe.engines.emulator.reruns import Reruns
from laneprobe.engines.emulator.undefined_reads import UndefinedReads
from laneprobe.engines.host_launch import CheckedArguments
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import EarlierLaunch, Fault, apart_from_strays
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection


@dataclass
class Outcome:
    """What a checked launch found. It is filled however the launch ends."""

    faults: list[Fault] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    """Those that were made, beside the detectors'."""
    written: set[int] = field(default_factory=set)
    """The positions of the arguments that the launch wrote."""
    instructions: int = 0
    is_tracked: bool = False
    """A quick look did not suffice."""
    has_suppressed: bool = False
    has_overflowed: bool = False
    """A result may have been beyond the range of fp16 or fp8."""
    undefined: UndefinedReads = field(default_factory=UndefinedReads)
    journal: Journal = field(default_factory=Journal)
    """It can undo the launch."""
    unchecked: str | None = None
    """Why a fault may have been missed."""
    detection: Detection | None = None
    """That of the last run, as each run starts the launch afresh."""
    may_guess: bool = False
    """As in `WatchedLaunch`."""
    printed: float = 0
    """How many of the kernel's messages an earlier check has shown."""

    def detected(self, selection: Selection) -> list[Fault]:
        """The detectors' faults in the scope."""
        faults = apart_from_strays(self.detection.faults, self.faults) if self.detection else []
        return [fault for fault in faults if selection.covers_any(fault.locations)]


class CheckedKernel(ABC):
    """A kernel under Sanitize. Each instruction set has its own `check`, whose code need not be the original."""

    def __init__(self, original: Measurer, rounds_alike: bool) -> None:
        """If the checked code `rounds_alike`, the original runs only for other analyzers."""
        self._original, self._session, self._rounds_alike = original, original.session, rounds_alike
        self._has_others = self._session.metrics != Metrics.FAULTS
        self._may_guess = True
        self.rerun_checks: list[Callable[[Reruns, Outcome], None]] = []
        """Each adds to the outcome of a launch, and may run that launch again to do so."""

    @abstractmethod
    def check(self, job: EmulatedLaunch, arguments: CheckedArguments, outcome: Outcome) -> None:
        """Runs the checked code. Raises `KernelFault` if it cannot go on, as at a failed assertion."""

    def launch(self, dispatch: int, job: EmulatedLaunch) -> None:
        """Checks a launch, then runs the original code from the same memory for the other analyzers and the program."""
        arguments, outcome = job.launch.check_arguments(), Outcome(may_guess=self._may_guess)
        original_memory, journal = job.memory.undoable()
        context = LaunchContext(original_memory, muted_messages=math.inf)
        with self._original.measuring(dispatch, job, context) as entry:
            try:
                failure = _failure_of(lambda: self.check(job, arguments, outcome))
                if outcome.detection and outcome.detection.has_guessed_wrong:
                    outcome.journal.undo()
                    outcome, self._may_guess = Outcome(printed=math.inf), False
                    failure = _failure_of(lambda: self.check(job, arguments, outcome))
                self._rerun(job, arguments, outcome)
            finally:
                outcome.faults += outcome.detected(self._session.settings.selection)
                entry.faults, entry.stopped = outcome.faults, outcome.unchecked
                entry.checks = outcome.checks + (outcome.detection.checks if outcome.detection else [])
                arguments.note_writes(outcome.written, EarlierLaunch(self._original.info.name, dispatch))
            # The two forms of the code may round apart, so the original code's results stand unless it would stray.
            if not (failure or outcome.has_suppressed or self._rounds_alike):
                outcome.journal.undo()
                journal.take_over(outcome.journal)
                if self._original_fails(job, context, entry):
                    journal.undo()
                    self.check(job, arguments, Outcome(printed=math.inf))
            elif self._has_others:
                outcome.journal.undo(for_now=True)
                self._original_fails(job, context, entry)
                journal.undo()
                outcome.journal.redo()
            if failure:
                raise failure
        job.launch.instructions = outcome.instructions
        self._session.stop_if_faulty(entry.results)

    def _original_fails(self, job: EmulatedLaunch, context: LaunchContext, entry: DispatchRecord) -> bool:
        failure = _failure_of(lambda: self._original.run(job, context))
        if failure and self._has_others:
            entry.stopped = str(failure)
        return bool(failure)

    def _rerun(self, job: EmulatedLaunch, arguments: CheckedArguments, outcome: Outcome) -> None:
        blocks = self._session.settings.selection.blocks
        with Reruns(job, arguments.pointers.values(), outcome.journal, outcome.instructions, blocks) as reruns:
            for check in self.rerun_checks:
                check(reruns, outcome)


def _failure_of(run: Callable[[], None]) -> KernelFault | None:
    try:
        run()
    except KernelFault as fault:
        return fault
    return None
