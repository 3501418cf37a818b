"""Checks what a GPU engine measured of traffic and contention against what the emulator did."""

from collections import Counter

import pytest
from support import PROGRAMS

from laneprobe.measurements.traffic import LaunchTraffic
from laneprobe.measurements.work import Work

# What the L1s spare depends on where the blocks ran, and so may differ.
COMPARED = "l1_read_bytes", "l2_write_bytes", "footprint_bytes", "dram_read_bytes", "dram_write_bytes"


def traffic(profile, dispatch):
    sums = Counter()
    for part in profile.measurement(dispatch, LaunchTraffic).sites:
        sums.update({(part.tensor, field): getattr(part, field) for field in COMPARED})
    return sums


def pipes(work):
    """The emulator also runs the scalar loads before an AMD kernel's start, which a GPU skips."""
    return {pipe: count for pipe, count in work.instructions.items() if pipe != "other"}


def shared_bytes(profile):
    return {shape.kernel.name: shape.resources.shared_bytes for shape in profile.performance()}


def check_same_measurements(emulator, gpu):
    """Takes the profiles of two runs of one program, whose launches are small enough to be traced whole."""
    for theirs, ours in zip(emulator.dispatches(), gpu.dispatches(), strict=True):
        name = ours.kernel.name
        assert traffic(gpu, ours) == pytest.approx(traffic(emulator, theirs), rel=0.01) and traffic(gpu, ours), (
            name,
            traffic(gpu, ours),
            traffic(emulator, theirs),
        )
        expected, work = emulator.measurement(theirs, Work), gpu.measurement(ours, Work)
        assert pipes(work) == pytest.approx(pipes(expected)), (name, pipes(work), pipes(expected))
        assert work.flops == pytest.approx(expected.flops), name
    assert shared_bytes(gpu) == shared_bytes(emulator)


SCATTERS = """
import runpy
kernels = runpy.run_path({path!r})
x, spread = kernels["x"], torch.arange(65536, device="cuda")
# Its first and its middle wave go to different rows, and yet each of 4 rows takes 128 blocks.
kernels["scatter_rows"][(512,)](x, spread % 4, torch.zeros(4, 32, device="cuda"), 32)
kernels["scatter_rows"][(512,)](x, spread, torch.zeros(512, 64, device="cuda"), 64)
""".format(path=str(PROGRAMS / "slow" / "atomic_contention.py"))


def check_contention(records):
    """Of `SCATTERS` under MemoryAnalysis."""
    found = [[cause["message"] for cause in record["causes"] if cause["cause"] == "contention"] for record in records]
    (by_lanes,), (by_blocks,), (by_four_rows,), spread = found
    assert by_lanes.startswith("65,536 atomics on `out_ptr` queue on about 2 addresses") and "lanes of a" in by_lanes
    assert "atomics on `out_ptr` queue" in by_blocks and by_blocks.endswith("each from another block")
    assert "about 128 addresses, of which the busiest takes 128" in by_four_rows and not spread
