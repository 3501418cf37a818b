"""All that the page shows, as plain data. The scripts know kernels and sites by their places in these lists."""

from collections.abc import Mapping, Sequence

from laneprobe.profiles import names
from laneprobe.profiles.causes import KernelCause
from laneprobe.profiles.fault_lines import FaultLine
from laneprobe.profiles.findings import by_line
from laneprobe.profiles.groups import by_kernel, grouped
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Kernel, Place, SourceFrame
from laneprobe.reports import sanitize
from laneprobe.reports.dispatch_times import times_of
from laneprobe.reports.html import performance, run, times
from laneprobe.reports.html.custom import custom_table
from laneprobe.reports.html.heatmap import heatmap
from laneprobe.reports.html.places import SourceListings, generated_place
from laneprobe.reports.html.ranges import ranges
from laneprobe.reports.html.sites import site
from laneprobe.reports.section import Fields
from laneprobe.reports.wording import omitted, settings_of


def report(profile: Profile, analyzers: Sequence[str]) -> Fields:
    results = _KernelResults(profile, analyzers)
    numbers = {kernel: at for at, kernel in enumerate(results.kernels())}
    findings = [finding for finding in results.findings if finding.weight]
    sites = {id(finding): at for own in results.sites.values() for at, finding in enumerate(own)}
    custom = [name for name in analyzers if name not in (*names.BUILT_IN, names.DISPATCH_TIMING)]
    has_times = run.has_times(profile, analyzers)
    return {
        "run": run.facts(profile, analyzers, findings),
        "performance": performance.performance(profile, numbers, results.sources) if has_times else None,
        "kernels": [results.of_kernel(kernel) for kernel in numbers],
        "findings": [(numbers[worst.kernel], sites[id(worst)], len(rest)) for worst, *rest in by_line(findings)],
        "causes": [_cause(cause, numbers, results.sources) for cause in results.causes],
        "faults": [_fault(profile, line, numbers, results.sources) for line in results.fault_lines],
        "ranges": ranges(profile, numbers, has_times),
        "custom": [custom_table(profile, name, numbers) for name in custom],
        "passages": results.sources.passages,
        "notMeasured": run.left_out(profile, analyzers),
    }


