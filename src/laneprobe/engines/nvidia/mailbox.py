"""A ring of launch results that the GPU writes and the host reads, with no synchronisation between them.

It is a file in shared memory, so the parent can still read the results that a crashed program had not collected.
After the two positions come entries of 64-bit words: the dispatch, its number of sites, the sector size, a tag for each
site, and then the sums. The GPU adds 1 to each sum, so that 0 means "not yet".
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from laneprobe.arrays import Array
from laneprobe.engines.nvidia.counters import FIELDS, decode
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.mapped import mapped_words

_WORDS = 1 << 20
_OLDEST, _NEXT, _RING = 0, 1, 2
_HEADER = 3
_SKIP = 0
"""In place of a dispatch: the entry did not fit before the end of the ring, and follows at its start."""
_CANCELLED = (1 << 64) - 1


class Mailbox:
    def __init__(self, path: Path | None, words: int = _WORDS) -> None:
        """Opens the file, or makes it. With no path, the mailbox is private to this process."""
        self.words = mapped_words(path, words)
        self._ring = self.words[_RING:]

    def reserve(self, dispatch: int, tags: Sequence[int], sector_size: int) -> int | None:
        """The byte offset at which the GPU is to write the sums, or None while the ring is too full."""
        sites, capacity = len(tags), len(self._ring)
        size, position = _entry_size(sites), int(self.words[_NEXT])
        left = capacity - position % capacity
        skipped = left if left < size else 0
        if position + skipped + size - int(self.words[_OLDEST]) > capacity:
            return None
        self._ring[position % capacity] = _SKIP
        start = (position + skipped) % capacity
        sums = start + _HEADER + sites
        self._ring[start:sums] = dispatch, sites, sector_size, *tags
        self._ring[sums : start + size] = 0
        self.words[_NEXT] = position + skipped + size
        return 8 * (_RING + sums)

    def cancel(self, offset: int, sites: int) -> None:
        """Give up a reserved entry that no launch will fill."""
        self.words[offset // 8 - sites - _HEADER] = _CANCELLED

    def arrived(self, past_missing: bool = False) -> Iterator[tuple[int, dict[int, Counts]]]:
        """The results that have arrived, oldest first. It stops at one that has not, unless asked to go past it."""
        position, end = int(self.words[_OLDEST]), int(self.words[_NEXT])
        while position < end:
            start = position % len(self._ring)
            if self._ring[start] == _SKIP:
                position += len(self._ring) - start
                continue
            dispatch, sites, sector_size = self._ring[start : start + _HEADER].tolist()
            body: Array = self._ring[start + _HEADER : start + _entry_size(sites)]
            if dispatch != _CANCELLED:
                if body[-1] and body[sites:].all():
                    yield dispatch, decode((body[sites:] - 1).tolist(), body[:sites].tolist(), sector_size)
                elif not past_missing:
                    return
            # Only now, so that a crash while a result is being recorded repeats it and does not lose it.
            position += _entry_size(sites)
            self.words[_OLDEST] = position


def _entry_size(sites: int) -> int:
    return _HEADER + sites * (1 + FIELDS)
