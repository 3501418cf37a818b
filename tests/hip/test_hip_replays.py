"""Races of HIP kernels on the `amd` engine, with the emulator posing as the GPU."""

from pathlib import Path

import hip_programs
import hipcc
from marks import check_marks
from support import laneprobe, measure

SOURCE = Path(__file__).with_name("programs") / "replayed.hip"


def test_each_marked_fault_is_found_in_a_sample_and_no_other(tmp_path):
    flags = "-nogpuinc", "-nogpulib", "-O2", "--offload-arch=gfx942", "-no-hip-rt", *hip_programs.linking()
    laneprobe("cc", "--", hipcc.tool("clang++"), SOURCE, *flags, "-o", program := tmp_path / "program")
    card = {"LANEPROBE_EMULATED_CARD": "gfx942"}
    done = measure(tmp_path, ["Sanitize"], "--engine", "gpu", "--", program, env=card, status=1)
    check_marks(records := done.records["Sanitize"], SOURCE)
    assert ["sample" in record["checks"]["in_part"]["global-races"] for record in records] == [True] * 4
    assert "shared-arrays" not in records[0]["checks"]["in_part"]
    assert done.stdout == "128\n"
