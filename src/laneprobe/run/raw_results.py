"""A run's raw results: the folder that its processes write to, from which its profile is built.

The folder is deleted only once the profile is safe. Otherwise `laneprobe report` can build the profile later.

| File | What it holds |
|---|---|
| `run.jsonl` | The facts of the run; a later line overrides an earlier one. It is locked while the run lasts. |
| `*.shard`, `*.known` | What each process measured |
| `trace`, `trace-index` | The row groups of the trace, and for each chunk its counts and its Parquet footer |
"""

import fcntl
import json
import os
import re
import shlex
import shutil
import signal
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from laneprobe.analyzers import metrics_for
from laneprobe.analyzers.loader import ChosenAnalyzers
from laneprobe.engines.registry import ENGINES
from laneprobe.errors import LaneprobeError, UsageError, printable, to_stderr
from laneprobe.profiles import names, parquet, shards
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.records import TraceChunk
from laneprobe.profiles.schema import FORMAT_VERSION
from laneprobe.run.results import finish, roomiest_first

_FACTS, _TRACE, _TRACE_INDEX = "run.jsonl", "trace", "trace-index"
_INDEX_ENTRY = struct.Struct("<7q")
"""A chunk's five numbers, and the sizes of its row groups and its footer."""
_KILLED = "the rest of the run: laneprobe was killed while the program ran"
_TRACE_CUT = "the end of the trace, which could not be stored"
_DELETED = "the launches before something deleted the folder of raw results"


class RawResults:
    """The folder of a run that is under way."""

    def __init__(self, output: Path | None) -> None:
        """Makes the folder: beside the `output` file if that disk has room, as TMPDIR may not outlast a job."""
        self.facts: dict[str, Any] = {"format": FORMAT_VERSION, "runs": [os.urandom(8).hex()]}
        self._files, self._was_deleted = ExitStack(), False
        for place in roomiest_first(output and output.parent):
            try:
                self.folder = Path(tempfile.mkdtemp(prefix=_prefix(output), dir=place))
                self._start_facts()
                self.address = self._linked()
                """What the run's processes are given. It leads to the folder, even if that has to move."""
                return
            except OSError as error:
                cause = error.strerror
                if hasattr(self, "folder"):
                    self.close(keep=False)
        raise UsageError(f"cannot make a folder for the results: {cause}; set TMPDIR")

    def _linked(self) -> Path:
        """Links to the folder from TMPDIR. That also keeps out other machines, which share no locks or rings."""
        with suppress(OSError):
            home = Path(tempfile.mkdtemp(prefix=".laneprobe-"))
            self._files.callback(shutil.rmtree, home, ignore_errors=True)
            (link := home / self.folder.name).symlink_to(self.folder)
            return link
        return self.folder

    def _start_facts(self) -> None:
        self._facts = self._files.enter_context((self.folder / _FACTS).open("ab", buffering=0))
        with suppress(OSError):
            fcntl.flock(self._facts, fcntl.LOCK_EX)
        self._facts.write(json.dumps(self.facts).encode())

    def begin(self, facts: Mapping[str, object]) -> None:
        """Stores the run's facts. Until `end` is called, the folder reads as that of a run which was killed."""
        self._note({**facts, "exit_status": -signal.SIGKILL, "losses": [_KILLED]})

    def end(self, status: int, losses: Sequence[str] = (), is_trace_cut: bool = False) -> None:
        """Stores how the run ended, and in `losses` what the results lack. A later call replaces an earlier one."""
        self.restore()
        own = [_DELETED] * self._was_deleted + [_TRACE_CUT] * is_trace_cut
        self._note({"exit_status": status, "losses": [*losses, *own]})

    def _note(self, facts: Mapping[str, object]) -> None:
        self.facts |= facts
        with suppress(OSError):
            self._facts.write(b"\n" + json.dumps(facts).encode())

    def restore(self) -> None:
        """Goes on in TMPDIR if the folder has gone: a program may start by clearing its output folder."""
        with suppress(OSError):
            if not (self.folder / _FACTS).exists():
                self._was_deleted, self.folder = True, Path(tempfile.gettempdir(), self.folder.name)
                self.folder.mkdir(0o700, exist_ok=True)
                self._start_facts()
                if self.address.is_symlink():
                    self.address.unlink()
                    self.address.symlink_to(self.folder)

    def open_trace(self) -> "RawTrace":
        return self._files.enter_context(closing(RawTrace(self.folder)))

    def close(self, keep: bool) -> None:
        """Deletes the folder, unless it is to be kept and holds results. Then the user is told where it is."""
        with suppress(OSError):
            self._files.close()
        if not (keep and shards.files_in(self.folder)):
            shutil.rmtree(self.folder, ignore_errors=True)
            return
        line = f"laneprobe: what was measured is kept; finish it with: laneprobe report {shlex.quote(str(self.folder))}"
        if not to_stderr(line):
            with suppress(OSError), open("/dev/tty", "w") as terminal:
                print(printable(line), file=terminal)


