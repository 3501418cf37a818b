"""Block sampling, for launches too big to emulate whole: the sample, the scaled results, and the user's notes."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from laneprobe.arrays import Array
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.measurements.selection import Span
from laneprobe.measurements.visits import Visits
from laneprobe.measurements.work import Work
from laneprobe.notes import EXACT_SAMPLE, NOT_SCALED, sampled

_UNSCALED_KINDS = {Metrics.PAGES: "the heatmap (pages and bytes)", Metrics.LOGS: "traces (and custom analyzers)"}


@dataclass(frozen=True, eq=False)
class BlockSample:
    numbers: Array
    """The blocks to run, in the order in which they start. They are numbered cluster by cluster, and along x first."""
    population: int
    """How many blocks they stand for."""

    @property
    def size(self) -> int:
        return len(self.numbers)

    def scale(self, count: int) -> int:
        """From a sum over the sample to the nearest whole estimate for the population."""
        return (2 * count * self.population + self.size) // (2 * self.size)


def draw(
    grid: Sequence[int],
    most: int | None,
    spans: Sequence[Span | None] = (None, None, None),
    cluster: Sequence[int] = (1, 1, 1),
) -> BlockSample | None:
    """At most `most` of the blocks within `spans`, the same ones each time. None if the whole grid may run.

    Clusters are drawn whole, and at least one is.
    """
    together = math.prod(cluster)
    if most is None or math.prod(grid) <= max(most, together):
        return None
    grid = [blocks // size for blocks, size in zip(grid, cluster, strict=True)]
    bounds = [span and (span[0] // size, -(-span[1] // size)) for span, size in zip(spans, cluster, strict=True)]
    axes = [range(size)[slice(*span or (None,))] for size, span in zip(grid, bounds, strict=True)]
    population = math.prod(map(len, axes))
    size = min(max(most // together, 1), population)
    rest = np.fromiter(_spread(size, population), np.int64, size)
    numbers, stride = np.zeros(size, np.int64), 1
    for axis, length in zip(axes, grid, strict=True):
        rest, within = np.divmod(rest, len(axis))
        numbers += (axis.start + within) * stride
        stride *= length
    return BlockSample((numbers[:, None] * together + np.arange(together)).ravel(), population * together)


def _spread(size: int, population: int) -> Iterator[int]:
    """One number at random from each of `size` equal stretches, so that no period can line up with them.

    This is Deville's systematic sampling. A number that two stretches share is drawn at most once, and with the same
    chance as any other. Lengths are in units of 1/size, which keeps them whole.
    """
    generator, drawn = random.Random(0), -1
    for start in range(0, size * population, population):
        first, before = divmod(start, size)
        shared = -start % size
        if shared and drawn != first and generator.randrange(population - before) < shared:
            drawn = first
        else:
            drawn = generator.randrange(start + shared, start + population) // size
        yield drawn


def scaled(results: Results, sample: BlockSample) -> Results:
    """The results, with sums scaled to the whole launch. Pages stay, as the other blocks' addresses are unknown."""
    counts, visits = results.counts, results.visits
    if counts is not None:
        counts = {site: Counts(*map(sample.scale, sums)) for site, sums in counts.items()}
    if visits is not None:
        visits = visits._replace(blocks={block: _scaled_visits(sums, sample) for block, sums in visits.blocks.items()})
    work = results.work and Work.sum([(results.work, sample.population / sample.size)])
    return replace(results, counts=counts, visits=visits, work=work)


def _scaled_visits(visits: Visits, sample: BlockSample) -> Visits:
    """A block's visits, scaled. All have one length on the emulator, and the average lanes stay as they were."""
    count = sample.scale(visits.visits)
    lanes, histogram = visits.lanes * count // visits.visits, dict.fromkeys(visits.histogram, count)
    return visits._replace(visits=count, lanes=lanes, total=count * visits.longest, histogram=histogram)


def unmeasured_note(sample: BlockSample, blocks: int) -> str:
    return f"{sampled(sample.size, blocks)}: outputs are incomplete"


def timed_note(sample: BlockSample, blocks: int) -> str:
    return f"{unmeasured_note(sample, blocks)}, and the time is that of the sample, not scaled"


def measured_note(sample: BlockSample, blocks: int, metrics: Metrics) -> str:
    if sample.size == sample.population:
        return f"{unmeasured_note(sample, blocks)}; {EXACT_SAMPLE}"
    among = "" if sample.population == blocks else f" that pass the filters, in a grid of {blocks:,}"
    note = f"{sampled(sample.size, sample.population)}{among}: "
    note += "counts are estimates and outputs are incomplete"
    if kept := [what for kind, what in _UNSCALED_KINDS.items() if metrics & kind]:
        note += f"; {NOT_SCALED}: {', '.join(kept)}"
    return note


def stopped_note(sample: BlockSample, blocks: int) -> str:
    return f"it was running a sample of {sample.size:,} of {blocks:,} blocks, and nothing is scaled"


def warning(kernel: str, sample: BlockSample, blocks: int) -> str:
    return (
        f"--sample-blocks runs only {sample.size:,} of the {blocks:,} blocks of {kernel}. For this launch and any "
        "later one that is sampled, counts are estimates and outputs are incomplete, so the program's checks may fail"
    )
