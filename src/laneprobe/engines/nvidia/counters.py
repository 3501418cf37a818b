"""The counters of one launch, as probes write them and the host reads them.

A launch adds into `ROWS` rows, picked by SM so that warps seldom contend. A *counter* is one sector of a row, with a
64-bit word for each of the `FIELDS`, so that four lanes add to it with one atomic. Sites that must cost the same share
one. After them the row has a word for each batch whose cost is known, which counts the executions that had that cost.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from laneprobe.engines.nvidia.costs import PtxCost
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements.counters import Counts

ROWS = 32
FIELDS = 4
"""Executions, `used` beyond one each, `used` beyond the ideal and, for global memory, addresses beyond `used`."""
LEAST_ROW_WORDS = 128
"""From one row to the next. An H100 makes atomics wait for each other if they lie less than a kibibyte apart."""
_TAG = struct.Struct("<3I4B")


def row_words(counters: int) -> int:
    """From the start of one row to that of the next."""
    return max(FIELDS * counters, LEAST_ROW_WORDS)


class KnownCost(NamedTuple):
    """That of one execution."""

    used: int = 0
    ideal: int = 0
    addresses: int = 0
    """The distinct ones, in global memory."""


class Tag(NamedTuple):
    """Where one site's counts are."""

    site: int
    counter: int
    known_word: int
    """The word of the row that counts its executions at the known cost."""
    width: int
    """It is 0 in shared memory, whose bytes are not counted."""
    known: KnownCost


class CounterLayout(NamedTuple):
    """What the host needs to read a module's rows."""

    counters: int = 0
    """The length of a row, without the room after it."""
    tags: bytes = b""

    @classmethod
    def of(cls, words: int, tags: Sequence[Tag]) -> "CounterLayout":
        return cls(-(-words // FIELDS), b"".join(_TAG.pack(*tag[:-1], *tag.known) for tag in tags))

    @property
    def words(self) -> int:
        return row_words(self.counters)

    @property
    def sites(self) -> tuple[int, ...]:
        return tuple(site for site, *_ in _TAG.iter_unpack(self.tags))

    def decode(self, sums: Sequence[int]) -> dict[int, Counts]:
        """The counts of each site that ran, from the sum of the rows."""
        counts = {}
        for site, counter, known_word, width, *known in _TAG.iter_unpack(self.tags):
            executions, more, excess, sharing = sums[FIELDS * counter : FIELDS * (counter + 1)]
            times = sums[known_word] if known[0] else 0
            measured = executions + more, executions + more - excess, executions + more + sharing
            used, ideal, addresses = (own + times * each for own, each in zip(measured, known, strict=True))
            if executions + times:
                counts[site] = Counts(executions + times, used, ideal, addresses * width, 0)
        return counts


def packed_fields(code: Code, cost: PtxCost) -> str:
    """A register with a byte for each field."""
    differences = [(cost.used, cost.ran), (cost.used, cost.ideal)]
    differences += [(cost.addresses, cost.used)] if cost.addresses else []
    packed = cost.ran
    for field, (value, less) in enumerate(differences, 1):
        packed = code.word("mad.lo.u32", code.word("sub.u32", value, less), 1 << 8 * field, packed)
    return packed
