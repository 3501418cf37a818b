"""Decides which of a launch's undefined values matter, by running it again with others in their place."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial

from laneprobe.engines.emulator.checked_kernel import Outcome
from laneprobe.engines.emulator.edited_kernel import EditedKernel
from laneprobe.engines.emulator.measurer import Measurer
from laneprobe.engines.emulator.reruns import Reruns, Trial
from laneprobe.engines.kernel_code import CHOICE_BITS, Fill, KernelCode
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.effects import Effect
from laneprobe.measurements.undefined import UndefinedSource, UndefinedValue

Perturb = Callable[[Collection[int], Fill], Trial]
"""Gives the trial in which these sources have that fill."""


def culprits(reruns: Reruns, count: int, perturb: Perturb) -> Iterator[tuple[list[int], Effect]]:
    """The sources that matter, in groups that do only together, as the two sides of a product do."""
    baseline, rest = perturb((), Fill.HIGH), list(range(count))
    for fill in (Fill.HIGH, Fill.LOW):
        while rest and reruns.differs(baseline, perturb(rest, fill)):
            group = rest
            for source in reversed(rest):
                others = [other for other in group if other != source]
                group = others if others and reruns.differs(baseline, perturb(others, fill)) else group
            if not (effect := reruns.effect(baseline, perturb(group, fill))):
                return
            yield group, effect
            rest = [source for source in rest if source not in group]


class UndefinedValueCheck:
    """Masked lanes and poison. Only Triton has them, and its frontend gives a copy in which they can be chosen."""

    def __init__(self, code: KernelCode, original: Measurer) -> None:
        self._code, self._original = code, original

    def __call__(self, reruns: Reruns, outcome: Outcome) -> None:
        try:
            sources, edited = self._code.built(UndefinedValueCheck, self._build)
        except LaneprobeError:
            return
        if edited:
            outcome.faults += self._faults(reruns, sources, edited)

    def _build(self) -> tuple[Sequence[UndefinedSource], EditedKernel | None]:
        found = self._code.find_undefined()
        return (found.sources, EditedKernel(found.compile(), self._original)) if found else ((), None)

    def _faults(
        self, reruns: Reruns, sources: Sequence[UndefinedSource], edited: EditedKernel
    ) -> Iterator[UndefinedValue]:
        trial = cache(partial(edited.trial, reruns.job.shape))

        def perturb(chosen: Collection[int], fill: Fill) -> Trial:
            return trial(sum(1 << number for number in chosen) | fill << CHOICE_BITS if chosen else 0)

        for group, effect in culprits(reruns, len(sources), perturb):
            has_neutral = any(sources[number].neutral not in (None, "0") for number in group)
            error = reruns.effect(trial(0), perturb(group, Fill.NEUTRAL)) if has_neutral else None
            for fault in (UndefinedValue(sources[number], effect, error) for number in group):
                if self._original.session.settings.selection.covers_any(fault.locations):
                    yield fault
