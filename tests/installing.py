"""Clean Python environments outside the checkout, filled from one folder of wheels with no index."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from support import PYTHON, ROOT


def run(*command, cwd="/", status=0, **variables):
    """With nothing that leads back to the checkout or to the tests' own environment."""
    folders = [folder for folder in os.environ["PATH"].split(":") if not Path(folder, "laneprobe").exists()]
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    clean["PATH"] = ":".join([*map(str, variables.pop("path", ())), *folders])
    done = subprocess.run(command, cwd=cwd, env=clean | variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def once(tmp_path_factory, name, make):
    """A folder that `make` fills, whichever worker asks first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"installing-{name}"
    with open(folder.with_suffix(".lock"), "a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.getsize(lock.name):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            lock.write("made")
    return folder


def project_files():
    """What a commit of the working tree would hold."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


class Environment:
    def __init__(self, folder, wheels):
        self.folder, self.wheels, self.laneprobe = folder, wheels, folder / "bin" / "laneprobe"
        if not (folder / "pyvenv.cfg").exists():
            run(PYTHON, "-m", "venv", "--without-pip", folder)

    @property
    def packages(self):
        (found,) = self.folder.glob("lib/python*/site-packages")
        return found

    def names(self):
        return {path.name.partition("-")[0].lower() for path in self.packages.glob("*.dist-info")}

    def install(self, *words):
        pip = PYTHON, "-m", "pip", "--isolated", "--python", self.folder / "bin" / "python"
        offline = "--no-index", "--find-links", self.wheels
        run(*pip, "install", *offline, "--no-cache-dir", "--no-compile", *words, PIP_CONFIG_FILE=os.devnull)
        return self

    def copied_to(self, folder):
        """As `mv` would leave it, with scripts that name the old Python. pip replaces files, so links are safe."""
        shutil.copytree(self.folder, folder, symlinks=True, copy_function=os.link)
        return Environment(folder, self.wheels)
