"""What the command sets to give a HIP program the stand-in or the interposer, and what it can tell of a program."""

import mmap
import platform
import re
import shutil
from contextlib import suppress

from laneprobe.engines.compiler import BuildError
from laneprobe.frontends.hip import stand_in
from laneprobe.frontends.hip.interposer import preloading
from laneprobe.frontends.settings import Settings, emulated_card

_CHEAP_AUDIT = (2, 35)
"""Before it, LD_AUDIT slows every call between libraries and may leave too little thread-local storage for PyTorch."""


def is_audit_cheap() -> bool:
    return tuple(map(int, re.findall(r"\d+", platform.libc_ver()[1]))) >= _CHEAP_AUDIT


def is_hip_program(name: str) -> bool:
    """As far as the command's own file shows. A wrapper or a shared library may hide that it is one."""
    with (
        suppress(OSError, ValueError),
        open(shutil.which(name) or name, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        return data[:4] == b"\x7fELF" and data.find(b"\0libamdhip64.so") > 0
    return False


def runtime_variables(settings: Settings, is_python: bool) -> tuple[dict[str, str], str | None]:
    """And why HIP programs cannot run, if they cannot. That is no obstacle to other programs."""
    is_emulated = settings.engine == "emulator" or (settings.engine == "amd" and emulated_card())
    if is_emulated and is_python and not is_audit_cheap():
        return {}, "a Python program can load HIP only with glibc 2.35 or later"
    variables: dict[str, str] = {}
    try:
        if is_emulated:
            variables |= stand_in.variables(settings.cache_folder("hip"))
        if settings.engine == "amd":
            variables |= preloading.variables(settings.cache_folder("hip"), settings.uninitialized)
    except BuildError as error:
        doing = "emulating" if settings.engine == "emulator" else "measuring"
        return {}, f"{doing} a HIP program needs a C compiler, but {error}"
    return variables, None
