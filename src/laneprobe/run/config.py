"""The run configuration: what to measure, as the command's flags or the arguments of `laneprobe.profile` give it."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Literal

from laneprobe.analyzers.loader import choose
from laneprobe.engines.registry import ENGINES
from laneprobe.errors import UsageError, check_choice
from laneprobe.frontends.native.programs import is_python
from laneprobe.measurements.selection import Selection
from laneprobe.notes import RANGE_FLAG, START_PAUSED_FLAG
from laneprobe.profiles import names
from laneprobe.profiles.fault_kinds import ignored_kinds
from laneprobe.run import filters
from laneprobe.session.ranks import own_job
from laneprobe.session.settings import DEFAULT_PAGE_SIZE, DEFAULT_STEP_LIMIT, Settings

_PAGE_BITS = range(5, 41)
_SCRIPT_ENDINGS = (".py", ".ipynb", ".sh")
_MODULE = re.compile(r"[A-Za-z_][\w.]*")


@dataclass
class RunConfig:
    """A run's options, as the user spelled them. Making one checks them all, and loads the custom analyzers."""

    command: Sequence[str]
    analyzers: Sequence[object] = ()
    """Names, files and subclasses of `Analyzer`. With none, dispatches are timed."""
    engine: str = "auto"
    target: str | None = None
    kernels: str | None = None
    dispatches: str = "all"
    ranges: Sequence[str] = ()
    start_paused: bool = False
    scopes: Sequence[str] = ()
    scope_files: Sequence[str] = ()
    blocks: Sequence[int | str | None] = (None, None, None)
    """An index or a range of them, for each of x, y and z."""
    library_filter: str | None = None
    page_size: int | str | None = None
    autotune: Literal["winner", "all"] | None = None
    uninitialized: bool = False
    stop_at_fault: bool = False
    ignore: str | Iterable[str] = ()
    allow_unmeasured: bool = False
    step_limit: int | str | None = None
    sample_blocks: int | str | None = None
    save_arguments: bool = False
    verbose: bool = False
    env_dump: bool = False
    allows_no_blocks: bool = False
    """An empty range of blocks selects none, and is not refused."""
    logs_hidden_arguments: bool = False

    def __post_init__(self) -> None:
        self.dispatches = filters.dispatch_choice(self.dispatches)
        check_choice("--autotune", self.autotune, names.AUTOTUNE_CHOICES)
        ignored = ignored_kinds(self.ignore)
        if self.uninitialized or self.stop_at_fault or ignored:
            self.analyzers = [*self.analyzers, names.SANITIZE]
        self.chosen = choose(self.analyzers)
        pattern = None if self.kernels is None else filters.kernel_pattern(self.kernels)
        blocks = filters.block_spans(self.blocks, self.allows_no_blocks)
        self._settings = partial(
            Settings,
            analyzers=tuple(self.chosen),
            kernels=pattern,
            dispatches=self.dispatches,
            selection=Selection(filters.scope(self.scopes, self.scope_files), blocks),
            step_limit=_whole_number("--step-limit", self.step_limit) or DEFAULT_STEP_LIMIT,
            sample_blocks=_whole_number(names.SAMPLE_FLAG, self.sample_blocks),
            page_size=DEFAULT_PAGE_SIZE if self.page_size is None else _page_size(str(self.page_size)),
            excluded_libraries=filters.excluded_libraries(self.library_filter),
            ranges=filters.range_patterns(self.ranges),
            autotune=self.autotune or ("checked" if names.SANITIZE in self.chosen else "winner"),
            uninitialized=self.uninitialized,
            stop_at_fault=self.stop_at_fault,
            ignore=ignored,
            start_paused=self.start_paused,
            verbose=self.verbose,
            logs_hidden_arguments=self.logs_hidden_arguments,
        )

    def settings(self, engine: str, target: str, folder: Path) -> Settings:
        """What the run's processes are told, once the engine, its target and the shards' folder are known."""
        if self.sample_blocks and ENGINES[engine].gpu_vendor:
            raise UsageError(
                f"{names.SAMPLE_FLAG} is for the emulator; add --engine emulator, or use --filter-x on a GPU"
            )
        is_open = self.target is None and not ENGINES[engine].gpu_vendor
        return replace(self._settings(engine, target, str(folder)), is_target_open=is_open)

    def facts(self, settings: Settings) -> dict[str, object]:
        """The entries of the profile's table `run` that are known before the program starts."""
        return {
            "command": self.command if self.save_arguments else names_in(self.command),
            "filters": self._filters_in_force(settings),
            **own_job(),
            "analyzers": list(settings.analyzers),
            "engine": settings.engine,
            "architecture": settings.target,
            "uninitialized": settings.uninitialized,
        }

    def _filters_in_force(self, settings: Settings) -> dict[str, object]:
        flags: dict[str, object] = {
            "--kernels": self.kernels,
            "--dispatches": self.dispatches != "all" and self.dispatches,
            names.SAMPLE_FLAG: settings.sample_blocks and str(settings.sample_blocks),
            names.AUTOTUNE_FLAG: names.SANITIZE in settings.analyzers and settings.autotune == "winner" and "winner",
            "--library-filter": settings.excluded_libraries and self.library_filter,
            names.EMULATED_CARD: settings.gpu_vendor and settings.is_emulated and settings.target,
            RANGE_FLAG: "|".join(self.ranges),
            START_PAUSED_FLAG: self.start_paused and "yes",
        }
        if settings.analyzers:
            flags[names.SCOPE_FLAG] = ";".join(map(filters.spelled_entry, settings.selection.scope or ()))
            for axis, span in zip("xyz", settings.selection.blocks, strict=True):
                flags[f"--filter-{axis}"] = span and filters.spelled(span)
        return {flag: value for flag, value in flags.items() if value}


