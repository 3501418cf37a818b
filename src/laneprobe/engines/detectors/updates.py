"""Tells a lost update from a store that lanes may repeat.

Lanes of a wave that load one element and store the same value to it lose nothing in `seen[i] |= 1` or a maximum, nor
if they have agreed on what to add, as after a reduction. They do in `counts[i] += 1`. The code shows which it is.
"""

from collections.abc import Hashable, Sequence

from laneprobe.engines.events import ListedInstruction

_LOOK_BACK = 256
"""So many instructions before the load are searched for the source of an addend."""


def adds_to_loaded(instructions: Sequence[ListedInstruction], load: int, store: int) -> bool:
    """Whether the store's value is the load's plus something of each lane's own. Branches are taken as not taken."""
    loaded, summed, agreed = set[Hashable](), set[Hashable](), set[Hashable]()
    for index in range(max(load - _LOOK_BACK, 0), store + 1):
        if not (describe := instructions[index].flow):
            return False
        role, reads, writes = describe()
        if index == store:
            return not summed.isdisjoint(reads) and agreed.isdisjoint(reads)
        takes_loaded = not loaded.isdisjoint(reads)
        for registers, holds in (
            (loaded, index == load or (role == "copy" and takes_loaded)),
            (summed, (role == "sum" and takes_loaded) or not summed.isdisjoint(reads)),
            (agreed, (role == "exchange" and index != load) or not agreed.isdisjoint(reads)),
        ):
            (registers.update if holds else registers.difference_update)(writes)
    return False
