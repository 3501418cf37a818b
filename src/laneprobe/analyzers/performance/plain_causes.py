"""The causes that need no model of time or caches, for MemoryAnalysis. Without speed-ups, only clear cases count."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from laneprobe.analyzers.diagnosis.shapes import points_of
from laneprobe.analyzers.performance import access_causes, resource_causes
from laneprobe.analyzers.performance.causes import Suspect
from laneprobe.analyzers.performance.confirmed import confirmed_advice
from laneprobe.analyzers.performance.demand import LINE_BYTES, Demand
from laneprobe.analyzers.performance.measured_launch import MeasuredLaunch
from laneprobe.analyzers.performance.narrow import narrow_accesses
from laneprobe.measurements.kernel_facts import KernelFacts
from laneprobe.measurements.traffic import Contention, LaunchTraffic
from laneprobe.measurements.work import Work
from laneprobe.profiles import stored_records
from laneprobe.profiles.causes import CauseName, Causes, PlainCause
from laneprobe.profiles.findings import MINOR_SHARE
from laneprobe.profiles.performance import LaunchShape
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.samples import Sample

_LEAST_SPILL_BYTES = 64
"""A thread's stack may be this large for a library's rare path, such as the sine of a huge angle."""
_LOW_OCCUPANCY = 1 / 8
_LONG_BLOCK_BYTES, _LONG_LAUNCH_BYTES = 1 << 18, 1 << 22
"""A grid is too small only if its blocks, and all of them together, run for longer than a launch takes."""
_LARGE_ACCESS_BYTES = 1 << 20
_LEAST_QUEUE = 64


def rows(profile: Profile) -> Iterator[tuple[int, str, str]]:
    """The kernels' causes, for the table `kernel_records`."""
    for launch in busiest_launches(profile):
        if causes := tuple(plain_causes(launch)):
            yield profile.kernel_id(launch.dispatch.id), Causes.__name__, stored_records.encode(Causes(causes))


def busiest_launches(profile: Profile) -> Iterator[MeasuredLaunch]:
    """One for each compiled kernel. In C++ the block is known only for the grid of the first launch."""
    for dispatch in profile.busiest_dispatches():
        if not dispatch.kernel.is_trial:
            facts = profile.kernel_record(dispatch, KernelFacts)
            is_known = facts and (facts.grid == dispatch.grid or not dispatch.kernel.is_cpp)
            yield MeasuredLaunch(
                profile, dispatch, LaunchShape(dispatch.grid, (facts.threads if facts and is_known else 0, 1, 1))
            )


def plain_causes(launch: MeasuredLaunch) -> Iterator[PlainCause]:
    kernel, sites, moved = launch.dispatch.kernel, launch.sites, _moved(launch)
    demand, total = Demand.of(launch, LaunchTraffic()), sum(moved.values())
    found: list[tuple[CauseName, Suspect]] = [("contention", suspect) for suspect in _contended(launch)]
    if facts := launch.kernel_record(KernelFacts):
        found += _of_resources(
            launch, replace(demand, resources=facts.resources, work=Work(stack=facts.stack)), facts, total
        )
    for cause, suspect in found:
        advice = confirmed_advice(launch, cause, suspect.advice)
        yield PlainCause(
            cause, kernel.authors_place(suspect.place), suspect.message, advice, suspect.tensor, round(total)
        )
    for narrow in narrow_accesses(launch):
        own, width = sum(moved[site] for site in narrow.sites), sites[narrow.sites[0]].bytes
        is_under_a_line = width * kernel.wave_size < LINE_BYTES and own >= _LARGE_ACCESS_BYTES
        if own >= MINOR_SHARE * total and (narrow.is_in_thread or is_under_a_line):
            place = kernel.authors_place(sites[narrow.sites[0]].place)
            yield PlainCause("narrow", place, narrow.message, narrow.advice, narrow.tensor, round(total))


