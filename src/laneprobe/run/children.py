"""The child processes of a run. Those that it starts are measured, and those that a block cannot follow are named."""

import functools
import inspect
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from laneprobe.frontends.cuda import stub_driver
from laneprobe.frontends.cuda.environment import emulator_variables, shim_variables
from laneprobe.frontends.hip.environment import runtime_variables
from laneprobe.frontends.native.environment import C_FOLDER, preload
from laneprobe.frontends.patches import on_leaving, patch, replacing, undone_after
from laneprobe.frontends.python.environment import variables
from laneprobe.session.settings import VARIABLE, Settings
from laneprobe.toolchain.compiler import BuildError, built_c

_LISTS = ("PYTHONPATH", "LD_PRELOAD", "LD_AUDIT", "GLIBC_TUNABLES", "ASAN_OPTIONS")
_HELPERS = re.compile(r"multiprocessing\.resource_tracker|torch_shm_manager|_inductor.compile_worker")
"""The command lines of processes that stay, and launch no kernel of the program's."""
_FORK_SERVER = "multiprocessing.forkserver"
_LAUNCHERS = re.compile(r"/lib(triton|cuda|amdhip64)\.so")


class _ChildProcess(NamedTuple):
    """A descendant of this process, as /proc describes it."""

    name: str
    ticks: int
    """Its CPU time, with that of the children that it has waited for."""
    may_launch: bool
    is_fork_server: bool


@contextmanager
def following_children(settings: Settings) -> Iterator[list[str]]:
    """Attaches to new children. Gives a list, which at the end names the processes whose kernels may be missing."""
    earlier, losses = dict(_descendants(os.getpid())), list[str]()
    of_block = replace(settings, is_of_block=True)
    with undone_after():
        _pass_on(inherited(variables(of_block) | native_variables(of_block, is_python=True)[0], settings))
        yield losses
    now = dict(_descendants(os.getpid()))
    for pid, process in (earlier | now).items():
        if pid not in earlier and not process.is_fork_server:
            losses.append(f"any later launch of {process.name} (process {pid}), which outlived the block")
        elif pid in earlier and process.may_launch and (pid not in now or process.ticks > earlier[pid].ticks):
            losses.append(f"any launch of {process.name} (process {pid}), which was started before the block")


def native_variables(settings: Settings, is_python: bool) -> tuple[dict[str, str], str | None]:
    """The variables that attach the frontend for CUDA C++ or for HIP, and why it cannot be attached if it cannot."""
    if settings.gpu_vendor == "nvidia":
        return shim_variables(settings)
    for_hip, obstacle = runtime_variables(settings, is_python)
    if settings.gpu_vendor or obstacle:
        return for_hip, obstacle
    # The library that gives HIP programs their stub does so for CUDA too.
    return for_hip | stub_driver.variables(settings.cache_folder("cuda")) | emulator_variables(settings, for_hip), None


def inherited(added: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """The variables, and those that load `c/inherit.c`, which gives them back to a child that starts without them."""
    try:
        whole = dict(added) | preload(built_c(C_FOLDER / "inherit.c", settings.cache_folder("native"), ["-ldl"]), added)
    except BuildError:
        return dict(added)
    entries = (f"{name}{'+' * (name in _LISTS)}={value}" for name, value in _own_parts(whole).items())
    return whole | {"LANEPROBE_INHERITED": "\x1f".join(entries)}


def _own_parts(added: Mapping[str, str]) -> dict[str, str]:
    """The variables, without the items that their lists have from the user."""
    lists = {name: [item for item in _items(added, name) if item not in _items(os.environ, name)] for name in _LISTS}
    return {name: ":".join(lists[name]) if name in lists else added[name] for name in added if lists.get(name, True)}


def _pass_on(added: Mapping[str, str]) -> None:
    """Sets variables for children alone. `os.environ` stays as it is, so that this process does not attach."""
    for name, value in added.items():
        os.putenv(name, value)
        on_leaving(_put_back, name)
    # This process has not loaded the library that does the same for its children.
    complete = functools.partial(_completed, dict(added) | _own_parts(added))
    original = subprocess.Popen.__init__

    @replacing(subprocess.Popen, "__init__")
    def start(*arguments: Any, **named: Any) -> None:
        call = inspect.signature(original).bind(*arguments, **named)
        call.arguments["env"] = complete(call.arguments.get("env"))
        original(*call.args, **call.kwargs)

    def with_variables(start: Callable[..., Any], path: Any, argv: Any, env: Any, **named: Any) -> Any:
        return start(path, argv, complete(env), **named)

    for name in ("execve", "posix_spawn", "posix_spawnp"):
        patch(os, name, functools.partial(with_variables, getattr(os, name)))


def _completed(ours: Mapping[str, str], given: Mapping[Any, Any] | None) -> dict[str, str]:
    own = {os.fsdecode(name): os.fsdecode(value) for name, value in (os.environ if given is None else given).items()}
    lists = {name: ":".join(_joined(name, _items(ours, name), _items(own, name))) for name in _LISTS if name in ours}
    return own if VARIABLE in own else own | dict(ours) | lists


def _items(environment: Mapping[str, str], name: str) -> list[str]:
    return list(filter(None, environment.get(name, "").split(":")))


def _joined(name: str, ours: list[str], theirs: list[str]) -> list[str]:
    """Joins two lists of a variable. AddressSanitizer's runtime must stay the first library."""
    return theirs + ours if name == "LD_PRELOAD" else ours + theirs


def _put_back(name: str) -> None:
    if name in os.environ:
        os.putenv(name, os.environ[name])
    else:
        os.unsetenv(name)


def _descendants(parent: int, is_of_fork_server: bool = False) -> Iterator[tuple[int, _ChildProcess]]:
    for children in Path(f"/proc/{parent}/task").glob("*/children"):
        with suppress(OSError):
            for pid in map(int, children.read_text().split()):
                if process := _read(pid, is_of_fork_server):
                    yield pid, process
                    yield from _descendants(pid, process.is_fork_server)


def _read(pid: int, is_of_fork_server: bool) -> _ChildProcess | None:
    """Reads a process from /proc. None for a library's helper process, and for one that has ended."""
    with suppress(OSError):
        stat, command, maps = (
            Path(f"/proc/{pid}/{file}").read_text(errors="replace") for file in ("stat", "cmdline", "maps")
        )
        name, _, rest = stat.partition("(")[2].rpartition(")")
        if (fields := rest.split())[0] != "Z" and not _HELPERS.search(command):
            is_server = _FORK_SERVER in command and not is_of_fork_server
            return _ChildProcess(
                name, sum(map(int, fields[11:15])), is_server or bool(_LAUNCHERS.search(maps)), is_server
            )
    return None
