"""The cache of compiled code: where it lies, whether a folder can be trusted with it, and its files.

A temporary folder serves if the user's cache cannot. Each file ends in the SHA-256 of the rest, so one that is cut
short or damaged is made again.
"""

import atexit
import errno
import grp
import os
import pwd
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

from laneprobe.errors import say

ADVICE = "set LANEPROBE_CACHE_DIR to another folder"
_ROOM = 1 << 20
_DIGEST_BYTES = sha256().digest_size
_PARTS = ("emulator", "hip", "native", "probed", "ranges", "triton")
_say_once = cache(say)
_temporary: dict[int, Path] = {}
"""By the process that made it, so that a forked child does not remove its parent's."""
_making = WeakValueDictionary[tuple[int, Path], "threading.RLock"]()
"""A lock for each file that a thread of this process is making."""


def others_can_write(path: Path) -> bool:
    """Whether other users can write there. Root does not count, nor does a group of the user alone."""
    state = path.stat()
    if state.st_uid not in (0, os.geteuid()) or state.st_mode & stat.S_IWOTH:
        return True
    if state.st_mode & stat.S_IWGRP:
        with suppress(KeyError):
            user, group = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(state.st_gid)
            return group.gr_name != user or not set(group.gr_mem) <= {user}
        return True
    return False


def why_untrusted(folder: Path) -> str | None:
    """Why a folder is unsafe, if it is. Whoever can write there, or swap it, could make laneprobe run their code."""
    with suppress(OSError):
        if others_can_write(folder):
            return f"other users can write to {folder}"
        for parent in folder.resolve().parents:
            if parent.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
                return f"other users can write to {parent}"
    return None


def why_unloadable(folder: Path) -> str | None:
    with suppress(OSError):
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return f"{folder} is on a file system that is mounted noexec"
    return None


def why_full(folder: Path) -> str | None:
    """Why a folder has no room, if so. It tries a write, as the free space says nothing of a quota."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, _ROOM)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"there is no room in {folder} ({error.strerror})"
    return None


def digest_of(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:48]


def cached(folder: Path, key: str, suffix: str, make: Callable[[], bytes]) -> bytes:
    """A file's content, made if missing. No process sees half a file, and an unwritable folder only costs time."""
    path = folder / f"{digest_of(key)}.{suffix}"
    with _making.setdefault((os.getpid(), path), threading.RLock()):
        if (kept := content_of(path)) is not None:
            return kept
        made = make()
        with suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as workshop:
            (draft := Path(workshop, path.name)).write_bytes(made)
            publish(draft, path)
        return made


def publish(draft: Path, path: Path) -> None:
    """Adds the digest, which a loader of libraries ignores, and moves the file into place."""
    with draft.open("r+b") as file:
        file.write(sha256(file.read()).digest())
    draft.chmod(draft.stat().st_mode & 0o755)
    os.replace(draft, path)


def content_of(path: Path) -> bytes | None:
    """A file's content, or None if it is missing or damaged, or if another user could have written it."""
    with suppress(OSError):
        data = b"" if others_can_write(path) else path.read_bytes()
        if sha256(content := data[:-_DIGEST_BYTES]).digest() == data[-_DIGEST_BYTES:]:
            return content
    return None


def remove_damaged(folder: Path) -> None:
    """Removes damaged libraries, which C code builds if it misses them, and loads unchecked."""
    for path in folder.glob("*.so*"):
        if not path.is_symlink() and content_of(path) is None:
            with suppress(OSError):
                path.unlink()


def cache_home() -> Path:
    """The user's cache folder. It is absolute, as the program may change its directory."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    usual = os.path.join(base if os.path.isabs(base) else "~/.cache", "laneprobe")
    return Path(os.path.expanduser(os.environ.get("LANEPROBE_CACHE_DIR") or usual)).absolute()


def usable_cache(scratch: str) -> Path:
    """The first cache folder that can be used, and at last `scratch`. A read-only home needs no message."""
    home = cache_home()
    if cause := why_full(home) or _why_unusable(home):
        _say_once(f"compiling without the cache, which is slower, as {cause}; {ADVICE}")
    elif all(os.access(part_of(home, name), os.W_OK) for name in _PARTS):
        return home
    with suppress(OSError):
        if not why_unloadable(temporary := _temporary_cache()):
            return temporary
    return Path(scratch, "cache").absolute()


def _temporary_cache() -> Path:
    if os.getpid() not in _temporary:
        _temporary[os.getpid()] = Path(tempfile.mkdtemp(prefix=".laneprobe-cache-")).absolute()
    return _temporary[os.getpid()]


@atexit.register
def remove_temporary_cache() -> None:
    if folder := _temporary.pop(os.getpid(), None):
        shutil.rmtree(folder, ignore_errors=True)


def part_of(home: Path, name: str) -> Path:
    for folder in (home, home / name):
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
    return home / name


def _why_unusable(home: Path) -> str | None:
    if ":" in str(home):
        return f"the loader cannot name a library in {home}, whose path has a colon"
    inner = (folder for name in ("hip", "ranges") for folder in (home / name).glob("*") if folder.is_dir())
    folders = home, *(home / name for name in _PARTS), *inner
    return why_unloadable(home) or next(filter(None, map(why_untrusted, folders)), None)
