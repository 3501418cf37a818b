"""Both GPU engines replay a Triton kernel's first launch, and say that they checked a sample."""

import pytest
from support import PROGRAMS, PYTHON, line_of, measure

PROGRAM = PROGRAMS / "first_launches.py"


def checked(folder, *command, env=None):
    first, *others = measure(folder, ["Sanitize"], *command, status=1, env=env).records["Sanitize"]
    assert [(fault["kind"], fault["line"]) for fault in first["faults"]] == [("race", line_of(PROGRAM, ")  # fault"))]
    assert "count_ptr" in first["faults"][0]["message"]
    assert [fault for record in others for fault in record["faults"]] == []
    return ["sample" in record["checks"]["in_part"].get("global-races", "") for record in (first, *others)]


@pytest.mark.nvcc
def test_on_a_simulated_nvidia_gpu(tmp_path, simulating):
    assert checked(tmp_path, "--", PYTHON, "-m", "simulated_gpu", PROGRAM, env=simulating) == [True, True]


def test_on_an_emulated_amd_gpu(tmp_path):
    card = {"LANEPROBE_EMULATED_CARD": "gfx942"}
    assert checked(tmp_path, "--engine", "gpu", "--", PYTHON, PROGRAM, env=card) == [True, True]


@pytest.mark.gpu
def test_with_tensor_descriptors_and_not_in_a_graph(tmp_path):
    assert checked(tmp_path, "--", PYTHON, PROGRAM, "real") == [True, True, False, True]
