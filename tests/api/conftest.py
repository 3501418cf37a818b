from itertools import count
from types import SimpleNamespace

import pytest
from made_up import kernel, made_up

from laneprobe.cli.main import main


@pytest.fixture
def saved(tmp_path):
    """Makes a profile of kernels, each given as its marked source or by `made_up.kernel`."""
    paths = (tmp_path / f"{number}.laneprobe" for number in count())

    def save(*kernels, **facts):
        return made_up(next(paths), *(kernel(one) if isinstance(one, str) else one for one in kernels), **facts)

    return save


@pytest.fixture
def command(capsys):
    """The laneprobe command, in this process."""

    def run(*words):
        status = main(list(map(str, words)))
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run