class _KernelResults:
    """What each of the chosen analyzers found, by kernel. That of any other is None, which is not the same as empty."""

    def __init__(self, profile: Profile, analyzers: Sequence[str]) -> None:
        self._profile, self.sources = profile, SourceListings(profile)
        self._dispatches = profile.measured_dispatches()
        self.findings = profile.findings(clean=True) if names.MEMORY_ANALYSIS in analyzers else ()
        self.causes = profile.causes() if names.MEMORY_ANALYSIS in analyzers else ()
        self.fault_lines = profile.fault_lines() if names.SANITIZE in analyzers else []
        faults = (fault for line in self.fault_lines for fault in line.faults if fault.first_dispatch is not None)
        self.sites, self._faults = by_kernel(self.findings), by_kernel(faults)
        self._pages = by_kernel(profile.tensor_pages()) if names.HEATMAP in analyzers else None
        self._tensors = by_kernel(profile.tensors() if names.HEATMAP in analyzers else ())
        self._blocks = by_kernel(profile.blocks()) if names.BLOCK_ANALYSIS in analyzers else None
        self._units = by_kernel(profile.unit_loads() if names.BLOCK_ANALYSIS in analyzers else ())
        self._times = times_of(profile.dispatches() if names.DISPATCH_TIMING in analyzers else ())
        self._shapes = by_kernel(profile.performance() if names.PERFORMANCE in analyzers else ())
        self._omissions = grouped(profile.omissions(), lambda omission: omission.kernel_name)

    def kernels(self) -> list[Kernel]:
        """The worst first: those with faults, then by their gravest finding, then by their time."""
        serious = [finding.kernel for finding in self.findings if finding.weight and not finding.is_minor]
        wasteful = [finding.kernel for finding in self.findings if finding.weight]
        caused = [kernel for cause in self.causes for kernel in (cause.kernel, *cause.others)]
        slowest = sorted(self._times, key=lambda kernel: -self._times[kernel].total)
        ranked = *self._faults, *serious, *caused, *wasteful, *slowest, *self._shapes
        return list(dict.fromkeys([*ranked, *self._dispatches, *self.sites]))

    def of_kernel(self, kernel: Kernel) -> Fields:
        place, gaps = self.sources.place, self._profile.gaps_of(kernel)
        pages, blocks, origin = self._pages, self._blocks, kernel.origin
        tensors, is_partial = self._tensors.get(kernel, ()), self._profile.may_lack(kernel, "global")
        return {
            "name": kernel.short_name,
            "fullName": kernel.name,
            "definition": f"{kernel.name} {kernel.defined_at}",
            "settings": settings_of(kernel),
            "engine": kernel.engine,
            "target": kernel.architecture,
            "vendor": kernel.vendor,
            "waveSize": kernel.wave_size,
            "lineSize": kernel.cache_line_size,
            "durationUnit": kernel.duration_unit,
            "origin": origin and ", ".join(origin.operations),
            "sourceNodes": origin and ", ".join(origin.source_nodes),
            "modelLines": [place(Place((frame,), 0, False)) for frame in origin.lines] if origin else [],
            "dispatches": self._dispatches.get(kernel, 0),
            "sites": [site(finding, self.sources) for finding in self.sites.get(kernel, ())],
            "passages": self.sources.listing(self._frames(kernel)),
            "heatmap": None if pages is None else heatmap(tensors, pages.get(kernel, ()), is_partial),
            "blocks": None if blocks is None else list(times.blocks(blocks.get(kernel, ()), self.sources)),
            "units": times.units(self._units.get(kernel, ())),
            "times": vars(self._times[kernel]) if kernel in self._times else None,
            "gaps": [{"place": place(gap.place), "instruction": gap.instruction, "reason": gap.reason} for gap in gaps],
            "omissions": list(map(omitted, self._omissions.get(kernel.name, ()))),
        }

    def _frames(self, kernel: Kernel) -> list[SourceFrame]:
        """The frames that a kernel's listing must hold."""
        shapes = self._shapes.get(kernel, ())
        places = [finding.place for shape in shapes for finding in shape.findings]
        places += [line.place for shape in shapes for line in shape.lines]
        places += [cause.place for cause in self.causes if kernel in (cause.kernel, *cause.others)]
        places += [finding.access.site.place for finding in self.sites.get(kernel, ())]
        places += [
            place
            for fault in self._faults.get(kernel, ())
            for place in fault.places
            if place.stack or place == fault.place
        ]
        places += [gap.place for gap in self._profile.gaps_of(kernel)]
        places += filter(None, [generated_place(kernel, place) for place in places])
        in_blocks = [frame for use in (self._blocks or {}).get(kernel, ()) for frame in use.block.lines if frame.line]
        return [place.frame for place in places] + in_blocks


def _cause(cause: KernelCause, numbers: Mapping[Kernel, int], sources: SourceListings) -> Fields:
    words = {"cause": cause.cause, "message": cause.message, "advice": cause.advice}
    kernels = [numbers[kernel] for kernel in (cause.kernel, *cause.others)]
    return {**words, "place": sources.place(cause.place), "kernels": kernels}


def _fault(profile: Profile, line: FaultLine, numbers: Mapping[Kernel, int], sources: SourceListings) -> Fields:
    first, details = line.faults[0], sanitize.circumstances(profile, line, other_places=False)
    others = {(label, place.frame[:2]): place for fault in line.variants for label, place in fault.other_places}
    launched = dict.fromkeys(fault.kernel for fault in line.faults if fault.first_dispatch is not None)
    return {
        "kind": first.kind,
        "isError": first.is_error,
        "name": first.kernel.short_name,
        "settings": settings_of(first.kernel),
        "kernels": [numbers[kernel] for kernel in launched],
        "place": sources.place(first.place),
        "message": first.message,
        "others": [
            {"label": label, "place": sources.place(place)}
            for (label, at), place in others.items()
            if place.stack and at != first.place.frame[:2]
        ],
        "details": [text[0].upper() + text[1:] for text in details],
    }
