"""The variables under which a program loads the interposer."""

import os
from pathlib import Path

from laneprobe.engines.compiler import BuildError, built_c
from laneprobe.frontends.hip.commands import C_FOLDER, helper_command

# LeakSanitizer can crash on thread-locals that the loader allocates late.
_OPTIONS = (f"-I{C_FOLDER}", "-pthread", "-ftls-model=initial-exec", "-Wl,--no-as-needed,-Bsymbolic", "-ldl")


def variables(cache: Path, poisons: bool) -> dict[str, str]:
    """Raises `BuildError`."""
    library = str(built_c(Path(__file__).with_name("interposer.c"), cache.absolute(), _OPTIONS))
    if {" ", ":"} & set(library):
        raise BuildError(f"LD_PRELOAD cannot name {library}; set LANEPROBE_CACHE_DIR to a path with no space or colon")
    return {
        # After the user's own, since a sanitizer's library must be first. One that the program links need not be.
        "LD_PRELOAD": ":".join(filter(None, (os.environ.get("LD_PRELOAD"), library))),
        "ASAN_OPTIONS": ":".join(filter(None, ("verify_asan_link_order=0", os.environ.get("ASAN_OPTIONS")))),
        "LANEPROBE_INTERPOSER": helper_command("laneprobe.frontends.hip.interposer.helper"),
        **({"LANEPROBE_POISON": "1"} if poisons else {}),
    }
