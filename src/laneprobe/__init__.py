"""laneprobe finds the source lines of a GPU kernel that waste memory bandwidth, collide on shared-memory banks,
leave their tensor, race or make the first NaN.

The names below are the public API. They load on first use, because every profiled process imports this package.
PYTEST_DONT_REWRITE keeps pytest, which loads a plugin from here, from warning if it was imported before.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from laneprobe.analyzers.custom import Accesses, Analyzer
    from laneprobe.api.block import profile
    from laneprobe.api.comparison import Diff, check, diff
    from laneprobe.api.emulation import emulate
    from laneprobe.api.profile import Profile, load
    from laneprobe.comparing.rules import CheckFailed
    from laneprobe.errors import LaneprobeError
    from laneprobe.frontends.ranges.python_api import pause, resume
    from laneprobe.frontends.ranges.python_api import range as range
    from laneprobe.targets.cost import Cost, cost

__version__ = "0.1.0"
__all__ = [
    "Accesses",
    "Analyzer",
    "CheckFailed",
    "Cost",
    "Diff",
    "LaneprobeError",
    "Profile",
    "check",
    "cost",
    "diff",
    "emulate",
    "load",
    "profile",
]
# `range` stays out, as `from laneprobe import *` would hide Python's.
__all__ += ["pause", "resume"]

_HOMES = {
    **dict.fromkeys(("range", "pause", "resume"), "frontends.ranges.python_api"),
    "Accesses": "analyzers.custom",
    "Analyzer": "analyzers.custom",
    "Cost": "targets.cost",
    "cost": "targets.cost",
    "LaneprobeError": "errors",
    "Profile": "api.profile",
    "load": "api.profile",
    "profile": "api.block",
    "emulate": "api.emulation",
    "check": "api.comparison",
    "diff": "api.comparison",
    "Diff": "api.comparison",
    "CheckFailed": "comparing.rules",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'laneprobe' has no attribute {name!r}")
    return getattr(import_module(f"laneprobe.{_HOMES[name]}"), name)
