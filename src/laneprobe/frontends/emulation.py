"""Runs one launch on the emulator, and records what the session asks for."""

import time
from collections.abc import Mapping

from laneprobe.engines.emulator.faults import KernelFault
from laneprobe.engines.emulator.kernel import Kernel
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.program import Program
from laneprobe.engines.emulator.startup import Launch
from laneprobe.engines.emulator.waves import Surroundings
from laneprobe.frontends.session import OUT_OF_SCOPE, Plan, Session
from laneprobe.measurements.counters import SiteCounters
from laneprobe.recording import KernelInfo
from laneprobe.targets.names import find_target


class EmulatedKernel:
    def __init__(self, session: Session, program: Program, specialization: Mapping[str, str]) -> None:
        self._session, self._selection = session, session.settings.selection
        self._kernel = Kernel(program, find_target(session.settings.target))
        self._info = KernelInfo(program.name, specialization, "emulator", self._kernel.target)
        sites = {
            number: site for number, site in enumerate(self._kernel.sites) if self._selection.covers(site.location)
        }
        self._plan = Plan(sites, obstacle=None if sites or self._selection.scope is None else OUT_OF_SCOPE)

    def launch(self, launch: Launch, memory: AddressSpace) -> int:
        """Gives the number of wave-instructions that ran."""
        session, around = self._session, Surroundings(memory)
        skipped = session.filtered_out(self._info.name, launch.grid)
        if skipped := skipped or (self._plan.obstacle if session.settings.analyzers else None):
            session.skip(self._info, launch.grid, skipped)
            self._run(launch, around)
        elif session.settings.analyzers:
            self._count(launch, around)
        else:
            self._time(launch, around)
        return around.instructions

    def _run(self, launch: Launch, around: Surroundings) -> None:
        self._kernel.run(launch, around, self._session.settings.step_limit, self._selection.blocks)

    def _time(self, launch: Launch, around: Surroundings) -> None:
        dispatch, start = self._session.begin(self._info, launch.grid), time.time_ns()
        try:
            self._run(launch, around)
        except KernelFault as fault:
            self._session.recorder.withdraw(dispatch, str(fault))
            raise
        self._session.recorder.times(dispatch, start, time.time_ns())

    def _count(self, launch: Launch, around: Surroundings) -> None:
        recorder, counters = self._session.recorder, SiteCounters(self._kernel.target)
        around.measured_sites, around.observe = frozenset(self._plan.sites), counters.add
        dispatch = self._session.begin(self._info, launch.grid, self._plan)
        try:
            self._run(launch, around)
        except BaseException as error:
            recorder.counts(dispatch, counters.totals(), str(error) or f"stopped by {type(error).__name__}")
            raise
        finally:
            gaps = (gap for gap in around.gaps if self._selection.covers(gap.location))
            recorder.gaps(self._info, sorted(gaps, key=lambda gap: gap.location.stack))
        if self._selection.scope is not None and not counters.totals():
            # Loads of the kernel's own arguments carry lines too, and prove to be no sites only as they run.
            recorder.withdraw(dispatch, OUT_OF_SCOPE)
        else:
            recorder.counts(dispatch, counters.totals())
