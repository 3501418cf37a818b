"""Launches whose counts are known give the profile that probing all of them gives."""

import pytest
from same_counts import with_and_without_knowing
from support import PROGRAMS, PYTHON


@pytest.mark.parametrize("gpu", ["nvidia", "amd", pytest.param("real", marks=pytest.mark.gpu)])
def test_triton_launches_with_a_known_key_have_the_same_report(gpu, request, tmp_path):
    command, variables = ["--engine", "gpu", "--", PYTHON], {}
    if gpu == "nvidia":
        command, variables = ["--", PYTHON, "-m", "simulated_gpu"], request.getfixturevalue("simulating")
    elif gpu == "amd":
        variables = {"LANEPROBE_EMULATED_CARD": "gfx942"}
    known, probed = with_and_without_knowing(tmp_path, *command, PROGRAMS / "known_launches.py", env=variables)
    digest = probed.stdout.split()[0]
    assert known.stdout.split()[:3] == [digest, "5", "2"] and probed.stdout.split()[1:3] == ["21", "5"]
    assert [record["accesses"] for record in known.records] == [record["accesses"] for record in probed.records]
    patterns = [[(found.tensor, found.pattern) for found in run.profile.findings()] for run in (known, probed)]
    assert patterns[0] == patterns[1]
