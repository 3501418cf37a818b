"""Launches whose counts are known give the profile that probing all of them gives."""

import sqlite3
from contextlib import closing

import pytest
from same_counts import counts_by_dispatch
from support import PROGRAMS, PYTHON, laneprobe

from laneprobe import load


def halves(items):
    return items[: len(items) // 2], items[len(items) // 2 :]


@pytest.mark.parametrize("gpu", ["nvidia", "amd", pytest.param("real", marks=pytest.mark.gpu)])
def test_triton_launches_with_a_known_key_have_the_same_counts_and_samples(gpu, request, tmp_path):
    command, variables, saved = ["--engine", "gpu", "--", PYTHON], {}, tmp_path / "run.laneprobe"
    if gpu == "nvidia":
        command, variables = ["--", PYTHON, "-m", "simulated_gpu"], request.getfixturevalue("simulating")
    elif gpu == "amd":
        variables = {"LANEPROBE_EMULATED_CARD": "gfx942"}
    done = laneprobe("-a", "MemoryAnalysis", "-o", saved, *command, PROGRAMS / "known_launches.py", gpu, env=variables)
    assert done.stdout, done.stderr
    usual, all_probed = (line.split() for line in done.stdout.splitlines()[:2])
    assert usual == [all_probed[0], "2", "5" if gpu == "amd" else "7", "2"] and all_probed[1] == "0"
    known, probed = halves(counts_by_dispatch(load(saved)))
    assert known == probed and all(counts for *_, counts in known)
    with closing(sqlite3.connect(saved)) as database:
        # Equal counts share a tally, whichever probes gave them.
        tallies = database.execute("SELECT tally FROM dispatches ORDER BY id LIMIT 26").fetchall()
        assert len(set(tallies)) == len({repr(counts) for *_, counts in known[:26]})
        # Which of several equally bad accesses a GPU samples is left to chance.
        sampled = "site, used, ideal, tensor" if gpu == "real" else "site, used, ideal, tensor, addresses"
        for query in (
            f"SELECT {sampled} FROM samples ORDER BY kernel, site",
            "SELECT site, executions FROM trails ORDER BY kernel, site",
        ):
            known, probed = halves(database.execute(query).fetchall())
            assert known == probed != [], query
