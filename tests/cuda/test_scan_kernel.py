"""The kernel that scans PyTorch's tensors on a GPU, built for each vendor and run on the emulator."""

import hip_programs
import nvcc
import pytest
from support import ROOT, laneprobe

INCLUDE = f"-I{ROOT / 'src/laneprobe/frontends/torch/values/c'}"
FOUND = "finished 1 1: 2 NaNs, 1 inf, 1 -inf, from 7 to 5002; 1 NaNs, 1 inf, 0 -inf, from 7 to 7;"
NOTHING = "finished 1 1: 0 NaNs, 0 inf, 0 -inf; 0 NaNs, 0 inf, 0 -inf;"


@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_inputs_are_scanned_only_after_an_alarm_and_a_slot_can_be_used_again(tmp_path_factory, target):
    if target == "h100":
        program = nvcc.built("scan_kernel.cu", options=(*nvcc.USUAL, INCLUDE))
    else:
        program = hip_programs.build(tmp_path_factory, "scan_kernel", nvcc.PROGRAMS / "scan_kernel.cu", INCLUDE)
    done = laneprobe("--engine", "emulator", "--target", target, "-a", "Sanitize", "--", program)
    assert done.stdout.splitlines()[:3] == [FOUND, NOTHING, FOUND], done.stdout + done.stderr
    assert done.returncode == 0, done.stdout
