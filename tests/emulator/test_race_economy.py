"""What the race detector spares a large launch changes no verdict: it gives the same races, or admits a wrong guess."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from detected import CACHE

from laneprobe.engines.detectors.base import WatchedLaunch
from laneprobe.engines.detectors.races import RaceDetector
from laneprobe.engines.events import C, DataFlow, EventReader, EventStream, ListedInstruction, model_event
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.sites import Frame, Location
from laneprobe.targets.names import find_target

WAVES, WARM, BLOCKS, SLICE, STORAGE = 3, 90, 96, 2048, 1 << 28
"""Each wave has a slice of each storage. Only the blocks after the first `WARM` differ from each other."""
LISTED = [
    ListedInstruction("", Location((Frame("k.cu", line, 1),)), lambda: DataFlow("sum", [0], [0])) for line in range(99)
]
ARGUMENTS = [Argument("", "", (), 1, at * STORAGE, at * STORAGE, (at + 1) * STORAGE) for at in (1, 2, 3)]
BARRIER = {"kind": C.BARRIER_EVENT, "scope": C.BLOCK_SCOPE, "waits": True}


class Step(NamedTuple):
    wave: int
    fields: dict
    addresses: np.ndarray = np.zeros(64, np.int64)
    stride: int = 0
    """From one block's addresses to the next one's."""
    lanes: int = 64
    has_equal_values: bool = False


def access(draw, wave, space, direction, start, stride=0):
    width = draw.choice([1, 2, 4, 16])
    places = draw.choice([range(64), range(0, 128, 2), draw.sample(range(128), 64)])
    fields = {"kind": C.ACCESS_EVENT, "space": space, "direction": direction, "width": width}
    if direction == C.READS_AND_WRITES:
        fields |= {"kind": C.ATOMIC_EVENT, "scope": C.DEVICE_SCOPE, "order": C.RELAXED_ORDER, "is_discarded": True}
    return Step(wave, fields, start + width * np.array(places), stride, draw.choice([64, 64, 20]))


def clean_block(draw, updates):
    """It reads one storage, changes another in place and updates the third. Waves pass their slices on at barriers."""
    steps = []
    for phase in range(3):
        work = []
        for wave in range(WAVES):
            own = (wave + phase) % WAVES * SLICE
            work += [access(draw, wave, C.SHARED_SPACE, C.READS if phase == 1 else C.WRITES, own) for _ in range(2)]
            work += [access(draw, wave, C.GLOBAL_SPACE, C.WRITES - phase % 2, 2 * STORAGE + own, WAVES * SLICE)]
        work += [access(draw, 0, C.GLOBAL_SPACE, C.READS, STORAGE)]
        work += [access(draw, 1, C.GLOBAL_SPACE, C.READS_AND_WRITES, 3 * STORAGE)] * (updates * (phase == 2))
        steps += draw.sample(work, len(work)) + [Step(wave, BARRIER) for wave in range(WAVES)]
    return [step._replace(fields=step.fields | {"instruction": at}) for at, step in enumerate(steps)]


def mutated(draw, steps):
    at = draw.choice([at for at, step in enumerate(steps) if "space" in step.fields])
    step, barrier = steps[at], draw.choice([at for at, step in enumerate(steps) if "space" not in step.fields][::WAVES])
    moved = step.addresses.copy()
    moved[draw.randrange(step.lanes)] = draw.choice([moved[0], moved[1] + SLICE, moved[2] - step.stride * 2 + 1])
    flag = {"kind": C.ATOMIC_EVENT, "space": C.SHARED_SPACE, "direction": C.READS_AND_WRITES, "width": 4}
    flag |= {"scope": C.BLOCK_SCOPE, "order": C.ACQUIRE_RELEASE_ORDER, "instruction": 98}
    other = step._replace(wave=(step.wave + 1) % WAVES, has_equal_values=draw.random() < 0.5)
    reader = other._replace(fields=step.fields | {"kind": C.ACCESS_EVENT, "direction": C.READS, "instruction": 97})
    handover = [Step(own.wave, flag, np.full(64, 8000), lanes=1) for own in (step, other)]
    if draw.random() < 0.5:
        word = np.full(64, 3 * STORAGE + 8000)
        giving, taking = (flag | {"space": C.GLOBAL_SPACE, "is_discarded": is_first} for is_first in (True, False))
        handover = [Step(step.wave, giving, word, lanes=1), Step(other.wave, taking, word, lanes=1)]
    named = [Step(own.wave, BARRIER | {"id": 1, "count": 2 * 64}) for own in (step, other)]
    replacements = [
        *([step, reader], [reader, step], [step, *handover, reader], [*handover, step, reader], [step, *named, reader]),
        [step._replace(addresses=moved, has_equal_values=draw.random() < 0.5)],
        [step, other],
        [step, *handover, other],
        [Step(step.wave, BARRIER | {"scope": C.WAVE_SCOPE}), step, step],
        [step._replace(fields=step.fields | {"direction": C.WRITES, "kind": C.ACCESS_EVENT, "order": C.WEAK_ORDER})],
        [step._replace(lanes=7)],
    ]
    if draw.random() < 0.2:
        return steps[:barrier] + steps[barrier + WAVES :]
    return steps[:at] + draw.choice(replacements) + steps[at + 1 :]


def emit(events, step, blocks):
    blocks, lanes = np.array(blocks), int(events._struct.lanes)
    origins = np.stack([blocks, 0 * blocks, 0 * blocks, 0 * blocks + step.wave])
    values = np.arange(lanes) + (64 * step.wave + 200 * blocks[:, None]) * (not step.has_equal_values)
    values = np.broadcast_to(0 * values if step.has_equal_values else values, (4, *values.shape))
    active = np.broadcast_to(np.arange(lanes) < step.lanes, (len(blocks), lanes))
    addresses = step.addresses[:lanes] + step.stride * blocks[:, None]
    events.add(model_event(**step.fields), origins, active, -1, addresses, values)


def detect(script, target, is_triton, blocks=BLOCKS, detectors=(RaceDetector, RaceDetector)):
    """The races with no guess, the detector that guesses, and its races."""
    target = find_target(target)
    shape = (blocks, 1, 1), WAVES * target.wave_size, (1, 1, 1), range(8192)
    uses = (lambda load, place: True) if is_triton else None
    exact, quick = (
        kind(WatchedLaunch(target, LISTED, *shape, ARGUMENTS, CACHE, uses=uses, may_guess=may_guess))
        for kind, may_guess in zip(detectors, (False, True), strict=True)
    )
    events = EventStream(target.wave_size, [EventReader(own.read, own.kinds, True) for own in (exact, quick)])
    for step, chosen in script:
        emit(events, step, chosen)
    events.deliver()
    return exact.finish(), quick, quick.finish()


def whole(steps, blocks):
    return [(step, blocks) for step in (*steps, Step(0, {"kind": C.BLOCK_END_EVENT}))]


def random_launch(draw):
    """Its last two blocks run side by side, and one of them is changed."""
    steps = clean_block(draw, updates=draw.choice([0, 3]))
    script = whole(steps, range(WARM)) + whole(steps, range(WARM, BLOCKS - 2))
    last = [whole(steps, [BLOCKS - 2]), whole(mutated(draw, steps), [BLOCKS - 1])]
    turns = [at for at, own in enumerate(last) for _ in own]
    return script + [last[at].pop(0) for at in draw.sample(turns, len(turns))]


@pytest.mark.parametrize(("target", "is_triton"), [("gfx942", True), ("h100", False)])
def test_random_launches(target, is_triton):
    outcomes = Counter()
    for seed in range(24):
        expected, detector, found = detect(random_launch(random.Random(seed)), target, is_triton)
        assert detector.known_accesses and (detector.has_guessed_wrong or found == expected), seed
        outcomes["again" if detector.has_guessed_wrong else "racy" if found else "clean"] += 1
    assert outcomes.keys() == {"again", "racy", "clean"}


@pytest.mark.parametrize("distance", [0, 1, 16382, 2 * 16382, 2 * 16382 + 1])
def test_a_wave_that_has_an_earlier_ones_tag_does_not_own_its_bytes(distance):
    """Bytes that are written one by one have a shadow of twice their size."""
    blocks, fields = 34_000, {"kind": C.ACCESS_EVENT, "space": C.GLOBAL_SPACE, "direction": C.WRITES, "width": 1}
    store = Step(0, fields, STORAGE + np.arange(64)[::-1], 64)
    script = [pair for first in range(0, blocks, 500) for pair in whole([store], range(first, first + 500))]
    late = store._replace(addresses=store.addresses - 64 * distance)
    _, detector, found = detect([*script, *whole([late], [blocks])], "gfx942", False, blocks + 1)
    assert (detector.has_guessed_wrong, found) == (distance > 0, [])
    assert detector.shadow_bytes < 4 * 64 * blocks
