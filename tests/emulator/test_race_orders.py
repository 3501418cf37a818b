"""The race detector against a comparison of all pairs, on random accesses and barriers in random orders."""

import itertools
import random
from typing import NamedTuple

import numpy as np
import pytest
from detected import CACHE

from laneprobe.engines.detectors.base import WatchedLaunch
from laneprobe.engines.detectors.races import RaceDetector
from laneprobe.engines.events import C, EventReader, EventStream, ListedInstruction, model_event
from laneprobe.measurements.sites import Location
from laneprobe.targets.names import find_target

BLOCKS, WAVES, PHASES, LANES = 3, 3, 2, 64


class Access(NamedTuple):
    block: int
    wave: int
    phase: int
    space: int
    direction: int
    width: int
    addresses: tuple

    @property
    def bytes(self):
        return {address + at for address in self.addresses for at in range(self.width)}


def random_access(draw):
    """Its lanes lie in a row or apart, around the end of a page of the shadow."""
    width, lanes = draw.choice([1, 2, 4, 8, 16]), draw.choice([1, 2, 8])
    start, stride = 512 + width * draw.randrange(-96 // width, 64 // width), width * draw.choice([1, 1, -1, 3])
    who = map(draw.randrange, (BLOCKS, WAVES, PHASES))
    direction = draw.choice([C.READS] * 5 + [C.WRITES, C.READS_AND_WRITES])
    addresses = tuple(start + lane * stride for lane in range(lanes))
    return Access(*who, draw.choice([C.GLOBAL_SPACE, C.SHARED_SPACE]), direction, width, addresses)


def race(a, b):
    is_apart = (a.wave != b.wave and a.phase == b.phase) if a.block == b.block else a.space == C.GLOBAL_SPACE
    commute = a.direction == b.direction != C.WRITES
    return is_apart and a.space == b.space and not commute and bool(a.bytes & b.bytes)


def detect(accesses, draw):
    """Every store has a value of its own."""
    listed = [ListedInstruction("", Location())] * len(accesses)
    shape = (BLOCKS, 1, 1), WAVES * LANES, (1, 1, 1), range(4096)
    detector = RaceDetector(WatchedLaunch(find_target("gfx942"), listed, *shape, (), CACHE))
    events, scripts = (
        EventStream(LANES, [EventReader(detector.read, detector.kinds, True)]),
        [[] for _ in range(BLOCKS)],
    )
    for block, phase in itertools.product(range(BLOCKS), range(PHASES)):
        for index, own in draw.sample(list(enumerate(accesses)), len(accesses)):
            if (own.block, own.phase) == (block, phase):
                model = model_event(C.ACCESS_EVENT, index, space=own.space, direction=own.direction, width=own.width)
                if own.direction == C.READS_AND_WRITES:
                    model.kind, model.scope, model.is_discarded = C.ATOMIC_EVENT, C.DEVICE_SCOPE, True
                scripts[block].append((model, own.wave, own.addresses))
        barrier = model_event(C.BARRIER_EVENT, scope=C.BLOCK_SCOPE, waits=True)
        scripts[block] += [(barrier, wave, (0,) * LANES) for wave in range(WAVES)]
    turns = [block for block, script in enumerate(scripts) for _ in script]
    for block in draw.sample(turns, len(turns)):
        model, wave, addresses = scripts[block].pop(0)
        active, values = np.arange(LANES)[None] < len(addresses), np.full((4, 1, LANES), 0x01010101 * model.instruction)
        events.add(model, np.array([[block], [0], [0], [wave]]), active, -1, np.resize(addresses, LANES), values)
    events.deliver()
    return detector.finish()


@pytest.mark.parametrize("seed", range(3))
def test_a_race_is_found_in_any_order_and_only_if_there_is_one(seed):
    """Each program has all the accesses that raced with none before, and then one that does."""
    draw = random.Random(seed)
    for _ in range(20):
        clean, racy = [], []
        for access in (random_access(draw) for _ in range(60)):
            (racy if any(race(access, other) for other in clean) else clean).append(access)
        assert detect(clean, draw) == []
        assert all(detect([*clean, access], draw) for access in racy[:3])
