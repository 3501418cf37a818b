"""The manual's steps to build HIP with a plain clang, and the line for each step that is left out."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hipcc import tool
from pages import blocks, holds
from support import PYTHON, ROOT

from laneprobe.errors import UsageError
from laneprobe.frontends.hip.cc.without_rocm import completed

SOURCE = str(ROOT / "examples/halves.hip")


@pytest.fixture(autouse=True)
def _no_rocm(tmp_path, monkeypatch):
    for name in ("ROCM_PATH", "HIP_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / ".local/share"))


@pytest.mark.network
def test_the_manuals_steps_build_and_run_a_program_with_halves_and_groups(tmp_path):
    (steps,) = (block for block in blocks("hip") if "pip download" in block.text)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    tools = "".join(f'{name}() {{ {shlex.quote(PYTHON)} -m {name} "$@"; }}\n' for name in ("pip", "laneprobe"))
    script = tools + steps.text.replace("~/", "./")
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert holds(done.stdout, steps.shown) and "measured 1 dispatch of 1 kernel" in done.stdout
    assert "no probes were added" not in done.stderr
    shutil.rmtree(tmp_path / ".local")


def test_a_missing_or_damaged_wheel_gets_the_command_that_downloads_it(tmp_path):
    folder = tmp_path / ".local/share/laneprobe"
    with pytest.raises(UsageError, match=f"finds no ROCm; .*: pip download .* --dest {folder} triton==3.4.0$"):
        completed([tool("clang++"), SOURCE], tmp_path)
    folder.mkdir(parents=True)
    (folder / "triton-3.4.0-cut.whl").write_bytes(b"PK")
    with pytest.raises(UsageError, match=r"cut.whl is damaged; remove it, and run: pip download"):
        completed([tool("clang++"), SOURCE], tmp_path)


def test_a_compiler_that_is_too_old_gets_the_packages_to_install(tmp_path):
    (old := tmp_path / "clang++").write_text("#!/bin/sh\necho \"clang: error: invalid target ID 'gfx942'\" >&2\n")
    old.chmod(0o755)
    with pytest.raises(UsageError, match="too old for this target: apt install clang-22 "):
        completed([str(old), "--offload-arch=gfx942", SOURCE], tmp_path)


def test_a_command_that_lacks_nothing_is_unchanged(tmp_path):
    Path(tmp_path, "libamdhip64.so").touch()
    command = [tool("clang++"), "-nogpuinc", "-nogpulib", SOURCE, f"-L{tmp_path}", "-o", os.devnull]
    assert completed(command, tmp_path) == command
