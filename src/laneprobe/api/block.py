"""`with laneprobe.profile() as p`: measures the Triton kernels that a block of code launches."""

import os
import shutil
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal, NoReturn

from laneprobe.analyzers import metrics_for
from laneprobe.analyzers.custom import Analyzer
from laneprobe.analyzers.loader import ChosenAnalyzers
from laneprobe.api.emulation import block_engine, claim_process
from laneprobe.api.profile import PathLike, Profile
from laneprobe.errors import LaneprobeError, UsageError, say
from laneprobe.frontends.python.current_process import attached
from laneprobe.measurements.metrics import Metrics
from laneprobe.profiles import names
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.records import Job
from laneprobe.run.children import following_children
from laneprobe.run.config import RunConfig
from laneprobe.run.empty_report import explain_empty_report
from laneprobe.run.files import writable
from laneprobe.run.output import save
from laneprobe.run.raw_results import RawResults, build
from laneprobe.run.results import roomiest_first
from laneprobe.session.settings import Settings

Analyzers = str | type[Analyzer] | Iterable[str | type[Analyzer]]


@contextmanager
def profile(
    analyzers: Analyzers = names.MEMORY_ANALYSIS,
    *,
    engine: Literal["auto", "emulator", "gpu"] = "auto",
    target: str | None = None,
    kernels: str | None = None,
    dispatches: str | int = "all",
    range: str | None = None,
    start_paused: bool = False,
    scope: str | None = None,
    filter_x: int | str | None = None,
    filter_y: int | str | None = None,
    filter_z: int | str | None = None,
    page_size: int | str | None = None,
    autotune: Literal["winner", "all"] | None = None,
    uninitialized: bool = False,
    ignore: str | Iterable[str] = (),
    step_limit: int | None = None,
    sample_blocks: int | None = None,
    output: PathLike | None = None,
) -> Iterator[Profile]:
    """Measure the Triton kernels that any thread or child launches during the block. The profile is ready after it.

    `analyzers` are names, files or subclasses of `Analyzer`; with none, dispatches are timed. The other arguments mean
    what the command's flags do: `scope` is `--instrumentation-scope`, and `output` also saves the profile.
    An exception passes through, and leaves a profile of what came before, whose `exit_status` is 1.
    """
    wanted = list(analyzers) if isinstance(analyzers, Iterable) and not isinstance(analyzers, str) else [analyzers]
    config = RunConfig(
        command=sys.orig_argv or [sys.executable],
        analyzers=wanted,
        engine=engine,
        target=target,
        kernels=None if kernels is None else str(kernels),
        dispatches="all" if dispatches is None else str(dispatches),
        ranges=[] if range is None else [str(range)],
        start_paused=bool(start_paused),
        scopes=[] if scope is None else [str(scope)],
        blocks=(filter_x, filter_y, filter_z),
        page_size=page_size,
        autotune=autotune,
        uninitialized=bool(uninitialized),
        ignore=ignore,
        step_limit=step_limit,
        sample_blocks=sample_blocks,
    )
    goal = None if output is None else writable(os.fspath(output), "output", ())
    result = _UnfinishedProfile.__new__(_UnfinishedProfile)
    with ExitStack() as stack:
        claim_process(stack)
        home, raw = _home_of(result), RawResults(goal)
        process, failure, is_unsaved = os.getpid(), None, goal is not None
        # A forked child leaves the block too, and its results are for the parent to merge.
        stack.callback(lambda: raw.close(keep=is_unsaved) if os.getpid() == process else None)
        settings = config.settings(*block_engine(config.engine, config.target), raw.address)
        raw.begin(config.facts(settings))
        try:
            with _logging(settings, raw), attached(settings) as escaped, following_children(settings) as losses:
                try:
                    yield result
                except BaseException as error:
                    failure = error
            if os.getpid() == process:
                raw.end(int(failure is not None), losses)
                _finish(result, home / "profile", raw, settings, config.chosen, escaped, has_failed=failure is not None)
                if goal:
                    is_unsaved = result.has_results
                    save(result, goal)
                    is_unsaved = False
        except LaneprobeError as error:
            if failure is None:
                raise
            say(str(error))
        if failure is not None:
            try:
                raise failure
            finally:
                # Its traceback holds this frame, and the cycle would keep the program's tensors alive.
                failure = None


class _NotReady(LaneprobeError, AttributeError):
    """An unfinished profile was used. Also an `AttributeError`, for debuggers and notebooks that probe objects."""


class _UnfinishedProfile(Profile):
    """What the `with` block holds until it ends, when this object becomes the profile."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _NotReady("the profile is ready only after its `with` block")

    def __repr__(self) -> str:
        return "<unfinished laneprobe profile>"

    def _repr_html_(self) -> None: ...


def _home_of(result: Profile) -> Path:
    """A folder that lasts as long as the profile."""
    try:
        home = Path(tempfile.mkdtemp(prefix=".laneprobe-", dir=roomiest_first(None)[0]))
    except OSError as error:
        raise UsageError(f"cannot make a folder for the results: {error.strerror}; set TMPDIR") from None
    weakref.finalize(result, _remove, home, os.getpid())
    return home


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _logging(settings: Settings, raw: RawResults) -> Iterator[None]:
    if not metrics_for(settings.analyzers) & Metrics.LOGS:
        yield
        return
    from laneprobe.recording.trace_reader import TraceReader

    capture = TraceReader(raw.address, raw.open_trace().add_chunk, settings.cache_folder("native"))
    interval, process = sys.getswitchinterval(), os.getpid()
    capture.start(owns_process=False)
    try:
        yield
    finally:
        lost = capture.finish() if os.getpid() == process else None
        sys.setswitchinterval(interval)
    if lost:
        raise lost


def _finish(
    result: Profile,
    path: Path,
    raw: RawResults,
    settings: Settings,
    chosen: ChosenAnalyzers,
    escaped: Counter[str],
    has_failed: bool,
) -> None:
    with closing(ProfileBuilder(path)) as builder:
        builder.add_other_kernels(os.getpid(), [(name, count, False) for name, count in escaped.items()])
    build(raw.folder, raw.facts, chosen, path)
    result.__class__ = Profile
    Profile.__init__(result, path)
    # A job's other ranks have blocks of their own to answer for them.
    result.job = Job()
    if has_failed:
        return
    for name in (*escaped, *result.losses):
        say(f"not measured: {name}")
    if next(result.dispatches(), None) is None and not (result.library_kernels() or result.has_results):
        has_others = not sys.modules.keys().isdisjoint(("cupy", "jax", "numba.cuda", "torch.utils.cpp_extension"))
        step = "; for the kernels of CuPy, JAX, Numba or an extension, run the program under the laneprobe command"
        say(f"the block launched no Triton kernel that laneprobe could see, so nothing was measured{step * has_others}")
    else:
        explain_empty_report(result, settings, None)