def _ungrouped(number: str) -> str:
    return re.sub(r"[_,](?=\d{3})", "", number.strip())


def _page_size(text: str) -> int:
    plain, size = _ungrouped(text).upper(), 0
    if re.fullmatch(r"0X[0-9A-F]+", plain):
        size = int(plain, 16)
    elif parts := re.fullmatch(r"([0-9]{1,13})\s*(?:([KMG])I?)?B?", plain):
        size = int(parts[1]) << 10 * " KMG".index(parts[2] or " ")
    if size not in (1 << bits for bits in _PAGE_BITS):
        raise UsageError(f"--page-size needs a power of two from 32 to 1024G, such as 4096, 64K or 2MiB, not {text!r}")
    return size


def _whole_number(flag: str, given: int | str | None) -> int | None:
    if given is None:
        return None
    text = str(given)
    if not re.fullmatch(r"[1-9][0-9]{0,17}", digits := _ungrouped(text)):
        raise UsageError(f"{flag} needs a whole number from 1, not {text!r}")
    return int(digits)


def names_in(command: Sequence[str]) -> list[str]:
    """What a profile keeps of a command line, whose arguments may hold secrets.

    The program, what a launcher such as `srun` starts, and Python's module or script.
    """
    kept, in_python_options = [command[0]], is_python(command[0])
    for before, word in pairwise(command):
        if kept[-1].endswith(_SCRIPT_ENDINGS) or (in_python_options and before == "-c"):
            break
        if in_python_options and before == "-m" and _MODULE.fullmatch(word):
            kept += [before, word]
        elif _is_script(file := word.partition("::")[0]):
            kept.append(file)
        elif ("/" in word or is_python(word)) and shutil.which(word):
            kept.append(word)
            in_python_options = is_python(word)
            continue
        in_python_options &= word.startswith("-")
    return kept


def _is_script(word: str) -> bool:
    return word.endswith(_SCRIPT_ENDINGS) and os.path.isfile(word)
