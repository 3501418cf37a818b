"""Where a command's report and profile go, and in which format."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from laneprobe import __version__
from laneprobe.errors import LaneprobeError, UsageError, check_choice, say
from laneprobe.profiles import names
from laneprobe.profiles.reader import Profile, load
from laneprobe.reports import ranges
from laneprobe.reports.dispatch_times import EMULATED
from laneprobe.reports.other_kernels import all_not_measured
from laneprobe.reports.rows import write_csv, write_json
from laneprobe.reports.text import write_text
from laneprobe.reports.wording import counted
from laneprobe.run.files import copy_to, is_same_file, is_stream, link_to, replacing, writable

if TYPE_CHECKING:
    from laneprobe.run.raw_results import RawTrace

_FORMATS_BY_ENDING = {".csv": "csv", ".json": "json", ".jsonl": "json", ".parquet": "parquet"}
_FORMATS_BY_ENDING |= {".html": "html", ".htm": "html", ".sarif": "sarif"}
_FORMATS_BY_ENDING |= {".pftrace": "perfetto", ".perfetto-trace": "perfetto", ".perfetto": "perfetto"}


def save(profile: Profile, goal: Path, put: Callable[[Path, Path], None] = copy_to) -> None:
    """Saves a profile. Raises `LaneprobeError` rather than replace one that has results with one that has none."""
    if not profile.has_results and not is_stream(goal) and _has_results(goal):
        raise LaneprobeError(f"{goal} is left as it was, because this run measured nothing")
    put(profile.path, goal)


def _has_results(path: Path) -> bool:
    with suppress(UsageError), load(path) as profile:
        return profile.has_results
    return False


def say_if_times_are_emulated(profile: Profile, analyzers: Sequence[str]) -> None:
    if names.DISPATCH_TIMING in analyzers and profile.is_emulated:
        say(EMULATED[0].lower() + EMULATED[1:])


class Output:
    """The destinations of a report and a profile, checked before anything runs."""

    def __init__(
        self,
        inputs: Iterable[str] = (),
        report: str = "console",
        format: str | None = None,
        saved: str | None = None,
        verbose: bool = False,
        everything: bool = False,
        by_range: bool = False,
    ) -> None:
        """Raises `UsageError` if a file cannot be written, or is one of the `inputs`. `saved` is the profile's."""
        check_choice("-t/--log-format", format, names.REPORT_FORMATS, "laneprobe report")
        if saved and (ending := _FORMATS_BY_ENDING.get(Path(saved).suffix.lower())):
            if report != "console" or format not in (None, ending):
                raise UsageError(f"a profile is SQLite, so {saved} needs another ending, such as .laneprobe")
            say(f"by its ending, {saved} gets the report, as with -l; a profile needs one such as .laneprobe")
            report, saved = saved, None
        self.format = format or _FORMATS_BY_ENDING.get(Path(report).suffix.lower())
        """The format that was asked for, by `-t` or by the ending of `-l`."""
        self._verbose, self._everything, self._by_range = verbose, everything, by_range
        self._trace: RawTrace | None = None
        self.is_saved = False
        """The profile is in its file."""
        self.lost_reader = False
        """The reader of stdout went away before the report's end."""
        self._report = None if report == "console" else writable(report, "-l", inputs)
        self._profile = None if saved is None else writable(saved, "-o", inputs)
        if self._profile and self._report and is_same_file(self._profile, self._report):
            raise UsageError(f"-o and -l both name {saved}")

    @property
    def is_text_on_console(self) -> bool:
        return self._report is None and self.format in (None, "text")

    @property
    def file(self) -> Path | None:
        """The file that the user chose for the profile, or else for the report."""
        files = [path for path in (self._profile, self._report) if path and not is_stream(path)]
        return Path(os.path.realpath(files[0])) if files else None

    @property
    def disk(self) -> Path | None:
        """That file's folder. The temporary folder may be small, or in memory."""
        return self.file and self.file.parent

    def check_format(self, analyzers: Iterable[str]) -> None:
        if self.format == "parquet" and not set(analyzers) & set(names.LOGGERS):
            raise UsageError(f"Parquet holds a trace, so it needs -a {' or '.join(names.LOGGERS)}")
        if self.format == "sarif" and not set(analyzers) & {*names.WITH_FINDINGS}:
            raise UsageError(f"SARIF holds findings and faults, so it needs -a {names.ANY_WITH_FINDINGS}")
        if self.format in ("parquet", "perfetto") and self._report is None:
            raise UsageError(f"-t {self.format} needs a file: add -l FILE")
        if self._by_range and self.format not in (None, "text", "json", "csv"):
            raise UsageError(f"--by-range is for text, JSON and CSV, not for {self.format}")
        if self.format == "html" and self._report is None and sys.stdout.isatty():
            raise UsageError("-t html is not for a terminal: add -l FILE")

    @contextmanager
    def saving(self, path: Path, is_own: bool = True) -> Iterator[Profile]:
        """Saves a profile and opens it. A failure to save is raised after the block, so that it costs no report.

        `is_own` means that the file at `path` is laneprobe's, and no profile of the user's.
        """
        with load(path) as profile:
            failure = None
            try:
                if self._profile:
                    save(profile, self._profile, link_to if is_own else copy_to)
                    self.is_saved = True
            except LaneprobeError as error:
                failure = error
            try:
                yield profile
            except LaneprobeError as error:
                if failure is None:
                    raise
                say(str(error))
            if failure:
                raise failure

    def spare_earlier_report(self) -> None:
        """Refuses to replace a report, for a program that failed before its first launch."""
        # SARIF is a verdict, and an earlier one would pass for this run's.
        if self.format != "sarif" and self._report and not is_stream(self._report) and self._report.exists():
            raise LaneprobeError(f"{self._report} is left as it was, because this run measured nothing")

    def report(self, profile: Profile, analyzers: Sequence[str] | None = None) -> None:
        if analyzers is None:
            analyzers = profile.analyzers or ([] if profile.failures else [names.DISPATCH_TIMING])
        is_for_scripts = analyzers and set(analyzers) <= {names.DISPATCH_TIMING, *names.LOGGERS}
        chosen = self.format or ("csv" if is_for_scripts and not self._by_range else "text")
        if chosen == "parquet":
            self._write_parquet(profile, analyzers)
        elif chosen == "perfetto":
            self._write_perfetto(profile)
        else:
            with self.opened() as out:
                if chosen == "text":
                    write_text(profile, analyzers, out, self._verbose, self._by_range, self._everything)
                elif self._by_range:
                    (ranges.write_csv if chosen == "csv" else ranges.write_json)(profile, analyzers, out)
                elif chosen == "sarif":
                    from laneprobe.reports.sarif import write_sarif

                    write_sarif(profile, analyzers, out, __version__)
                elif chosen == "html":
                    from laneprobe.reports.html import html_page

                    out.write(html_page(profile, analyzers))
                else:
                    (write_csv if chosen == "csv" else write_json)(profile, analyzers, out)
        if chosen != "text":
            for line in all_not_measured(profile):
                say(f"not measured: {line}")
            say_if_times_are_emulated(profile, analyzers)

    def take_trace(self, trace: "RawTrace") -> bool:
        """Whether the Parquet file alone wants the trace. The raw one then becomes that file."""
        if self.format == "parquet" and not self._profile and self.file:
            self._trace = trace
        return self._trace is not None

    def _write_perfetto(self, profile: Profile) -> None:
        from laneprobe.reports import perfetto

        assert self._report is not None
        with replacing(self._report) as file:
            perfetto.write_perfetto(profile, file)
        for caveat in perfetto.caveats(profile):
            say(caveat)

    def _write_parquet(self, profile: Profile, analyzers: Sequence[str]) -> None:
        """Writes the trace to the file, and the other analyzers to the console."""
        from laneprobe.reports.traces import ParquetTrace

        assert self._report is not None
        loggers = [name for name in analyzers if name in names.LOGGERS]
        if self._trace:
            try:
                addresses = self._trace.parquet.finish(profile, loggers)
                self._trace.close()
            except OSError as error:
                raise LaneprobeError(f"cannot write {self._report}: {error.strerror}") from None
            link_to(self._trace.path, self._report)
        else:
            with replacing(self._report) as file:
                addresses = ParquetTrace(file).finish(profile, loggers)
        if names.ADDRESS_LOGGER in analyzers:
            say(f"wrote {counted(addresses, 'lane address', 'lane addresses')} to {self._report}")
        if others := [name for name in analyzers if name not in names.LOGGERS]:
            with self.opened(on_console=True) as out:
                write_text(profile, others, out, self._verbose, everything=self._everything)

    @contextmanager
    def opened(self, on_console: bool = False) -> Iterator[TextIO]:
        """Opens the report's destination, also for a command that writes its own report."""
        if self._report and not on_console:
            with replacing(self._report) as file:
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
            self.lost_reader = True
            if not isinstance(error, BrokenPipeError):
                raise LaneprobeError(f"cannot write the report: {error.strerror}") from None
