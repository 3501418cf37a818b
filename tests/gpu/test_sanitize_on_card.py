"""Sanitize stays quiet on correct programs that use all of the card. Its findings are tested with the emulator's."""

import re

import pytest
from support import PROGRAMS, PYTHON, WORKLOADS, laneprobe

import laneprobe as package

pytestmark = pytest.mark.gpu


def clean_dispatches(folder, *command):
    done = laneprobe("-a", "Sanitize", "-o", folder / "saved", "--", PYTHON, *command)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    with package.load(folder / "saved") as profile:
        assert (list(profile.faults()), profile.omissions()) == ([], [])
        return sum(dispatch.count for dispatch in profile.dispatches() if dispatch.analyzers == ("Sanitize",))


def test_special_kernels(tmp_path):
    assert clean_dispatches(tmp_path, PROGRAMS / "hopper.py") == 8


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_training(tmp_path, mode):
    launches, more = divmod(clean_dispatches(tmp_path, WORKLOADS / "train_step.py", "20", mode), 3 + 20)
    assert launches > 50 and not more


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_liger(tmp_path, dtype, part):
    pytest.importorskip("liger_kernel")
    program = PROGRAMS / "liger_operations.py"
    names = re.findall(r'^    "(\w+)": \(', program.read_text(), re.MULTILINE)[part::3]
    assert clean_dispatches(tmp_path, program, dtype, *names) > len(names) == 8
