"""Choosing between the GPU and the emulator, and saying which it is."""

import os

from laneprobe.cli.options import DEFAULT_TARGET
from laneprobe.engines.nvidia.driver import first_card
from laneprobe.errors import UsageError, say
from laneprobe.frontends.settings import Engine
from laneprobe.targets.names import find_target


def emulated_target(name: str | None) -> str:
    target = find_target(DEFAULT_TARGET if name is None else name)
    if target.vendor != "amd":
        raise UsageError(f"cannot emulate the target {name!r}: the emulator runs gfx90a, gfx942 and gfx950")
    return target.name


def choose_engine(wanted: str, target: str | None) -> tuple[Engine, str]:
    """The engine, and the name of its target."""
    if wanted == "gpu" and target is not None:
        raise UsageError("--target says what to emulate, so it cannot go with --engine gpu")
    why = ""
    if wanted != "emulator" and target is None:
        if card := first_card():
            say(f"engine nvidia, target sm_{card.capability} ({card.name})")
            return "nvidia", f"sm_{card.capability}"
        why = "no NVIDIA GPU was found" + ", and there is no engine for AMD cards" * os.path.exists("/dev/kfd")
        if wanted == "gpu":
            raise UsageError(f"--engine gpu: {why}; use --engine emulator")
    name = emulated_target(target)
    say(f"engine emulator, target {name}" + f" ({why})" * bool(why))
    return "emulator", name
