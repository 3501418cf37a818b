"""What the pytest fixture `laneprobe_check` gives."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from laneprobe.api.block import profile
from laneprobe.api.comparison import as_share
from laneprobe.api.profile import PathLike, Profile, load
from laneprobe.comparing.changes import DEFAULT_TOLERANCE
from laneprobe.comparing.check import check_profile
from laneprobe.comparing.rules import CheckFailed, Rules
from laneprobe.errors import UsageError
from laneprobe.profiles import names
from laneprobe.profiles.fault_kinds import ignored_kinds
from laneprobe.run.filters import kernel_patterns

_ANY_NUMBER = 1e300


class _AtTheTest(AbstractContextManager[Profile]):
    """Wraps a block, so that pytest shows a failure at the test's `with`, and not inside contextlib."""

    def __init__(self, block: AbstractContextManager[Profile]) -> None:
        self._block = block

    def __enter__(self) -> Profile:
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        __tracebackhide__ = True
        try:
            return self._block.__exit__(*error)
        except CheckFailed as failure:
            raise failure.with_traceback(None) from None


class CheckFixture:
    """The fixture's value. Calling it gives a measured `with` block, which must pass `laneprobe.check`."""

    def __init__(self, folder: Path, updates: bool) -> None:
        self._folder, self._updates = folder, updates
        self.unentered = 0
        """A call without `with` checks nothing."""

    def __call__(
        self,
        *,
        no_findings: bool = False,
        min_line_use: float | None = None,
        max_conflicts: float | None = None,
        no_faults: bool = False,
        ignore: str | Iterable[str] = (),
        baseline: PathLike | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        kernels: str | Iterable[str] = (),
        renamed: Mapping[str, str] | None = None,
        ignore_absorbed: bool = False,
        allow_unmeasured: bool = False,
        **options: Any,
    ) -> AbstractContextManager[Profile]:
        """`baseline` is relative to the test's file. Other `options`, such as `target`, go to `laneprobe.profile`."""
        # A baseline alone still asks for counts.
        is_alone = baseline is not None and max_conflicts is None and not (no_faults or no_findings)
        most = _ANY_NUMBER if is_alone else max_conflicts
        limits = min_line_use, most, no_faults, None, as_share(tolerance)
        rules = Rules(
            *limits,
            kernel_patterns(kernels),
            dict(renamed or {}),
            ignore_absorbed,
            allow_unmeasured,
            no_findings,
            ignored_kinds(ignore),
        )
        self.unentered += 1
        return _AtTheTest(self._block(rules, None if baseline is None else self._folder / baseline, options))

    @contextmanager
    def _block(self, rules: Rules, baseline: Path | None, options: dict[str, Any]) -> Iterator[Profile]:
        self.unentered -= 1
        with ExitStack() as stack:
            if baseline and not self._updates:
                if not baseline.exists():
                    raise UsageError(f"there is no baseline {baseline}; make it with pytest --laneprobe-update")
                rules = replace(rules, baseline=stack.enter_context(load(baseline)))
            more = options.pop("analyzers", ())
            analyzers: list[Any] = [
                *[names.MEMORY_ANALYSIS] * bool(baseline and not rules.no_findings),
                *rules.analyzers,
            ]
            analyzers += [more] if isinstance(more, str | type) else more
            with profile(analyzers, ignore=rules.ignore, **options) as measured:
                yield measured
            failures = check_profile(measured, rules).failures
        if failures:
            raise CheckFailed(*failures)
        if baseline and self._updates:
            baseline.parent.mkdir(parents=True, exist_ok=True)
            measured.save(baseline)
