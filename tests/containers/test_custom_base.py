"""The install script on a base that has its own Python packages, in a virtual environment as rocm/pytorch does."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from support import laneprobe


def test_the_bases_packages_are_used_and_nothing_is_fetched(tmp_path):
    setup, venv = tmp_path / "setup", tmp_path / "venv"
    laneprobe("container", "definition", "--base", "mine", "--context", setup, check=True)
    # A Triton of another distribution's name is one that pip cannot find.
    (setup / "requirements-triton.txt").write_text("another-name\n")
    for name, line in {"dpkg-query": "echo installed 1", "apt-get": "exit 1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}", "PIP_NO_INDEX": "1"}

    def run(*command):
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("bash", setup / "install.sh", "toolchain")
    run("bash", setup / "install.sh", "product", next(setup.glob("*.whl")).name)
    where = "from importlib.util import find_spec as f; print(f('torch').origin); print(f('laneprobe').origin)"
    torch, product = run(venv / "bin/python", "-c", where).splitlines()
    assert torch == find_spec("torch").origin and Path(product).is_relative_to(venv)
