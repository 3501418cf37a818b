"""Hands a native program's launch to the session, and turns a kernel's fault into a status."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout

from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_faults import FailedAssertion, IllegalAddress, KernelFault, MisalignedAddress, Trap
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError, StoppedAtFault, say
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.heap import HeapAllocation
from laneprobe.frontends.native.stub.reach import ReachableMemory
from laneprobe.frontends.native.stub.status import Refusal, Status, Unfit
from laneprobe.isa.demangler import demangled
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.session import Session

_CUDA_MISALIGNED_ADDRESS = 716
_STATUSES: dict[type[Trap] | None, int] = {
    IllegalAddress: Status.IllegalAddress,
    FailedAssertion: Status.Assert,
    MisalignedAddress: _CUDA_MISALIGNED_ADDRESS,
}


class _ProgramsOutput(io.StringIO):
    """Device `printf` goes through the program's own `stdout`, in order with what that has buffered."""

    def __init__(self, process: Process) -> None:
        super().__init__()
        self._process = process

    def write(self, text: str) -> int:
        data, stream = text.encode(errors="surrogateescape"), self._process.word(self._process.find("stdout"))
        self._process.call("fwrite", data, 1, len(data), stream)
        self._process.call("fflush", stream)
        return len(text)


class Runner:
    def __init__(
        self, process: Process, reach: ReachableMemory, session: Session, refused_with: Callable[[int], str]
    ) -> None:
        """`refused_with` words the refusal of a launch, given its status."""
        self._process, self._reach, self.session, self._refused_with = process, reach, session, refused_with
        self._unrun: dict[str, KernelInfo] = {}
        self._has_reached_session = False
        self.fault: int = Status.Success
        """Once a kernel has faulted, the GPU is lost, and every call gives this."""

    def info(self, name: str) -> KernelInfo:
        return KernelInfo(name, {}, self.session.settings.engine, self.session.engine.target)

    def leave_out(self, symbol: str, grid: Grid, why: str) -> None:
        """Notes a launch that did not run."""
        self.session.skip(self._unrun.setdefault(symbol, self.info(demangled(symbol))), grid, why)

    @contextmanager
    def attempt(self, symbol: str, grid: Grid) -> Iterator[None]:
        """Encloses a launch with its checks, and notes it if it is refused. The session notes its own failures."""
        self._has_reached_session = False
        try:
            if self.fault:
                raise Unfit(self.fault, "an earlier kernel had faulted")
            yield
        except Refusal as refusal:
            why = f", as {refusal.why}" if isinstance(refusal, Unfit) else ""
            self.leave_out(symbol, grid, str(refusal) or self._refused_with(refusal.status) + why)
            raise
        except LaneprobeError as error:
            if not self._has_reached_session:
                self.leave_out(symbol, grid, str(error))
            raise

    def run(
        self, launch: HostLaunch, named: Mapping[HeapAllocation, str], suspects: Callable[[], list[str]] = list
    ) -> None:
        """Runs a launch. As on a GPU, the call that launches a faulty kernel succeeds, and those after it fail.

        `named` are the allocations that its arguments point to, and `suspects` says what may explain a wild address.
        """
        is_own = self._process.pid == os.getpid()
        try:
            with (
                ending_at_fault(self._process),
                nullcontext() if is_own else redirect_stdout(_ProgramsOutput(self._process)),
                self._reach.memory(named, launch.arguments) as (launch.regions, launch.find_regions),
            ):
                self._has_reached_session = True
                self.session.launch(launch)
        except KernelFault as fault:
            say("; ".join([str(fault), *(suspects() if fault.trap is IllegalAddress else ())]))
            self.fault = _STATUSES.get(fault.trap, Status.LaunchFailure)


@contextmanager
def ending_at_fault(process: Process) -> Iterator[None]:
    """Ends the program if the session stops at a fault."""
    try:
        yield
    except StoppedAtFault as fault:
        say(f"stopped the program at its first fault: {fault}")
        process.call("fflush", 0)
        process.call("_exit", 1)
