import shutil

import pytest
from installing import Environment, once, project_files, run
from support import PYTHON, ROOT


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A repository with the working tree as its one commit."""

    def make(folder):
        for name in project_files():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
        git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
        for words in (["init"], ["add", "--all"], ["commit", "--no-verify", "--message", "All"]):
            run(*git, *words, cwd=folder)

    return once(tmp_path_factory, "clone", make)


@pytest.fixture(scope="session")
def wheels(tmp_path_factory, clone):
    """Made as docs/install.md says, with what builds laneprobe and what reads HIP programs beside it."""
    others = "hatchling", "editables", "pyelftools", "msgpack"
    command = PYTHON, "-m", "pip", "wheel", ".", *others, "--wheel-dir"
    return once(tmp_path_factory, "wheels", lambda folder: run(*command, folder, cwd=clone))


@pytest.fixture(scope="session")
def wheel(wheels):
    (found,) = wheels.glob("laneprobe-*.whl")
    return found


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheels):
    """The wheel with no extras. Change only copies of it."""
    folder = once(tmp_path_factory, "plain", lambda folder: Environment(folder, wheels).install("laneprobe"))
    return Environment(folder, wheels)
