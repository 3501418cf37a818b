"""The emulator as an engine. A launch runs to its end, on the program's own thread, before the call returns."""

import math
import time
from functools import partial

from laneprobe.engines.base import Engine, InstrumentedKernel, Launch
from laneprobe.engines.emulator import sampling
from laneprobe.engines.emulator.checked_kernel import CheckedKernel
from laneprobe.engines.emulator.instruction_set import instruction_set
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import EmulatedLaunch, Measurer, Observations
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.overflow import OverflowCheck
from laneprobe.engines.emulator.sampling import BlockSample, draw
from laneprobe.engines.emulator.undefined_values import UndefinedReadCheck, UndefinedValueCheck
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import KernelCode
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.engines.sink import KernelKey
from laneprobe.errors import say
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.measurements.selection import BuildScope, Selection
from laneprobe.notes import OUT_OF_SCOPE


class EmulatorEngine(Engine):
    can_fall_back = False
    _has_warned_of_sampling = False

    def obstacle(self, launch: Launch) -> str | None:
        return self._kernel(launch).measurer.obstacle()

    def instrument(self, launch: Launch) -> InstrumentedKernel:
        if Metrics.FAULTS in self.session.metrics:
            self._kernel(launch).compile_checked()
        return self._kernel(launch)

    def time(self, dispatch: int, launch: Launch) -> None:
        job, recorder, start = self.job(launch, is_measured=False), self.session.recorder, time.time_ns()
        try:
            self._kernel(launch).measurer.run(job, LaunchContext(job.memory))
        except KernelFault as fault:
            recorder.withdraw(dispatch, str(fault))
            raise
        recorder.times(dispatch, start, time.time_ns())
        if sample := job.shape.sample:
            recorder.results(dispatch, (), Results(partial=sampling.timed_note(sample, job.shape.blocks)))

    def run(self, launch: Launch) -> None:
        job = self.job(launch, is_measured=False)
        if Metrics.FAULTS in self.session.metrics:
            # It may write any of them.
            pointers, note_writes = job.launch.check_arguments()
            note_writes(set(pointers), None)
        self._kernel(launch).measurer.run(job, LaunchContext(job.memory))

    def remark(self, launch: Launch) -> str | None:
        sample = self._sample(launch, is_measured=False)
        return sampling.unmeasured_note(sample, math.prod(launch.grid)) if sample else None

    def job(self, launch: Launch, is_measured: bool) -> EmulatedLaunch:
        assert isinstance(launch, HostLaunch)
        rest = launch.arguments, launch.shared_bytes, launch.is_cooperative, launch.stack
        shape = GridLaunch(launch.grid, launch.block, *rest, self._sample(launch, is_measured), launch.cluster)
        return EmulatedLaunch(launch, shape, AddressSpace(launch.regions, launch.find_regions))

    def _kernel(self, launch: Launch) -> "EmulatedKernel":
        code: KernelCode = launch.code()
        return code.built(self, partial(EmulatedKernel, self, launch.kernel, code))

    def _sample(self, launch: Launch, is_measured: bool) -> BlockSample | None:
        assert isinstance(launch, HostLaunch)
        settings = self.session.settings
        spans = (settings.selection if is_measured else Selection()).blocks
        sample = draw(launch.grid, settings.sample_blocks, spans, launch.cluster)
        if sample and not self._has_warned_of_sampling:
            self._has_warned_of_sampling = True
            say(sampling.warning(launch.kernel.name, sample, math.prod(launch.grid)))
        return sample


class EmulatedKernel(InstrumentedKernel):
    """A kernel's own code, which the emulator observes as it runs. It needs no probes."""

    def __init__(self, engine: EmulatorEngine, info: KernelKey, code: KernelCode) -> None:
        self._engine, self._session, self._source = engine, engine.session, code
        selection, metrics = self._session.settings.selection, self._session.metrics
        self._code = instruction_set(code, engine.target, self._session.settings.cache_folder("emulator"))
        checked = self._code.checked_places(selection) if Metrics.FAULTS in metrics else []
        # Sanitize and Performance need the whole kernel.
        built = BuildScope() if metrics & (Metrics.FAULTS | Metrics.WORK) else code.build_scope
        kernel = self._code.load(Observations.of(metrics, selection, built.selection))
        self.measurer = Measurer(self._session, kernel, info, checked, built)
        self.plan = self.measurer.plan
        self._checked: CheckedKernel | None = None

    def compile_checked(self) -> None:
        """For Sanitize, once a launch has passed the filters."""
        if not self._checked:
            checked = self._code.checker(self.measurer)
            checked.rerun_checks += [
                UndefinedValueCheck(self._source, self.measurer),
                UndefinedReadCheck(self._source, self._code.load, self.measurer),
            ]
            checked.rerun_checks.append(OverflowCheck(self._code.watched, self._session.settings.selection))
            self._checked = checked

    def launch(self, dispatch: int, launch: Launch) -> None:
        job = self._engine.job(launch, is_measured=True)
        if self._checked:
            self._checked.launch(dispatch, job)
            return
        with self.measurer.measuring(dispatch, job, context := LaunchContext(job.memory)):
            self.measurer.run(job, context)
        if self._session.settings.selection.scope is not None and not context.observed:
            # Loads of the kernel's own arguments carry lines too, and prove to be no sites only as they run.
            self._session.recorder.withdraw(dispatch, OUT_OF_SCOPE)
