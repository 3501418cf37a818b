"""How many cores this process may use, and how many threads the emulator takes."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from laneprobe.errors import UsageError

THREADS_VARIABLE = "LANEPROBE_THREADS"
_MOST_BY_DEFAULT, _MOST = 32, 256


def usable_cores() -> int:
    """Those of its affinity, unless a container's or a job's quota of CPU time allows fewer."""
    return min(len(os.sched_getaffinity(0)), _own_quota())


def emulator_threads() -> int:
    if not (text := os.environ.get(THREADS_VARIABLE, "").strip()):
        return min(usable_cores(), _MOST_BY_DEFAULT)
    with suppress(ValueError):
        if 1 <= int(text) <= _MOST:
            return int(text)
    raise UsageError(f"{THREADS_VARIABLE} must be a number from 1 to {_MOST}, and is {text!r}")


@cache
def _own_quota() -> int:
    with suppress(OSError):
        return quota_in_cores(Path("/proc/self/cgroup").read_text(errors="surrogateescape"), Path("/sys/fs/cgroup"))
    return _MOST


def quota_in_cores(memberships: str, root: Path) -> int:
    """The lowest quota of a process's cgroups and their parents, rounded up. Both versions of cgroups are read."""
    cores = _MOST
    for _, controllers, path in (line.split(":", 2) for line in memberships.splitlines()):
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for group in (own := Path(path.lstrip("/")), *own.parents):
            # A group with no limit has no such file, or says "max" or -1.
            with suppress(OSError, ValueError):
                words = " ".join((root / controllers / group / name).read_text() for name in names).split()
                quota, period = map(int, words)
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores
