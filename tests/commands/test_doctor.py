import re
import sys
from importlib.metadata import version

import pytest
from support import laneprobe


def doctor(**variables):
    done = laneprobe("doctor", env=variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout, dict(re.findall(r"^(.+?)  +(.*)$", done.stdout, re.MULTILINE))


def test_it_names_what_is_there_and_says_that_the_amd_engine_is_untried():
    text, rows = doctor()
    assert (rows["Python"], rows["PyTorch"]) == (sys.version.split()[0], version("torch"))
    assert rows["emulator, for Triton"] == rows["emulator, for HIP"] == "works"
    assert "has not yet run on a card" in text and "Warning" not in text


@pytest.mark.parametrize(("number", "verdict"), [("3.5.1", "no: install Triton 3.6 or later"), ("3.10.0", "works")])
def test_it_warns_of_a_triton_that_was_not_tested(tmp_path, monkeypatch, number, verdict):
    (tmp_path / "triton").mkdir()
    (tmp_path / "triton" / "__init__.py").write_text(f"__version__ = '{number}'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    text, rows = doctor()
    assert (rows["Triton"], rows["emulator, for Triton"]) == (number, verdict) and f"not with {number}" in text


def test_it_says_how_to_get_what_is_missing(tmp_path):
    text, rows = doctor(PATH=str(tmp_path), CC="")
    assert (rows["C compiler"], rows["emulator, for HIP"]) == ("none", "no: install a C compiler, such as gcc")
    assert "much slower" in text


@pytest.mark.parametrize("xnack", ["", "1"])
def test_it_warns_when_asan_would_check_only_the_host(xnack):
    assert ("only the host" in doctor(ASAN_OPTIONS="detect_leaks=0", HSA_XNACK=xnack)[0]) == (not xnack)
