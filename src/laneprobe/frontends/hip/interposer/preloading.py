"""The variables under which a program loads the interposer."""

from pathlib import Path

from laneprobe.engines.compiler import built_c
from laneprobe.frontends.hip.commands import C_FOLDER, helper_command
from laneprobe.frontends.preloading import preload

# LeakSanitizer can crash on thread-locals that the loader allocates late.
_OPTIONS = (f"-I{C_FOLDER}", "-pthread", "-ftls-model=initial-exec", "-Wl,--no-as-needed,-Bsymbolic", "-ldl")


def variables(cache: Path, poisons: bool) -> dict[str, str]:
    """Raises `BuildError`."""
    return {
        **preload(built_c(Path(__file__).with_name("interposer.c"), cache, _OPTIONS)),
        "LANEPROBE_INTERPOSER": helper_command("laneprobe.frontends.hip.interposer.helper"),
        **({"LANEPROBE_POISON": "1"} if poisons else {}),
    }
