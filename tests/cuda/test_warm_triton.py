"""Triton launches that skip the session give the profile that they would through it."""

import pytest
from same_counts import counts_by_dispatch
from support import PROGRAMS, PYTHON, analyse

from laneprobe import load, notes

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("gpu", ["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def test_warm_launches_are_recorded_as_cold_ones_are(gpu, request, tmp_path):
    program, variables = ["--engine", "gpu", "--", PYTHON, PROGRAMS / "warm_launches.py"], {}
    if gpu == "simulated":
        program = ["--", PYTHON, "-m", "simulated_gpu", program[-1], "7"]
        variables = request.getfixturevalue("simulating")
    done = analyse(tmp_path, "-o", saved := tmp_path / "run.laneprobe", *program, env=variables)
    with load(saved) as profile:
        launches = [
            (*own, dispatch.ranges)
            for own, dispatch in zip(counts_by_dispatch(profile), profile.dispatches(), strict=True)
        ]
    warm, cold = launches[:147], launches[147:]
    assert warm == cold
    assert [launch[3] for launch in warm if launch[3]] == [notes.PAUSED] * 3
    assert sum(launch[-1] == ("outer",) for launch in warm) == 3
    # The session sees the first of each key on each stream, the gather's second, and those in a pause or with a hook.
    digest = done.stdout.split()[0]
    assert done.stdout.split()[:6] == [digest, "3", str(3 + 3 + 1 + 3 + 3), digest, "3", "147"]