class RawTrace:
    """The trace as a Parquet file that lacks only its footer, and an index from which its chunks can be made again."""

    def __init__(self, folder: Path) -> None:
        from laneprobe.reports.traces import ParquetTrace

        self.path = folder / _TRACE
        try:
            self.file, self._index = self.path.open("wb"), (folder / _TRACE_INDEX).open("wb")
            self.parquet = ParquetTrace(self.file)
            # A forked child would write what is buffered again.
            self.file.flush()
        except OSError as error:
            raise LaneprobeError(f"cannot keep the trace in {folder.parent}: {error.strerror}") from None

    def add_chunk(self, chunk: TraceChunk) -> None:
        self.parquet.add_chunk(chunk)
        self.file.flush()
        groups, footer = parquet.split(chunk.parquet)
        self._index.write(_INDEX_ENTRY.pack(*chunk[:5], len(groups), len(footer)) + footer)
        self._index.flush()

    def close(self) -> None:
        with closing(self.file), closing(self._index):
            pass


def _chunks(folder: Path) -> Iterator[TraceChunk]:
    """The stored chunks of the trace, as far as they are whole."""
    if not (folder / _TRACE_INDEX).exists():
        return
    with (folder / _TRACE).open("rb") as trace, (folder / _TRACE_INDEX).open("rb") as index:
        mark = trace.read(len(parquet.MAGIC))
        while len(entry := index.read(_INDEX_ENTRY.size)) == _INDEX_ENTRY.size:
            first, last, accesses, entries, addresses, *sizes = _INDEX_ENTRY.unpack(entry)
            parts = trace.read(sizes[0]), index.read(sizes[1])
            if list(map(len, parts)) != sizes:
                return
            yield TraceChunk(first, last, accesses, entries, addresses, b"".join((mark, *parts)))


def size_of(folder: Path) -> int:
    with suppress(OSError):
        return sum(path.stat().st_size for path in folder.iterdir())
    return 0


def recover_results(folder: Path, engine: str, analyzers: Sequence[str]) -> None:
    """Records the results that were still on their way from a GPU when a process died."""
    if not ENGINES[engine].gpu_vendor:
        return
    from laneprobe.recording.recorder import Recorder

    for shard in shards.files_in(folder):
        with closing(Recorder(shards.ShardWriter(shard))) as recorder:
            ENGINES[engine].load().recover(recorder, analyzers, metrics_for(analyzers))


def build(folder: Path, facts: Mapping[str, Any], chosen: ChosenAnalyzers, path: Path, with_trace: bool = True) -> None:
    """Makes the profile at `path`. However that ends, it can be done again."""
    recover_results(folder, facts["engine"], facts["analyzers"])
    with closing(ProfileBuilder(path)) as builder:
        with builder.writing():
            for chunk in _chunks(folder) if with_trace else ():
                builder.add_chunk(chunk)
        finish(builder, folder, {key: facts[key] for key in facts if key not in ("format", "analyzers")}, chosen)


def recover(folder: Path, path: Path) -> None:
    """Makes the profile of a run that could not. Custom analyzers are not run, but the trace that they read is kept."""
    if _is_in_use(folder):
        raise UsageError(f"{folder} belongs to a run that has not ended")
    facts: dict[str, Any] = {}
    try:
        for line in (folder / _FACTS).read_bytes().splitlines():
            # A full disk may have torn it.
            with suppress(ValueError):
                facts |= json.loads(line)
        if facts["format"] != FORMAT_VERSION:
            raise UsageError(f"{folder} was left by another version of laneprobe, which alone can finish it")
        analyzers = [name if name in names.BUILT_IN else names.ADDRESS_LOGGER for name in facts["analyzers"]]
        build(folder, facts, dict.fromkeys(analyzers), path)
    except OSError as error:
        raise UsageError(f"cannot read the raw results in {folder}: {error.strerror}") from None
    except (KeyError, IndexError, TypeError) as error:
        raise UsageError(f"the raw results in {folder} are damaged: {error!r}") from None


def is_raw(path: Path) -> bool:
    return os.path.exists(path / _FACTS)


def left_beside(output: Path) -> list[Path]:
    """The folders that ended runs have left in place of this file, or since it was written."""
    output, written = Path(os.path.realpath(output)), 0.0
    with suppress(OSError):
        written = output.stat().st_mtime
    return _left_in(output.parent, f"{_prefix(output)}*", written)


def left_anywhere() -> list[Path]:
    """The folders that ended runs have left here and in TMPDIR."""
    return [folder for place in roomiest_first(None) for folder in _left_in(place, "*.raw-*")]


def _left_in(place: Path, pattern: str, since: float = 0) -> list[Path]:
    with suppress(OSError):
        folders = filter(is_raw, sorted(place.glob(pattern)))
        return [path for path in folders if (path / _FACTS).stat().st_mtime > since and not _is_in_use(path)]
    return []


def _prefix(output: Path | None) -> str:
    """The start of a folder's name. It goes into other names and into patterns, so it is short and plain."""
    return (re.sub(r"[^\w.-]", "_", output.name, flags=re.ASCII)[:100] if output else "laneprobe") + ".raw-"


def _is_in_use(folder: Path) -> bool:
    try:
        with (folder / _FACTS).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
