"""Puts the commands on a program's PATH, in front of any real ones."""

import os
import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from laneprobe.frontends.native.environment import python_command
from laneprobe.frontends.system_tools import commands
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target
from laneprobe.toolchain.cache import digest_of


def tool_variables(settings: Settings) -> dict[str, str]:
    if not settings.is_emulated:
        return {}
    vendor, path = find_target(settings.target).vendor, os.environ.get("PATH", os.defpath)
    # A library tells the vendor by which command succeeds, so the other vendor's must fail if it is there.
    names = [name for own, tools in commands.COMMANDS.items() for name in tools if own == vendor or shutil.which(name)]
    start = shlex.join([*python_command(commands.__name__).split("\n"), settings.target])
    folder = settings.cache_folder("native") / f"tools-{digest_of(repr((start, names)))}"
    if not all(os.access(folder / name, os.X_OK) for name in names):
        with suppress(OSError), tempfile.TemporaryDirectory(dir=folder.parent) as workshop:
            folder.mkdir(0o700, exist_ok=True)
            for name in names:
                (draft := Path(workshop, name)).write_bytes(os.fsencode(f'#!/bin/sh\nexec {start} {name} "$@"\n'))
                draft.chmod(0o700)
                draft.replace(folder / name)
    return {"PATH": f"{folder}{os.pathsep}{path}"}
