"""The order in which a graph's nodes run, when they run one at a time."""

import heapq
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter


def serial_order(dependencies: Sequence[Iterable[int]]) -> list[int]:
    """The nodes' positions, given those that each depends on. The earliest that is ready goes first.

    Raises `graphlib.CycleError`.
    """
    sorter, ready, order = TopologicalSorter(dict(enumerate(dependencies))), list[int](), []
    sorter.prepare()
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
