"""Each shared and local array of a HIP kernel is checked against its own size, and so is each copy."""

import subprocess

import hip_programs
import hipcc
import pytest
from overruns import COPIES, SOURCE, check_arrays, check_copies
from support import laneprobe, measure


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It has the checks for a GPU, and its own code for the emulator."""

    def build(folder):
        flags = "-O2", "-g", "-no-hip-rt", *hip_programs.linking()
        done = laneprobe("cc", "--", *hipcc.compiler(folder, "gfx942"), SOURCE, *flags, "-o", folder / "arrays")
        assert done.returncode == 0, done.stderr

    return hip_programs.built_together(tmp_path_factory, "arrays", build) / "arrays"


@pytest.mark.parametrize("engine", ["emulator", "gpu"])
def test_an_overrun_names_its_array_and_its_index(program, engine, tmp_path):
    variables = {"LANEPROBE_EMULATED_CARD": "gfx942"} if engine == "gpu" else {}
    done = measure(tmp_path, ["Sanitize"], "--engine", engine, "--", program, status=1, env=variables)
    check_arrays(done.records["Sanitize"])


@pytest.mark.parametrize("engine", ["emulator", "gpu"])
def test_a_copy_that_does_not_fit_names_its_call_and_its_line(engine, tmp_path):
    flags = "-g", "-D__HIP_PLATFORM_AMD__", f"-I{hipcc.HEADERS}", *hip_programs.linking()
    subprocess.run(["c++", COPIES, *flags, "-o", tmp_path / "copies"], check=True)
    variables = {"LANEPROBE_EMULATED_CARD": "gfx942"} if engine == "gpu" else {}
    done = measure(tmp_path, ["Sanitize"], "--engine", engine, "--", tmp_path / "copies", status=1, env=variables)
    check_copies(done.records["Sanitize"], "hip")
