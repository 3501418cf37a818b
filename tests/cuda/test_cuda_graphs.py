"""The graphs of CUDA programs: on the stub driver, and on a GPU through the shim."""

import subprocess

import pytest
from graph_cases import REPLAYS, SOURCE, check_replays, check_sanitize
from nvcc import USUAL, built

EMULATED = "--target", "h100"
PER_THREAD = *USUAL, "--default-stream=per-thread"


def test_the_emulator_captures_builds_updates_and_replays(tmp_path):
    check_replays(tmp_path, built(SOURCE, options=PER_THREAD), *EMULATED)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_answers():
    done = subprocess.run([built(SOURCE), *REPLAYS], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == list(REPLAYS)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [USUAL, PER_THREAD], ids=["legacy", "per-thread"])
def test_a_gpus_replays_are_measured(tmp_path, options):
    check_replays(tmp_path, built(SOURCE, options=options), is_gpu=True)


@pytest.mark.gpu
def test_a_gpus_replays_are_checked(tmp_path):
    check_sanitize(tmp_path, built(SOURCE))
