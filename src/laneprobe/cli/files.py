"""The files that a command writes. Each is checked before the run, and replaced only by a finished one."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from laneprobe.errors import LaneprobeError, UsageError, say
from laneprobe.frontends.ranks import launched_as


def for_own_rank(name: str | None) -> str | None:
    """Fills the rank in. Ranks that were all given one name each add theirs, so that none replaces another's file."""
    rank, has_others = launched_as()
    if not name or name == "console":
        return name
    own, placeholders = re.subn(r"\{rank\}|%r", str(rank or 0), name, flags=re.IGNORECASE)
    if placeholders or not has_others or is_stream(Path(name)) or re.search(rf"(?<!\d)0*{rank}\D*$", name):
        return own
    stem, ending = os.path.splitext(name)
    say(f"{name} has no {{rank}}, so this rank writes {stem}.rank{rank}{ending}")
    return f"{stem}.rank{rank}{ending}"


def copy_to(profile: Path, goal: Path) -> None:
    with replacing(goal) as file, profile.open("rb") as source:
        shutil.copyfileobj(source, file, 1 << 20)


def is_same_file(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):
        return first.samefile(second) and first.is_file()
    return os.path.realpath(first) == os.path.realpath(second)


def is_stream(path: Path) -> bool:
    """A device, a pipe or an open descriptor, which is written as it is and cannot be replaced."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or (path.exists() and not path.is_file())


def writable(name: str, flag: str, inputs: Iterable[str]) -> Path:
    if not name:
        raise UsageError(f"{flag} needs a file name")
    path = Path(os.path.expanduser(name)).absolute()
    try:
        if path.is_dir() or name.endswith("/"):
            raise UsageError(f"cannot write {flag} {name}: it is a folder")
        if path.is_file() and any(is_same_file(path, Path(other)) for other in inputs):
            raise UsageError(f"{flag} {name} would overwrite an input of this command")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {flag} {name}: Permission denied")
        if not (path.exists() and is_stream(path)):
            tempfile.NamedTemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {flag} {name}: {error.strerror}") from None
    return path


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    goal = Path(os.path.realpath(path))
    draft = goal.with_name(f".laneprobe-{os.getpid()}.part")
    try:
        if is_stream(path):
            with path.open("ab") as file:
                yield file
            return
        with draft.open("wb") as file:
            yield file
        if goal.exists():
            shutil.copymode(goal, draft)
        draft.replace(goal)
    except OSError as error:
        raise LaneprobeError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
