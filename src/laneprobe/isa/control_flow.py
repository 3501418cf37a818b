"""The control-flow graph of a function, in PTX or in machine code. Instructions go by their index."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from laneprobe.isa.graphs import dominators, reachable

EXIT = -1


class Jump(NamedTuple):
    targets: Sequence[int]
    """They may include `EXIT`. A trap has none, and paths that end in one are ignored."""
    is_conditional: bool


class ControlFlow:
    def __init__(self, length: int, jumps: Mapping[int, Jump]) -> None:
        self._jumps = jumps
        targets = {target for jump in jumps.values() for target in jump.targets}
        self._starts = sorted(start for start in {0, *targets, *(at + 1 for at in jumps)} if 0 <= start < length)
        self._ends = [start - 1 for start in (*self._starts[1:], length)]
        self.blocks = count = len(self._starts)
        self._next: list[list[int]] = []
        for end in self._ends:
            jump = jumps.get(end, Jump((), True))
            goals = {*jump.targets, *[end + 1] * jump.is_conditional}
            self._next.append([self.block(goal) if 0 <= goal < length else count for goal in goals])
        self._next.append([])
        self._previous: list[list[int]] = [[] for _ in self._next]
        for block, following in enumerate(self._next):
            for goal in following:
                self._previous[goal].append(block)
        self._above = dominators(self._previous, range(count + 1))
        self._below = dominators(self._next, range(count, -1, -1))
        self._loops = self._natural_loops()
        self._deciders = cache(self._find_deciders)

    def block(self, at: int) -> int:
        return bisect_right(self._starts, at) - 1

    def is_reachable(self, at: int) -> bool:
        return self._above[self.block(at)] >= 0

    def dominates(self, first: int, second: int) -> bool:
        own, other = self.block(first), self.block(second)
        return first <= second if own == other else bool(self._above[other] >> own & 1)

    def deciders(self, at: int) -> frozenset[int]:
        """The branches on every way to an instruction that can lead past it. It has none if every lane gets there."""
        return self._deciders(self.block(at))

    def controllers(self, block: int) -> list[int]:
        """The branches that can lead to a block before their ways have met again."""
        return self._controllers[block]

    def later_blocks(self, at: int) -> set[int]:
        """Those that can run after the block of an instruction."""
        return set(reachable(self._next[self.block(at)], self._next.__getitem__))

    def ways_from(self, at: int) -> tuple[set[int], set[int]]:
        """The blocks that can run before the ways from a branch have met for good, and those in which two can meet."""
        fork = self.block(at)
        ends, starts = max(self._below[fork], 0) & ~(1 << fork), self._next[fork]
        ways = (reachable([start], lambda block: () if ends >> block & 1 else self._next[block]) for start in starts)
        reached = Counter(block for way in ways for block in way)
        shared = (block for block, count in reached.items() if count > 1)
        meetings = {block for block in shared if len(self._previous[block]) > 1 or block in starts}
        return {block for block in reached if not ends >> block & 1}, meetings

    def live_blocks(self, reads: Collection[int], writes: Collection[int]) -> set[int]:
        """Those from whose start a way leads to one of the reads, and past none of the writes."""
        first_writes = {self.block(at): at for at in sorted(writes, reverse=True)}
        exposed = (self.block(at) for at in reads if at <= first_writes.get(self.block(at), at))
        return set(reachable(exposed, lambda block: set(self._previous[block]) - first_writes.keys()))

    def is_always_after(self, at: int, others: Collection[int]) -> bool:
        """Whether every way to an instruction passes one of the others."""
        if any(other != at and self.dominates(other, at) for other in others):
            return True
        stops, own = set(map(self.block, others)), self.block(at)
        earlier = reachable(self._previous[own], lambda block: () if block in stops else self._previous[block])
        return own != 0 and (0 in stops or 0 not in earlier)

    def loops(self, at: int) -> frozenset[int]:
        """The loops around an instruction, each as its first block."""
        block = self.block(at)
        return frozenset(header for header, body in self._loops.items() if block in body)

    def targets(self, at: int) -> list[int]:
        """Where a branch may lead within the function. Other instructions have none."""
        following = self._next[self.block(at)] if at in self._jumps else ()
        return [self._starts[block] for block in following if block < len(self._starts)]

    def exits(self, loop: int) -> list[int]:
        """The branches that leave a loop."""
        body = self._loops[loop]
        return [self._ends[block] for block in body if not body.issuperset(self._next[block])]

    @cached_property
    def _controllers(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self._next]
        for fork, following in enumerate(self._next):
            if len(following) > 1 and self._above[fork] >= 0:
                meetings = max(self._below[fork], 0) & ~(1 << fork)
                seen, waiting = set(), list(following)
                while waiting:
                    if (block := waiting.pop()) not in seen and not meetings >> block & 1:
                        seen.add(block)
                        found[block].append(self._ends[fork])
                        waiting += self._next[block]
        return found

    def _find_deciders(self, block: int) -> frozenset[int]:
        above = self._above[block]
        forks = (fork for fork, following in enumerate(self._next) if len(following) > 1 and fork != block)
        return frozenset(self._ends[fork] for fork in forks if above & self._below[fork] == 1 << fork)

    def _natural_loops(self) -> dict[int, set[int]]:
        loops: dict[int, set[int]] = {}
        for latch, following in enumerate(self._next):
            for header in following if self._above[latch] >= 0 else ():
                if self._above[latch] >> header & 1:
                    body, waiting = loops.setdefault(header, {header}), [latch]
                    while waiting:
                        if (block := waiting.pop()) not in body and self._above[block] >= 0:
                            body.add(block)
                            waiting += self._previous[block]
        return loops
