"""Keeps what a run overwrites, so that the launch can be run again from the same memory."""

import numpy as np

from laneprobe.arrays import Array

_CHUNK = 1 << 14


class Backup:
    """Of one region. Each chunk is copied before its first write, and the others take no memory."""

    def __init__(self, data: Array) -> None:
        self._data, self.kept = data, np.empty_like(data)
        self.saved = np.zeros(-(-len(data) // _CHUNK), bool)

    def save(self, start: int, end: int) -> None:
        first, last = start // _CHUNK, (end - 1) // _CHUNK
        for at in ((first + np.flatnonzero(~self.saved[first : last + 1])) * _CHUNK).tolist():
            self.kept[at : at + _CHUNK] = self._data[at : at + _CHUNK]
        self.saved[first : last + 1] = True

    def restore(self, exchanges: bool) -> None:
        for at in (np.flatnonzero(self.saved) * _CHUNK).tolist():
            chunk = slice(at, at + _CHUNK)
            if exchanges:
                self._data[chunk], self.kept[chunk] = self.kept[chunk], self._data[chunk].copy()
            else:
                self._data[chunk] = self.kept[chunk]


class Journal:
    def __init__(self) -> None:
        self._backups: dict[tuple[int, int], Backup] = {}

    def backup(self, start: int, data: Array) -> Backup:
        key = start, len(data)
        if key not in self._backups:
            self._backups[key] = Backup(data)
        return self._backups[key]

    def undo(self, for_now: bool = False) -> None:
        """Latest first, since a region that has grown got a new backup of bytes that may have been written."""
        for backup in reversed(self._backups.values()):
            backup.restore(exchanges=for_now)

    def redo(self) -> None:
        """After `undo(for_now=True)`."""
        for backup in self._backups.values():
            backup.restore(exchanges=False)
