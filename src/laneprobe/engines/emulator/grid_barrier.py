"""`grid.sync()` as a barrier among the events.

Both vendors' libraries make it from a counter in the runtime's own memory: one thread of each block adds to that, and
reads it until all have. Taken as atomics, a slow block's read would also follow the others' next arrivals, and hide
their races. AMD's library also acquires before it waits, and not after.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from laneprobe.engines.events import C, EventBatch, EventStream
from laneprobe.engines.host_launch import Region


def as_grid_barrier(counter: Region, events: EventStream | None) -> Region:
    """The counter's region. Its accesses are emitted as arrivals and waits if those are wanted, and else not at all."""
    if not (events and {C.BARRIER_EVENT, C.WAIT_EVENT} <= events.kinds):
        return replace(counter, counted=False)
    events.edit = partial(_rewrite, counter)
    return counter


def _rewrite(counter: Region, batch: EventBatch) -> None:
    """The last block to come may reset the counter in the place of a read, with an atomic that returns nothing."""
    rows = batch.rows
    strong = np.flatnonzero((rows["space"] == C.GLOBAL_SPACE) & (rows["order"] != C.WEAK_ORDER))
    firsts = batch.addresses[strong, batch.active(strong).argmax(axis=1)] - counter.device_address
    chosen = strong[(firsts >= 0) & (firsts < len(counter.data))]
    arrives = (rows["kind"][chosen] == C.ATOMIC_EVENT) & (rows["is_discarded"][chosen] == 0)
    rows["kind"][chosen] = np.where(arrives, C.BARRIER_EVENT, C.WAIT_EVENT)
    rows["scope"][chosen], rows["space"][chosen] = C.DEVICE_SCOPE, C.NO_SPACE
