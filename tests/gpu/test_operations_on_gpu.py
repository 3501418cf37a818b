"""The check of PyTorch's operations in compiled and in large programs. Its findings are tested with the emulator's."""

import re
import subprocess

import pytest
from support import PROGRAMS, PYTHON, WORKLOADS, laneprobe

pytestmark = pytest.mark.gpu


def test_torch_compile_makes_the_same_graphs_and_results():
    command = PYTHON, PROGRAMS / "compiled_operations.py"
    original = subprocess.run(command, capture_output=True, text=True, check=True)
    checked = laneprobe("-a", "Sanitize", "--", *command)
    assert checked.returncode == 0, checked.stdout[-4000:] + checked.stderr[-4000:]
    assert re.findall("^result .*", checked.stdout, re.MULTILINE) == original.stdout.splitlines()
    assert "PyTorch's operations (only outside CUDA graphs)" in checked.stdout


@pytest.mark.parametrize("mode", ["eager", "compile"])
@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_a_correct_model_has_no_fault(model, mode):
    pytest.importorskip("transformers")
    done = laneprobe("-a", "Sanitize", "--", PYTHON, WORKLOADS / "models.py", model, mode)
    assert done.returncode == 0 and "No faults found" in done.stdout, done.stdout[-4000:] + done.stderr[-4000:]
    assert re.search("^Checked: .*NaN and infinity in PyTorch's operations", done.stdout, re.MULTILINE)
