"""Decides which of a process's faults its user has accepted."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from laneprobe.analyzers.faults import describe
from laneprobe.analyzers.ignore_comments import comments_for
from laneprobe.analyzers.sanitize import findings
from laneprobe.analyzers.sources import FindPassage
from laneprobe.errors import say
from laneprobe.measurements.faults import BadValue, Fault
from laneprobe.measurements.operation_faults import BadResult
from laneprobe.profiles.fault_kinds import KINDS, no_such_kind
from laneprobe.profiles.faults import FaultFacts, Ignored
from laneprobe.profiles.groups import grouped
from laneprobe.profiles.records import SourceFrame


class FaultFilter:
    """Marks the faults that a comment or `--ignore` accepts. It must see launches in their order. Not thread-safe."""

    def __init__(self, kinds: Collection[str] = ()) -> None:
        self._kinds = kinds
        self._commented: dict[SourceFrame, set[str]] = {}
        self._complaints: set[str] = set()
        self._ignored_nans: dict[int, int] = {}
        """By the start of a storage, the latest dispatch that stored NaNs to it, if all of them were ignored."""

    def findings(
        self,
        faults: Iterable[Fault],
        find_passage: FindPassage,
        dispatch: int | None = None,
        model_lines: Sequence[SourceFrame] = (),
    ) -> list[FaultFacts]:
        """The records of one launch or call. `model_lines` are those that `torch.compile` made the kernel from."""
        described = [(fault, describe(fault)) for fault in faults]
        reasons = [self._reason(fault, facts, find_passage, model_lines) for fault, facts in described]
        # A read of unwritten memory also loads the NaN that marks such memory.
        unwritten = {
            facts.place.own_frames: reason
            for (_, facts), reason in zip(described, reasons, strict=True)
            if facts.is_read_of_fill
        }
        judged = [
            (fault, unwritten.get(facts.place.own_frames, reason) if facts.is_loaded else reason)
            for (fault, facts), reason in zip(described, reasons, strict=True)
        ]
        if dispatch is not None:
            self._note_nans(dispatch, judged)
        return [
            replace(facts, ignored=reason)
            for reason, group in grouped(judged, lambda pair: pair[1]).items()
            for facts in findings(fault for fault, _ in group)
        ]

    def _reason(
        self, fault: Fault, facts: FaultFacts, find_passage: FindPassage, model_lines: Sequence[SourceFrame]
    ) -> Ignored | None:
        # Values from many origins may reach one store or one later operation, so a comment there accepts none of them.
        others = () if isinstance(fault, BadResult) else facts.other_places
        places = facts.place, *(place for _, place in others if place is not facts.store)
        frames = *(frame for place in places for frame in place.stack), *model_lines
        if any(facts.kind in self._kinds_at(frame, find_passage) for frame in frames if frame.line):
            return "comment"
        if facts.kind in self._kinds:
            return "option"
        source = fault.cause.argument if isinstance(fault, BadValue) and facts.is_loaded else None
        if source and source.writer and self._ignored_nans.get(source.start) == source.writer.dispatch:
            return "passed on"
        return None

    def _note_nans(self, dispatch: int, judged: Sequence[tuple[Fault, Ignored | None]]) -> None:
        stores = [
            (fault.argument and fault.argument.start, reason)
            for fault, reason in judged
            if isinstance(fault, BadValue) and fault.kind == "nan"
        ]
        real = {start for start, reason in stores if not reason}
        for start in filter(None, (start for start, _ in stores)):
            # A store to an unknown tensor may have gone to any.
            self._ignored_nans[start] = 0 if real & {start, None} else dispatch

    def _kinds_at(self, frame: SourceFrame, find_passage: FindPassage) -> set[str]:
        if frame not in self._commented:
            kinds = self._commented[frame] = set()
            for number, words in comments_for(frame, find_passage):
                kinds.update(words)
                problems = [no_such_kind(word) for word in words if word not in KINDS]
                for problem in problems if words else ["it names no kind, as in ignore[inf]"]:
                    self._complain(f"{frame.source_file}:{number}: in the comment `laneprobe: ignore`, {problem}")
        return self._commented[frame]

    def _complain(self, complaint: str) -> None:
        if complaint not in self._complaints:
            self._complaints.add(complaint)
            say(complaint)
