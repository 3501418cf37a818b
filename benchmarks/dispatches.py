"""Time and memory of recording, merging and reporting many dispatches. No kernel runs, so this is laneprobe's share."""

import os
import sys
import tempfile
from itertools import cycle, islice

from traces import run_with_peak

from laneprobe.engines.sink import Plan
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.results import Results
from laneprobe.measurements.sites import Frame, Location, Site
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target
from laneprobe.targets.operations import ptx_operation

SITES = 4


def record(dispatches, measured):
    """Each measured launch has a grid and counts of its own, and the known ones repeat those in turn."""
    settings = Settings.from_environment()
    session, kernel = Session(settings, Watch(settings)), KernelInfo("k", {}, "nvidia", find_target("sm_90"))
    load = "ld.global.b32"
    sites = {at: Site(Location((Frame(__file__, at + 1, 1),)), load, ptx_operation(load)) for at in range(SITES)}
    firsts = []
    for number in range(1, measured + 1):
        counts = dict.fromkeys(sites, Counts(number, 8 * number, 4 * number, 128 * number, 0))
        dispatch = session.begin(kernel, (number, 1, 1), Plan(sites, {}))
        session.recorder.results(dispatch, session.settings.analyzers, Results(counts))
        firsts += [dispatch] * (measured < dispatches)
    for first in islice(cycle(firsts), dispatches - measured):
        session.recorder.again(first)


def cpu_seconds():
    return os.times().children_user + os.times().children_system


def measure():
    print(f"Recording, merging, saving and reporting dispatches of {SITES} sites")
    print(f"{'dispatches':>11}{'different':>11}{'CPU s':>9}{'us each':>9}{'peak MiB':>10}")
    for dispatches, measured in (1_000_000, 100), (100_000, 100_000), (1_000_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            flags, started = ["--engine", "emulator", "-i", "-l", os.devnull, "-o", f"{folder}/saved"], cpu_seconds()
            program = [sys.executable, __file__, str(dispatches), str(measured)]
            peak = run_with_peak([sys.executable, "-m", "laneprobe", *flags, "--", *program])
            seconds = cpu_seconds() - started
        print(f"{dispatches:>11,}{measured:>11,}{seconds:>9.1f}{seconds / dispatches * 1e6:>9.0f}{peak >> 20:>10,}")


if __name__ == "__main__":
    record(*map(int, sys.argv[1:]))