def _of_resources(
    launch: MeasuredLaunch, demand: Demand, facts: KernelFacts, moved: float
) -> Iterator[tuple[CauseName, Suspect]]:
    is_cpp, units = launch.dispatch.kernel.is_cpp, launch.target.compute_units
    if facts.resources.spill_bytes >= _LEAST_SPILL_BYTES and any(
        is_cpp or not access.is_array for access in facts.stack
    ):
        yield "spills", resource_causes.spills(launch, demand)
    if not demand.threads:
        return
    fit = demand.occupancy
    if 2 * demand.blocks <= units and moved >= max(_LONG_BLOCK_BYTES * demand.blocks, _LONG_LAUNCH_BYTES):
        yield "occupancy", resource_causes.small_grid(launch, demand)
    # A matrix product takes large tiles by design, and hides latency within each wave.
    elif fit.share <= _LOW_OCCUPANCY and demand.blocks > units * fit.blocks > 0 and not facts.has_products:
        yield "occupancy", resource_causes.few_resident(launch, demand)


def _moved(launch: MeasuredLaunch) -> dict[int, float]:
    """The bytes that each global site uses in one launch."""
    in_global = (site for site in launch.counts if launch.sites[site].memory_space == "global")
    return {site: launch.counts[site].bytes_used / launch.dispatch.count for site in in_global}


def _contended(launch: MeasuredLaunch) -> list[Suspect]:
    """By the launch's trace of atomics. Without one, by those of the kernel's other launches, or by its samples."""
    if traffic := launch.measurement(LaunchTraffic):
        return _long_queues(launch, traffic.contention)
    for dispatch in launch.profile.dispatches_with(LaunchTraffic, launch.dispatch):
        if found := _contended(replace(launch, dispatch=dispatch)):
            return found
    atomics = (
        sample
        for sample in launch.samples
        if (sample.site.memory_space, sample.site.access_type) == ("global", "read/write")
        and sample.number in launch.counts
    )
    return _long_queues(launch, filter(None, (_sampled_contention(launch, sample) for sample in atomics)))


def _long_queues(launch: MeasuredLaunch, contention: Iterable[Contention]) -> list[Suspect]:
    """The queue on one line must take longer than all the kernel's bytes would at the GPU's full rate."""
    demand, total = Demand.of(launch, LaunchTraffic()), sum(_moved(launch).values())
    least_turns = max(total / demand.rates.dram_bytes / demand.rates.float_atomic_us, _LEAST_QUEUE)
    queues = tuple(site for site in contention if site.hottest_line >= least_turns)
    return list(access_causes.contended(replace(demand, contention=queues)))


def _sampled_contention(launch: MeasuredLaunch, sample: Sample) -> Contention | None:
    """It sees a queue only where two waves far apart in the grid go to the same addresses."""
    if not (sample.trail and sample.other_trail):
        return None
    first, second = ([address for _, address in points_of(trail[0])] for trail in (sample.trail, sample.other_trail))
    # The second wave is the middle one of its block. If it lies there in the first's block, all blocks have one place.
    step = (first[-1] - first[0]) // max(len(first) - 1, 1) * len(first)
    waves = -(-launch.shape.block[0] // launch.target.wave_size)
    is_one_place = waves > 1 and step > 0 and second == [address + waves // 2 * step for address in first]
    if not (pairs := len(first) if is_one_place else sum(second.count(address) for address in first)):
        return None
    executions, blocks = (
        launch.counts[sample.number].executions // launch.dispatch.count,
        math.prod(launch.dispatch.grid),
    )
    lanes, addresses = max(map(first.count, first)), max(len(first) * len(second) // pairs, 1)
    operations, addresses = executions * len(first), addresses * (waves if is_one_place else 1)
    turns = min(operations // addresses, executions * lanes)
    queues = turns, turns, turns, min(turns, executions), min(turns, blocks)
    # Two waves can show that all go to one address, but they cannot count more.
    return Contention(
        sample.number, sample.tensor, operations, executions * lanes, lanes, addresses, *queues, addresses == 1
    )
