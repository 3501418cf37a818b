"""Diagnoses each access of a profile from its worst sample, and from the other samples of the same compiled kernel."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import groupby
from math import prod

from laneprobe.analyzers.diagnosis import hints
from laneprobe.analyzers.diagnosis.conflicts import BANK_BYTES, conflict_pattern, misaligned_pattern
from laneprobe.analyzers.diagnosis.layouts import Use, aligning_advice, shared_advice
from laneprobe.analyzers.diagnosis.patterns import global_pattern
from laneprobe.analyzers.diagnosis.pricing import operation_of, used_by
from laneprobe.analyzers.diagnosis.remedies import global_advice
from laneprobe.analyzers.diagnosis.reuse import Reuse
from laneprobe.analyzers.diagnosis.shapes import points_of, runs_of, step_within_lane
from laneprobe.profiles.findings import Banks, Diagnosis, encode
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Kernel, Site
from laneprobe.profiles.samples import Sample
from laneprobe.targets.names import find_target


def diagnose(profile: Profile) -> Iterator[tuple[int, int, str]]:
    """The rows of the table `diagnoses`."""
    accesses: dict[Kernel, dict[Site, Access]] = {}
    for access in profile.accesses():
        accesses.setdefault(access.kernel, {})[access.site] = access
    blocks = Counter[Kernel]()
    for launched, grid, count, _ in profile.measured_grids():
        blocks[launched] += prod(grid) * count
    for number, group in groupby(profile.samples(), lambda sample: sample.kernel_id):
        samples = list(group)
        own = accesses.get(samples[0].kernel, {})
        kernel = _CompiledKernel(profile, [one for one in samples if one.site in own], own, blocks)
        for access in own.values():
            if (sample := profile.sample_of(access)) and sample.kernel_id == number:
                is_global = access.site.memory_space == "global"
                diagnosis = kernel.of_global(sample) if is_global else kernel.of_shared(sample)
                if diagnosis != Diagnosis():
                    yield number, sample.number, encode(diagnosis)


class _CompiledKernel:
    def __init__(
        self, profile: Profile, samples: Sequence[Sample], accesses: Mapping[Site, Access], blocks: Mapping[Kernel, int]
    ) -> None:
        self._profile, self._samples, self._accesses, self._blocks = profile, samples, accesses, blocks
        self._source = cache(profile.source)

    def of_global(self, sample: Sample) -> Diagnosis:
        if not sample.waste:
            return Diagnosis()
        site, target, is_native = sample.site, find_target(sample.kernel.architecture), sample.kernel.is_native
        is_member = is_native and hints.is_member(site, self._text(site))
        parts = [one for one in self._samples if one.site == site]
        within = None if is_native else step_within_lane(sample, parts)
        pattern = global_pattern(sample.addresses, site.bytes, target.line_size, is_member, within)
        absorbed_by, reused = self._reuse.of(sample)
        # Triton lays lanes along the contiguous axis when it can. If they cross it although the tile is wider than a
        # lane's bytes, it had a reason of its own, mostly the layout of a dot.
        longest = max(run.size for run in runs_of(sample.addresses, site.bytes))
        is_chosen = not is_native and pattern.kind == "stride" and (longest > site.bytes or within == site.bytes)
        is_stencil = pattern.kind == "misaligned" and not pattern.stride and self._has_shifted_twin(sample)
        # A line for each lane is worth a fix even when the loop's next trips hit it.
        is_harmless = absorbed_by == "neighbours" or (absorbed_by and sample.used < len(points_of(sample.addresses)))
        if is_harmless or is_chosen or is_stencil:
            return Diagnosis(pattern, (), absorbed_by, reused_percent=reused)
        advice = global_advice(sample, pattern, target, self._crossing(sample) if is_native else None)
        return Diagnosis(pattern, advice, absorbed_by, reused_percent=reused)

    def of_shared(self, sample: Sample) -> Diagnosis:
        if not (use := self._uses.get(sample.number)):
            return Diagnosis()
        target, operation = find_target(sample.kernel.architecture), use.operation
        rule, names = target.bank_rules[operation.bank_class], self._arrays[sample.number]
        array, serving = min(names) if len(names) == 1 else None, (rule.broadcasts, rule.pairs, rule.rounds)
        banks = Banks(rule.banks, BANK_BYTES, rule.groups, *serving, rule.passes_per_lane)
        # Triton lays out shared memory itself, so its author has no array to change.
        is_own = sample.kernel.is_native and not sample.site.made_by
        if pattern := misaligned_pattern(sample.addresses, operation.width):
            return Diagnosis(pattern, aligning_advice(use, target, array) if is_own else (), None, array, banks)
        if not sample.waste or used_by(target, operation, sample.addresses) != sample.used:
            return Diagnosis(array=array, banks=banks)
        pattern = conflict_pattern(sample.addresses, operation.width, rule)
        if not is_own or pattern.kind != "conflict":
            return Diagnosis(pattern, (), None, array, banks)
        # An access counts as one of the same array unless the source tells them apart.
        uses = [one for at, one in self._uses.items() if not (names and self._arrays[at]) or names & self._arrays[at]]
        return Diagnosis(pattern, shared_advice(use, uses, target, array), None, array, banks)

    def _text(self, site: Site) -> str:
        return self._profile.source_line(site.place.frame) or ""

    def _executions(self, sample: Sample) -> int:
        access = self._accesses[sample.site]
        return -(-access.executions // access.instructions)

    @cached_property
    def _reuse(self) -> Reuse:
        kernel = self._samples[0].kernel
        warps = dict(kernel.specialization).get("num_warps", "")
        waves = (self._blocks.get(kernel) or 1) * (int(warps) if warps.isdecimal() else 1)
        trips = {sample.number: -(-self._executions(sample) // waves) for sample in self._samples}
        return Reuse(self._samples, trips, kernel.cache_line_size, self._in_separate_loops)

    def _in_separate_loops(self, one: Site, other: Site) -> bool:
        (file, first, _), (theirs, last, _) = sorted((one.place.frame, other.place.frame))
        return file == theirs and hints.in_separate_loops(self._source(file), first, last)

    @cached_property
    def _uses(self) -> dict[int, Use]:
        shared = (sample for sample in self._samples if sample.site.memory_space == "lds")
        return {
            sample.number: Use(sample, operation, self._executions(sample))
            for sample in shared
            if (operation := operation_of(sample.site, find_target(sample.kernel.architecture)))
        }

    @cached_property
    def _arrays(self) -> dict[int, frozenset[str]]:
        """The shared arrays that each site's line names."""
        sites = {number: use.sample.site for number, use in self._uses.items()}
        files = {one.place.frame[0] for one in sites.values()} if self._samples[0].kernel.is_native else ()
        declared = hints.shared_arrays(text for file in files for text in self._source(file).values())
        return {
            number: hints.arrays_at(site, self._text(site), declared) if declared else frozenset()
            for number, site in sites.items()
        }

    def _crossing(self, sample: Sample) -> int | None:
        """The line at which the kernel moves as much the other way, with lanes that already lie side by side."""
        for other in self._samples:
            site = other.site
            if site.memory_space == "global" and site.access_type != sample.site.access_type:
                runs, lanes = runs_of(other.addresses, site.bytes), len(points_of(other.addresses))
                is_as_large = 2 * self._accesses[site].bytes_used >= self._accesses[sample.site].bytes_used
                if is_as_large and 8 * len(runs) <= lanes and sum(run.size for run in runs) == lanes * site.bytes:
                    return site.place.frame.line or None
        return None

    def _has_shifted_twin(self, sample: Sample) -> bool:
        """One wave enters the tensor at several distances from a line's start, so no shift aligns them all."""
        twins = (one for one in self._samples if one.trail and one.tensor == sample.tensor and sample.tensor)
        starts = {one.site.place: points_of(one.trail[0])[0][1] for one in twins if one.site.bytes == sample.site.bytes}
        return len({start % sample.kernel.cache_line_size for start in starts.values()}) > 1
