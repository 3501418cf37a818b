"""The finder that waits for Triton and PyTorch stands before all others, and must change no import."""

import sys
from types import SimpleNamespace

from laneprobe.frontends.python.boot.watch import LaneprobeImportWatch


def test_it_passes_over_a_finder_of_the_old_protocol(monkeypatch):
    found = SimpleNamespace(loader=None)
    old, new = SimpleNamespace(find_module=lambda *_: None), SimpleNamespace(find_spec=lambda *_: found)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "meta_path", [watch := LaneprobeImportWatch(), old, new])
        spec = watch.find_spec("triton")
    assert spec is found
