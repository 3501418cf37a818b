"""What the command asks of the profiled processes. It reaches them in one environment variable."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from laneprobe.engines.registry import ENGINES
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.profiles.names import EMULATED_CARD
from laneprobe.toolchain.cache import part_of, usable_cache

VARIABLE = "LANEPROBE_SETTINGS"
EMULATED_GPU_VARIABLE = EMULATED_CARD
TESTED_TRITONS = ((3, 6), (3, 9))
"""The oldest and the newest."""
DEFAULT_TARGET = "gfx942"
DEFAULT_STEP_LIMIT = 5_000_000
DEFAULT_PAGE_SIZE = 1 << 20


def emulated_gpu() -> str | None:
    """The target of the AMD GPU that the emulator poses as, if the `amd` engine is to be tried on that."""
    return os.environ.get(EMULATED_GPU_VARIABLE, "").strip() or None


def version_of(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


@dataclass(frozen=True)
class Settings:
    engine: str
    """A name in the registry of engines."""
    target: str
    folder: str
    """Where each process writes its shard."""
    analyzers: tuple[str, ...] = ()
    """Empty to time dispatches."""
    kernels: str | None = None
    """A regular expression in Python's syntax."""
    dispatches: str = "all"
    """`all`, `random`, or what `launch_numbers` reads."""
    selection: Selection = field(default_factory=Selection)
    step_limit: int = DEFAULT_STEP_LIMIT
    verbose: bool = False
    page_size: int = DEFAULT_PAGE_SIZE
    sample_blocks: int | None = None
    """The most blocks of a launch that the emulator runs."""
    autotune: Literal["winner", "checked", "all"] = "winner"
    """Under `checked`, every configuration has a trial, of which only Sanitize's results are kept."""
    uninitialized: bool = False
    """Sanitize also looks for reads of global memory that nothing wrote."""
    stop_at_fault: bool = False
    ignore: tuple[str, ...] = ()
    """The kinds of fault that are accepted on every line."""
    excluded_libraries: tuple[str, ...] = ()
    """Globs for the files of a HIP program whose kernels run unmeasured."""
    ranges: tuple[str, ...] = ()
    """Regular expressions in Python's syntax. If there are any, only launches in a matching range are captured."""
    start_paused: bool = False
    logs_hidden_arguments: bool = False
    """On an emulated AMD GPU, a trace also has the loads of what the runtime passes, such as `blockDim`."""
    is_target_open: bool = False
    """The user named no target, so a native program's own code chooses the one that is emulated for it."""
    is_of_block: bool = False
    """The process is a child of a `laneprobe.profile` block, which it may outlast."""
    cache: str = ""
    """Where compiled code is kept, apart from the user's Triton cache. The first process chooses it for all."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache", self.cache or str(usable_cache(self.folder)))

    @property
    def gpu_vendor(self) -> str | None:
        """The vendor of the GPUs that the engine drives. None if the engine emulates its target."""
        return ENGINES[self.engine].gpu_vendor

    @property
    def is_emulated(self) -> bool:
        """The emulator runs the kernels, as the engine or posing as an AMD GPU."""
        return not self.gpu_vendor or (self.gpu_vendor == "amd" and bool(emulated_gpu()))

    def encode(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_environment(cls) -> "Settings":
        fields = json.loads(os.environ[VARIABLE])
        scope, blocks = fields["selection"]["scope"], fields["selection"]["blocks"]
        entries = None if scope is None else tuple(map(ScopeEntry.from_json, scope))
        selection = Selection(entries, tuple(span and tuple(span) for span in blocks))
        lists = {name: tuple(fields[name]) for name in ("analyzers", "ignore", "excluded_libraries", "ranges")}
        return cls(**fields | lists | {"selection": selection})

    def scope_mark(self, entry: int) -> Path:
        """A file that a process makes when this entry of the scope matches its code."""
        return Path(self.folder, f"scope-{entry}")

    def cache_folder(self, name: str) -> Path:
        return part_of(Path(self.cache), name)
