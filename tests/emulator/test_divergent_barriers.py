"""Sanitize's `barrier`: the same kernels as clang compiles them for AMD, and as nvcc does for NVIDIA."""

import functools
import os

import numpy as np
import nvcc
import pytest
from both_paths import library
from detected import CACHE, detect_ptx
from hip_modules import KERNELS, Loaded, device_code

from laneprobe.analyzers.sanitize import findings
from laneprobe.engines.detectors.detection import detected_kinds
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.detection import detecting
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.ptx.instruction_set import Ptx
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.measurements.synchronization import DivergentBarrier
from laneprobe.profiles.fault_messages import message
from laneprobe.targets.names import find_target

SOURCE = KERNELS / "barriers.hip"
BUILDS = ["gfx942 -O2", "h100 -lineinfo"]
if "LANEPROBE_ALL_BUILDS" in os.environ:
    BUILDS += ["gfx90a -O0", "gfx950 -O3", "a100 -G"]


@functools.cache
def compiled(build):
    target, flag = build.split()
    if target.startswith("gfx"):
        return Loaded(device_code(SOURCE.name, build), target)
    return nvcc.built(SOURCE, options=("-x", "cu", "-ptx", "-arch=sm_80", flag)).read_text()


def barrier_faults(build, name, threads=128, is_in_c=True):
    code, target = compiled(build), find_target(build.split()[0])
    if isinstance(code, Loaded):
        kernel = AmdgcnExecutable(
            code.module.program(name), target, None, library() if is_in_c else None, detected_kinds()
        )
    else:
        ptx = HostPtx(name=name, text=code, assemble=None, facts=None)
        kernel = Ptx(ptx, target, CACHE).load(Observations(events=detected_kinds()))
    arrays = np.ones((2, 1024), np.float32)
    arguments = [*(np.uint64(array.ctypes.data).tobytes() for array in arrays), np.int32(200).tobytes()]
    launch = GridLaunch((3, 1, 1), (threads, 1, 1), arguments)
    context = LaunchContext(AddressSpace([Region.of_host("", arrays.ctypes.data, arrays.nbytes)]))
    with detecting(kernel, launch, context, (), CACHE) as detection:
        kernel.run(launch, context, 100_000)
    return findings(fault for fault in detection.faults if isinstance(fault, DivergentBarrier))


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("two_arms", "wait here, and others at the barrier at line 17"),
        ("odd_and_even", "wait here, and others at the barrier"),
        ("in_a_branch", "skip it and go on"),
        ("uneven_loop", "wait here, and others at the barrier"),
        ("uneven_last_loop", "leave its loop"),
        ("inlined_calls", "from the call at line 74, and others from that at line 78"),
        ("real_calls", "from the call at line 90, and others from that at line 94"),
    ],
)
def test_a_divergent_barrier_names_its_lines(build, name, words):
    if build.endswith("-G") and name == "inlined_calls":
        pytest.skip("with -G, nvcc's lines do not say where a function was inlined")
    (fault,) = barrier_faults(build, name)
    marked = [number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if line.endswith(f"// {name}")]
    assert (fault.kind, fault.count, fault.block) == ("barrier", 3, (0, 0, 0))
    assert [place.frame.line for place in fault.places] == marked
    assert words in message(fault, 64)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", ["calls", "early_return", "return_in_loop", "guard", "turns"])
def test_legal_barriers_are_no_fault(build, name):
    assert barrier_faults(build, f"fine_{name}") == []


@pytest.mark.parametrize("build", BUILDS)
def test_lanes_past_the_blocks_end_miss_no_barrier(build):
    assert barrier_faults(build, "uneven_last_loop", threads=100) == []


def test_numpy_too_tells_which_lanes_are_at_a_barrier():
    assert barrier_faults(BUILDS[0], "odd_and_even", is_in_c=False) == barrier_faults(BUILDS[0], "odd_and_even")


def test_a_deadlock_at_two_barriers_names_both():
    (fault,) = detect_ptx("setp.lt.u32 %p0, %r0, 32;\n@%p0 bar.sync 1;\n@!%p0 bar.sync 2;", may_fail=True)
    assert [location.stack[0].line for location in fault.locations] == [2, 3]
