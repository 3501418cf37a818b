"""A custom analyzer: how many other cache lines a block touches before it comes back to one.

    laneprobe -a examples/reuse_distance.py -- python workloads/triton_suite.py rmsnorm

A cache that holds more lines than that, and evicts the least recently used, would have kept it.
"""

from collections import Counter, defaultdict
from statistics import median_low

import numpy as np

import laneprobe


class ReuseDistance(laneprobe.Analyzer):
    def __init__(self, dispatch):
        super().__init__(dispatch)
        # For each block, its lines with the most recently used last.
        self.stacks = defaultdict(dict)
        self.first_uses = Counter()
        self.distances = defaultdict(list)

    def add(self, accesses):
        lines = accesses.addresses // self.dispatch.kernel.cache_line_size
        for row, number in enumerate(accesses.site.tolist()):
            site = accesses.sites[number]
            if site.memory_space == "global":
                stack = self.stacks[tuple(accesses.block[row])]
                for line in np.unique(lines[row, accesses.active[row]]).tolist():
                    self.touch(stack, line, site.place.frame)

    def touch(self, stack, line, place):
        if line in stack:
            self.distances[place].append(next(depth for depth, other in enumerate(reversed(stack)) if other == line))
            del stack[line]
        else:
            self.first_uses[place] += 1
        stack[line] = None

    def results(self):
        for place in sorted({*self.first_uses, *self.distances}):
            distances = self.distances[place]
            yield {
                "source_file": place.source_file,
                "line": place.line,
                "first_uses": self.first_uses[place],
                "reuses": len(distances),
                "median_distance": median_low(distances) if distances else None,
                "longest_distance": max(distances, default=None),
            }
