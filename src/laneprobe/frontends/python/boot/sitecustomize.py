"""Python imports this at start-up, because laneprobe puts its folder first in PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if "LANEPROBE_WATCH" in os.environ:
    _load(importlib.util.spec_from_file_location("_laneprobe_watch", os.environ["LANEPROBE_WATCH"]))
# This module hides the user's own, which must still run.
_load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
