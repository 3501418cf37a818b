"""The graphs of HIP programs: on the stub runtime, and through the interposer with the emulator posing as the GPU."""

import hip_programs
import hipcc
import pytest
from graph_cases import REPLAYS, SOURCE, check_replays, check_sanitize
from support import laneprobe

ENGINES = {
    "emulator": (("--engine", "emulator"), {}),
    "amd": ((), {"LANEPROBE_EMULATED_CARD": "gfx942"}),
}


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    def build(folder):
        command = [*hipcc.compiler(folder, "gfx942"), "-O2", "-g", SOURCE, "-no-hip-rt", *hip_programs.linking()]
        done = laneprobe("cc", "--", *command, "-o", "graphs", cwd=folder)
        assert done.returncode == 0, done.stderr

    return hip_programs.built_together(tmp_path_factory, "graphs", build) / "graphs"


@pytest.mark.parametrize("name", ENGINES)
def test_graphs_are_captured_built_updated_and_replayed(tmp_path, program, name):
    flags, variables = ENGINES[name]
    # Unlike a GPU, the emulator takes no further call while a host function runs.
    parts = [part for part in REPLAYS if (name, part) != ("amd", "waiting")]
    check_replays(tmp_path, program, *flags, is_gpu=name == "amd", env=variables, parts=parts)


@pytest.mark.parametrize("name", ENGINES)
def test_a_replay_is_checked_against_its_latest_arguments(tmp_path, program, name):
    flags, variables = ENGINES[name]
    check_sanitize(tmp_path, program, *flags, env=variables)
