"""Decides which launches are replayed, and keeps a replay's failures from the launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from laneprobe.engines.base import Launch
from laneprobe.engines.gpu.device import Device
from laneprobe.engines.gpu.launches import drain
from laneprobe.engines.sink import EngineSession
from laneprobe.errors import cause_of
from laneprobe.measurements.checks import Check, CheckName
from laneprobe.measurements.faults import Argument, apart_from_strays
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results

_CHECKS: tuple[CheckName, ...] = "shared-races", "global-races", "async-waits", "barriers"
_CAPTURED = "a launch that a graph captures gets no sample"
_BUSY = "a launch got no sample, as the work before it in its stream took too long"
_MOST_WAITS = 3


@dataclass
class _Attempts:
    left: int = _MOST_WAITS


def replay_if_first(
    session: EngineSession, device: Device, dispatch: int, launch: Launch, arguments: Sequence[Argument | None]
) -> Results | None:
    """Call it just before the launch starts. It gives the detectors' faults and checks, or None for a later launch."""
    attempts = launch.code().built(_Attempts, _Attempts)
    if not attempts.left:
        return None
    if launch.capture:
        return _not_made(_CAPTURED)
    attempts.left -= 1
    try:
        # Only Sanitize needs the emulator, which is slow to import.
        from laneprobe.engines.replay.replayer import replay

        with device.beside_captures():
            # The stream's earlier work writes the launch's inputs.
            if not drain(device, launch.stream):
                return _not_made(_BUSY)
            attempts.left = 0
            results = replay(launch.on_host(), device, arguments, session.settings)
    except Exception as error:
        # The launch can still run with its other checks.
        return _not_made(f"a kernel could not be emulated: {cause_of(error)}")
    # The probes answer for all other checks.
    results.checks = [check for check in results.checks if check.name in _CHECKS]
    if results.faults:
        # Such a kernel may well hang the GPU.
        session.recorder.results(dispatch, session.settings.analyzers, results, only=Metrics.FAULTS)
    return results


def _not_made(obstacle: str) -> Results:
    return Results(checks=[Check(name, obstacle=obstacle) for name in _CHECKS])


def add_replayed(results: Results, replayed: Results | None) -> None:
    """Adds what a launch's replay gave to what its probes did."""
    if replayed:
        results.faults = [*results.faults, *apart_from_strays(replayed.faults, results.faults)]
        results.checks = [*results.checks, *replayed.checks]
