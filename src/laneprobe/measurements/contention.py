"""Contention: how a launch's global atomics queue on addresses, sectors and lines, from the trace's sample of them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.measurements.cache_replay import SECTOR_BYTES
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.trace import LINE_BYTES, Sample, tensor_numbers
from laneprobe.measurements.traffic import Contention

_LEAST_WITNESSES = 8
"""A sample must meet an address so often before it tells how busy that is, or how many addresses there are."""
_MOST_SAMPLED_GRIDS = 8


class SampledGrids:
    """Picks the launches of one kernel whose atomics MemoryAnalysis samples: the first on each of its first grids."""

    def __init__(self) -> None:
        self._grids: set[Hashable] = set()

    @property
    def is_full(self) -> bool:
        return len(self._grids) == _MOST_SAMPLED_GRIDS

    def takes(self, grid: Hashable) -> bool:
        is_new = grid not in self._grids and not self.is_full
        if is_new:
            self._grids.add(grid)
        return is_new


class _Queues:
    """The turns that the sampled executions take at places of one size. Lanes on one address need a turn each."""

    def __init__(self, lanes: "_Lanes", size: int) -> None:
        self._lanes, places = lanes, np.unique(lanes.addresses // size, return_inverse=True)[1]
        _, self.visits, of_visit = np.unique(places << 32 | lanes.executions, return_index=True, return_inverse=True)
        """One lane of each execution at each place."""
        self.places, self.turns = places[self.visits], np.zeros(len(self.visits))
        np.maximum.at(self.turns, of_visit, lanes.on_address)

    def hottest(self, own: Flags, turns: Array) -> int:
        """The turns of all sites at the busiest place of the lanes `own`.

        The busiest place of a sample is partly the luckiest. So each half of the sample picks a place, and the other
        half says how busy that is.
        """
        lanes, candidates = self._lanes, np.unique(self.places[own[self.visits]])
        seen = np.bincount(self.places, turns)[candidates].max()
        weights, half = turns * lanes.scales[self.visits], lanes.half[self.visits]
        first, second = (np.bincount(self.places, weights * chosen)[candidates] for chosen in (half, ~half))
        return round(float(seen if lanes.is_whole else max(seen, first[second.argmax()] + second[first.argmax()])))


class _Lanes:
    """The sampled lanes as columns."""

    def __init__(self, sample: Sample, counts: Mapping[int, Counts], block_scale: float) -> None:
        self.sites, self.blocks, details = sample.sites, sample.blocks, sample.records["detail"]
        self.addresses = sample.lines * LINE_BYTES + details % LINE_BYTES
        begins = np.diff(np.stack([self.sites, self.blocks, details // LINE_BYTES]), prepend=-1).any(axis=0)
        self.executions, self.is_whole = begins.cumsum() - 1, not sample.level and block_scale == 1
        self.draws = self.executions if block_scale == 1 else self.blocks
        """Lanes of one draw came into the sample together."""
        self.half = self.draws % 2 == 0
        numbers, of_site = np.unique(self.sites, return_inverse=True)
        exact = np.array([counts[site].executions for site in numbers.tolist()])
        self.scales = (exact / np.bincount(of_site, begins))[of_site]
        self.of_address = np.unique(self.addresses, return_inverse=True)[1]
        _, of_pair, repeats = np.unique(
            self.of_address << 32 | self.executions, return_inverse=True, return_counts=True
        )
        self.on_address = repeats[of_pair]
        """How many lanes of its execution share each lane's address."""

    def witnesses(self, own: Flags) -> int:
        """The most draws that met one address, among the lanes `own`."""
        return int(np.bincount(np.unique(self.of_address[own] << 32 | self.draws[own]) >> 32).max())


def contention_of(
    sample: Sample, counts: Mapping[int, Counts], tensors: Sequence[Tensor], block_scale: float
) -> Iterator[Contention]:
    """`block_scale` is the number of blocks that each of those that ran stands for."""
    sample = sample.passing(sample.records["detail"])
    sample = sample._replace(records=sample.records[np.isin(sample.sites, list(counts))])
    if not len(sample.records):
        return
    lanes = _Lanes(sample, counts, block_scale)
    addresses, sectors, lines = (_Queues(lanes, size) for size in (1, SECTOR_BYTES, LINE_BYTES))
    named, blocks = tensor_numbers(lanes.addresses, tensors), round((lanes.blocks.max() + 1) * block_scale)
    is_blocks_first = np.zeros(len(lines.visits))
    is_blocks_first[np.unique(lines.places << 32 | lanes.blocks[lines.visits], return_index=True)[1]] = 1
    for site in np.unique(lanes.sites).tolist():
        own = lanes.sites == site
        scale, tensor = float(lanes.scales[own][0]), int(np.bincount(named[own] + 1).argmax()) - 1
        operations, within = own.sum() * scale, lanes.on_address[own].sum()
        collisions = scale * within + scale**2 * ((np.bincount(lanes.of_address[own]) ** 2).sum() - within)
        most = np.maximum.reduceat(lanes.on_address[own], np.unique(lanes.executions[own], return_index=True)[1])
        waves = lines.hottest(own, np.ones(len(lines.visits)))
        yield Contention(
            site,
            tensors[tensor].name if tensor >= 0 else None,
            operations=round(operations),
            requests=round(lines.turns[own[lines.visits]].sum() * scale),
            same_address_lanes=round(float(most.mean()), 2),
            addresses=max(round(operations**2 / collisions), 1),
            hottest_address=addresses.hottest(own, addresses.turns),
            hottest_sector=sectors.hottest(own, sectors.turns),
            hottest_line=lines.hottest(own, lines.turns),
            hottest_line_waves=waves,
            hottest_line_blocks=min(lines.hottest(own, is_blocks_first), waves, blocks),
            is_well_sampled=lanes.is_whole or lanes.witnesses(own) >= _LEAST_WITNESSES,
        )
