"""The variables under which a program loads the shim."""

import mmap
import shutil
from contextlib import suppress
from pathlib import Path
from typing import cast

from laneprobe.engines.compiler import BuildError, built_c
from laneprobe.engines.objects.elf import Damaged, Elf, reading
from laneprobe.frontends.native.commands import PRELOADED_OPTIONS, helper_command
from laneprobe.frontends.native.preloading import preload
from laneprobe.frontends.settings import Settings
from laneprobe.profiles.names import SANITIZE


def is_cuda_program(name: str) -> bool:
    """As far as the command's own file shows."""
    with suppress(OSError, ValueError, Damaged), open(shutil.which(name) or name, "rb") as file, reading(name):
        return Elf(cast(bytes, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))).section(".nv_fatbin") is not None
    return False


def shim_variables(settings: Settings) -> tuple[dict[str, str], str | None]:
    """And why CUDA C++ cannot be measured, if it cannot. That is no obstacle to Triton."""
    try:
        shim = built_c(Path(__file__).with_name("shim.c"), settings.cache_folder("native"), PRELOADED_OPTIONS)
        variables = preload(shim)
    except BuildError as error:
        return {}, f"measuring CUDA C++ needs a C compiler, but {error}"
    variables["LANEPROBE_CUDA"] = helper_command("laneprobe.frontends.cuda.helper")
    variables["LANEPROBE_CAPABILITY"] = settings.target.removeprefix("sm_")
    switches = {"LANEPROBE_POISON": settings.uninitialized, "LANEPROBE_MARGINS": SANITIZE in settings.analyzers}
    return variables | {name: "1" for name, is_on in switches.items() if is_on}, None
