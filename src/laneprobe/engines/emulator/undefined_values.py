"""Decides which of a launch's undefined values matter, by running it again with others in their place."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial

from laneprobe.engines.emulator.checked_kernel import Outcome
from laneprobe.engines.emulator.edited_kernel import EditedKernel
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.launch import LaunchContext
from laneprobe.engines.emulator.measurer import Measurer, Observations
from laneprobe.engines.emulator.reruns import Reruns, Trial
from laneprobe.engines.emulator.undefined_reads import UndefinedReads
from laneprobe.engines.kernel_code import CHOICE_BITS, Fill, KernelCode, UndefinedSources
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.checks import Check, made
from laneprobe.measurements.effects import Effect
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location
from laneprobe.measurements.undefined import UndefinedSource, UndefinedValue


class UndefinedValueCheck:
    """Masked lanes and poison. Only Triton has them, and its frontend gives a copy in which they can be chosen."""

    def __init__(self, code: KernelCode, original: Measurer) -> None:
        self._code, self._original = code, original

    def __call__(self, reruns: Reruns, outcome: Outcome) -> None:
        code, shape = self._code, reruns.job.shape
        try:
            (found,) = code.built(UndefinedValueCheck, lambda: (code.find_undefined(),))
            rest = found.possible(shape.grid, shape.arguments) if found else []
            edited = code.built(EditedKernel, partial(self._build, found)) if found and rest else None
        except LaneprobeError as error:
            outcome.checks.append(Check("undefined-values", obstacle=str(error)))
            return
        outcome.checks += made("undefined-values")
        if found and edited:
            _add(outcome, self._faults(reruns, found.sources, rest, edited), self._original.session.settings.selection)

    def _build(self, found: UndefinedSources) -> EditedKernel:
        return EditedKernel(found.compile(), self._original)

    @staticmethod
    def _faults(
        reruns: Reruns, sources: Sequence[UndefinedSource], rest: list[int], edited: EditedKernel
    ) -> Iterator[UndefinedValue]:
        def perturb(fill: Fill, chosen: Collection[int]) -> Trial:
            return edited.trial(reruns.job.shape, sum(1 << number for number in chosen) | fill << CHOICE_BITS)

        baseline = perturb(Fill.LIKELY, ())
        # The compiler may have dropped what poison leads to, so the launch itself is then no baseline.
        had_zeros = not any(source.origin == "poison" or source.is_stale for source in sources)
        if had_zeros and reruns.is_harmless(baseline, perturb(Fill.LIKELY, rest)):
            return
        for fill in (Fill.LIKELY, Fill.OPPOSITE):
            for group, effect in _culprits(reruns, rest, baseline, partial(perturb, fill)):
                has_neutral = any(sources[number].neutral not in (None, "0") for number in group)
                error = reruns.effect(baseline, perturb(Fill.NEUTRAL, group)) if has_neutral else None
                yield from (UndefinedValue(sources[number], effect, error) for number in group)


class UndefinedReadCheck:
    """Shuffles from inactive lanes, and reads of unwritten shared memory, which the instructions perturb themselves."""

    def __init__(self, code: KernelCode, load: Callable[[Observations], Executable], original: Measurer) -> None:
        self._load = cache(lambda wanted: load(wanted) if wanted.events else original.kernel)
        self._selection, self._can_fire = original.session.settings.selection, code.moves_own_data

    def __call__(self, reruns: Reruns, outcome: Outcome) -> None:
        outcome.checks += made("inactive-lanes")
        if self._can_fire and outcome.undefined.is_suspect:
            _add(outcome, self._faults(reruns, outcome), self._selection)

    def _faults(self, reruns: Reruns, outcome: Outcome) -> Iterator[UndefinedValue]:
        def trial(reads: UndefinedReads) -> Trial:
            def prepare(context: LaunchContext) -> None:
                context.undefined = reads

            return Trial(self._load, reruns.job.shape, prepare)

        reads = partial(UndefinedReads, outcome.undefined.tracks_shared)
        baseline = trial(seen := reads(lambda location: False))
        if reruns.is_harmless(baseline, trial(reads(lambda location: True))):
            return
        # A read that is out of bounds, or too early, finds nothing written either, and is a fault of that kind.
        others = [*outcome.faults, *(outcome.detection.faults if outcome.detection else ())]
        known = {location for fault in others for location in fault.locations}
        sources = [source for source in seen.sources.values() if not (source.byte_range and source.location in known)]

        def perturb(chosen: Collection[int]) -> Trial:
            locations: set[Location] = {sources[number].location for number in chosen}
            return trial(reads(locations.__contains__))

        for group, effect in _culprits(reruns, list(range(len(sources))), baseline, perturb):
            yield from (UndefinedValue(sources[number], effect) for number in group)


def _culprits(
    reruns: Reruns, rest: list[int], baseline: Trial, perturb: Callable[[Collection[int]], Trial]
) -> Iterator[tuple[list[int], Effect]]:
    """Takes the sources that matter out of `rest`, in groups that matter only together, as two factors do."""
    for source in [*rest] if len(rest) > 1 and reruns.differs(baseline, perturb(rest)) else ():
        if effect := reruns.effect(baseline, perturb([source])):
            rest.remove(source)
            yield [source], effect
    while rest and reruns.differs(baseline, perturb(rest)):
        group = [*rest]
        for source in reversed(rest):
            others = [other for other in group if other != source]
            group = others if others and reruns.differs(baseline, perturb(others)) else group
        if not (effect := reruns.effect(baseline, perturb(group))):
            return
        rest[:] = [source for source in rest if source not in group]
        yield group, effect


def _add(outcome: Outcome, faults: Iterable[UndefinedValue], selection: Selection) -> None:
    outcome.faults += [fault for fault in faults if selection.covers_any(fault.locations)]
