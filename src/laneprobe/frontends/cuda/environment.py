"""The variables under which a program loads the shim, and its compilers keep PTX and line information."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from laneprobe.frontends.cuda import nvrtc_records
from laneprobe.frontends.native.environment import helper_command, interposing, preload
from laneprobe.session.settings import Settings
from laneprobe.toolchain.compiler import BuildError, built_c


def shim_variables(settings: Settings) -> tuple[dict[str, str], str | None]:
    """And why CUDA C++ cannot be measured, if it cannot. That is no obstacle to Triton."""
    try:
        variables = interposing(Path(__file__).with_name("shim.c"), settings)
    except BuildError as error:
        return {}, f"measuring CUDA C++ needs {error.lack}, but {error}"
    variables["LANEPROBE_CUDA"] = helper_command("laneprobe.frontends.cuda.helper")
    variables["LANEPROBE_CAPABILITY"] = settings.target.removeprefix("sm_")
    return variables | _compiler_variables(settings), None


def emulator_variables(settings: Settings, earlier: Mapping[str, str]) -> dict[str, str]:
    """Those for the compilers where there is no shim, beside our `earlier` variables."""
    with suppress(BuildError):
        options = ["-pthread", "-Wl,--no-as-needed,-Bsymbolic", "-ldl"]
        hooks = built_c(Path(__file__).with_name("nvrtc.c"), settings.cache_folder("native"), options)
        return preload(hooks, earlier) | _compiler_variables(settings)
    return {}


def _compiler_variables(settings: Settings) -> dict[str, str]:
    records = settings.cache_folder("native").absolute() / "nvrtc"
    with suppress(OSError):
        records.mkdir(0o700, exist_ok=True)
    flags = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} -lineinfo".strip()
    return {nvrtc_records.VARIABLE: str(records), "NVCC_APPEND_FLAGS": flags}
