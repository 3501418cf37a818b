"""The libraries of C that nearly any model's PTX needs on the emulator, under the detectors."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from laneprobe.engines.detectors.base import load_library
from laneprobe.engines.emulator.ptx.family import Family
from laneprobe.engines.emulator.ptx.layout import load_family
from laneprobe.targets.nvidia import H100

_DETECTORS = "races/races.c", "waits.c"
_FAMILIES = "atomics", "core", "memory", "integers", "floats", "warps", "observe", "fragments"


def usual_builds(cache: Path) -> list[Callable[[], object]]:
    """What compiles each into the cache."""
    builds: list[Callable[[], object]] = [partial(load_library, name, H100.wave_size, cache) for name in _DETECTORS]
    return builds + [partial(load_family, Family(f"{name}.c"), cache) for name in _FAMILIES]
