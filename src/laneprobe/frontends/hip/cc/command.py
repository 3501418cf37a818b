"""Runs the user's compiler command as it is, and comes in only where it links a code object.

Every code object leaves lld, whichever offload driver asks for it, and clang looks for lld in COMPILER_PATH first. So a
script of that name stands there. The driver keeps its own steps, messages and status.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from laneprobe.errors import UsageError, say
from laneprobe.frontends.hip.cc.steps import (
    LINKERS,
    compiles_without_lines,
    is_device_link,
    may_link_for_device,
    read_steps,
)
from laneprobe.measurements.selection import ScopeEntry

_ADD_LINES = "^--end-no-unused-arguments ^-gline-tables-only ^-Xarch_device ^--start-no-unused-arguments"
"""Each word goes to the front, so a -g of the user's still has the last word."""


@dataclass(frozen=True)
class CompileJob:
    """What the command tells the script that stands for lld, through a folder."""

    scope: tuple[ScopeEntry, ...] | None
    spelled_scope: str
    variables: dict[str, str | None]
    """What those of the environment were before we set them."""

    def save(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> "CompileJob":
        fields = json.loads((folder / "job.json").read_text())
        scope = tuple(map(ScopeEntry.from_json, fields["scope"] or ()))
        return cls(scope or None, fields["spelled_scope"], fields["variables"])


def log_in(folder: Path) -> Path:
    return folder / "steps.log"


def prepare(command: Sequence[str], scope: tuple[ScopeEntry, ...] | None, spelled: str, folder: Path) -> dict[str, str]:
    """The variables to run the command with. There are none if it makes no device code."""
    # A compiler cache would answer with the object of a plain build.
    variables = {"CCACHE_DISABLE": "1"}
    steps = read_steps(driver_plan(*command))
    is_linked = any(map(may_link_for_device, steps))
    if any(map(compiles_without_lines, steps)) and (is_linked or any("-fgpu-rdc" in step for step in steps)):
        variables["CCC_OVERRIDE_OPTIONS"] = f"#{os.environ.get('CCC_OVERRIDE_OPTIONS', '').lstrip('#')} {_ADD_LINES}"
    if is_linked:
        variables["COMPILER_PATH"] = os.pathsep.join(filter(None, (str(folder), os.environ.get("COMPILER_PATH"))))
        variables |= {"CC_PRINT_OPTIONS": "1", "CC_PRINT_OPTIONS_FILE": str(log_in(folder))}
        CompileJob(scope, spelled, {name: os.environ.get(name) for name in variables}).save(folder)
        _stand_for_lld(folder)
    return variables if len(variables) > 1 else {}


def check_that_it_came_in(folder: Path) -> None:
    """After a command that succeeded."""
    if (folder / "job.json").exists():
        steps = read_steps(log_in(folder).read_text(errors="replace")) if log_in(folder).exists() else None
        if steps is None:
            say("no probes were added: the compiler did not run here, as happens under a compiler cache or distcc")
        elif others := [s[0] for s in steps if is_device_link(s) and not s[0].startswith(str(folder))]:
            say(f"no probes were added: the compiler ran {others[0]} directly, as with -B or a TMPDIR that is noexec")


def _check_compiler(command: Sequence[str]) -> None:
    names = [os.path.basename(word) for word in takewhile(lambda word: not word.startswith("-"), command[:2])]
    if not any(re.search("clang|hipcc", name) for name in names) and "clang" not in output_of(
        [command[0], "--version"]
    ):
        raise UsageError(f"cc needs hipcc, amdclang++, clang++ or nvcc, and {command[0]} is none of them")


def with_flags(command: Sequence[str], flags: Sequence[str]) -> list[str]:
    end = command.index("--") if "--" in command else len(command)
    return [*command[:end], *flags, *command[end:]]


@cache
def driver_plan(*command: str) -> str:
    """What the driver prints under -###: its errors, and its steps unless it refuses the command."""
    _check_compiler(command)
    text = "" if "-###" in command else output_of(with_flags(command, ["-###"]), {"CCACHE_DISABLE": "1"})
    if re.search(r"^nvcc fatal", text, re.MULTILINE):
        raise UsageError(f"{command[0]} runs nvcc; give cc nvcc itself, or set HIP_PLATFORM=amd")
    return text


def output_of(command: Sequence[str], variables: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | (variables or {})
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]!r}: {error.strerror}") from None
    return os.fsdecode(done.stdout + b"\n" + done.stderr)


def _stand_for_lld(folder: Path) -> None:
    start = f"import sys; sys.path[:] = {sys.path!r}; from laneprobe.frontends.hip.cc.linker import main; main()"
    for name in LINKERS:
        words = [sys.executable, "-c", start, str(folder), name]
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / name).chmod(0o700)
