"""The variables under which a program loads the interposer."""

from pathlib import Path

from laneprobe.engines.compiler import built_c
from laneprobe.frontends.native.commands import PRELOADED_OPTIONS, helper_command
from laneprobe.frontends.native.preloading import preload


def variables(cache: Path, poisons: bool) -> dict[str, str]:
    """Raises `BuildError`."""
    return {
        **preload(built_c(Path(__file__).with_name("interposer.c"), cache, PRELOADED_OPTIONS)),
        "LANEPROBE_INTERPOSER": helper_command("laneprobe.frontends.hip.interposer.helper"),
        **({"LANEPROBE_POISON": "1"} if poisons else {}),
    }
