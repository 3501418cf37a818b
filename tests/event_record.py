"""Keeps all the events of an emulated launch."""

import numpy as np

from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.events import ALL_KINDS, EVENT, MEMORY_KINDS, EventReader, EventStream

_ADDRESSED = [*MEMORY_KINDS, C.CROSS_LANE_EVENT]


class EventRecord:
    """What is meaningless in an event is -1 in `addresses`, and 0 in `values`."""

    def __init__(self, lanes, kinds=ALL_KINDS):
        self.stream = EventStream(lanes, [EventReader(self._read, kinds, wants_values=True)])
        self._parts = [(np.zeros(0, EVENT), np.zeros((0, lanes), np.int64), np.zeros((0, 4, lanes), np.uint32))]

    def _read(self, batch):
        rows, active = batch.rows.copy(), batch.active()
        has_addresses = np.isin(rows["kind"], _ADDRESSED) | (rows["space"] != C.NO_SPACE)
        has_word = 4 * np.arange(4) < (rows["width"] * rows["has_values"])[:, None]
        values = batch.values * (has_word[..., None] & active[:, None])
        self._parts.append((rows, np.where(active & has_addresses[:, None], batch.addresses, -1), values))

    def arrays(self):
        """The rows, the addresses and the values."""
        self.stream.deliver()
        return [np.concatenate(parts) for parts in zip(*self._parts, strict=True)]

    def as_bytes(self):
        return np.frombuffer(b"".join(array.tobytes() for array in self.arrays()), np.uint8)
