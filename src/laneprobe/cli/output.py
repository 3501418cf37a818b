"""Where reports and profiles go. A file is checked before the run, and replaced only by a finished one."""

import io
import os
import shutil
import sqlite3
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TextIO

from laneprobe import __version__
from laneprobe.errors import LaneprobeError, UsageError, say
from laneprobe.profiles.reader import Profile, load
from laneprobe.profiles.shards import merge
from laneprobe.reports.omissions import not_measured
from laneprobe.reports.rows import write_csv, write_json
from laneprobe.reports.text import write_text


class Output:
    def __init__(self, options: Namespace, inputs: Iterable[str] = ()) -> None:
        """Raises `UsageError` if a file cannot be written, or is one of the `inputs`."""
        self._format, self._verbose = options.log_format, options.verbose
        saved = getattr(options, "output", None)
        self._report = None if options.log_location == "console" else _writable(options.log_location, "-l", inputs)
        self._profile = None if saved is None else _writable(saved, "-o", inputs)
        if self._profile and self._report and _same_file(self._profile, self._report):
            raise UsageError(f"-o and -l both name {saved}")

    @property
    def is_text_on_console(self) -> bool:
        return self._report is None and self._format in (None, "text")

    @contextmanager
    def merged(self, folder: Path, run: Mapping[str, object]) -> Iterator[Profile]:
        """The profile of a finished run. It is saved after the block, so that one failure does not cost both files."""
        path = folder / "profile"
        try:
            merge(folder, path, {"laneprobe": __version__, **run})
        except (OSError, sqlite3.Error) as error:
            raise LaneprobeError(f"cannot build the profile in {folder}: {error}") from None
        try:
            with load(path) as profile:
                yield profile
        finally:
            if self._profile:
                with path.open("rb") as source, _replacing(self._profile) as file:
                    shutil.copyfileobj(source, file)

    def report(self, profile: Profile) -> None:
        chosen = self._format or ("text" if profile.analyzers else "csv")
        with self._opened() as out:
            if chosen == "text":
                write_text(profile, out, self._verbose)
            else:
                (write_csv if chosen == "csv" else write_json)(profile, out)
        if chosen != "text":
            for line in not_measured(profile):
                say(f"not measured: {line}")
            if not profile.analyzers and profile.engine == "emulator":
                say("these are the emulator's times on this CPU, not a card's")

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        if self._report:
            with _replacing(self._report) as file:
                out = io.TextIOWrapper(file, "utf-8", "backslashreplace", "")
                yield out
                out.detach()
            return
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            yield sys.stdout
            sys.stdout.flush()
        except OSError as error:
            # Python flushes stdout again as it exits, which would fail in the same way.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):
                raise LaneprobeError(f"cannot write the report: {error.strerror}") from None


def _same_file(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):
        return first.samefile(second) and first.is_file()
    return os.path.realpath(first) == os.path.realpath(second)


def _is_stream(path: Path) -> bool:
    """A device, a pipe or an open descriptor, which is written as it is and cannot be replaced."""
    return str(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or (path.exists() and not path.is_file())


def _writable(name: str, flag: str, inputs: Iterable[str]) -> Path:
    if not name:
        raise UsageError(f"{flag} needs a file name")
    path = Path(os.path.expanduser(name)).absolute()
    try:
        if path.is_dir() or name.endswith("/"):
            raise UsageError(f"cannot write {flag} {name}: it is a folder")
        if path.is_file() and any(_same_file(path, Path(other)) for other in inputs):
            raise UsageError(f"{flag} {name} would overwrite an input of this command")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {flag} {name}: Permission denied")
        if not (path.exists() and _is_stream(path)):
            tempfile.NamedTemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {flag} {name}: {error.strerror}") from None
    return path


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    goal = Path(os.path.realpath(path))
    draft = goal.with_name(f".laneprobe-{os.getpid()}.part")
    try:
        if _is_stream(path):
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
