"""Races in HIP kernels whose machine code does not show what is atomic."""

import functools

import numpy as np
import pytest
from both_paths import library
from detected import CACHE
from hip_modules import KERNELS, Loaded, device_code
from support import line_of

from laneprobe.engines.emulator.amdgcn.sanitize.checker import Checker, Request
from laneprobe.engines.emulator.checked_kernel import Outcome
from laneprobe.measurements.selection import Selection

WITH_LINES, WITHOUT_LINES = "gfx90a -O2", "gfx942 -O2 -g0"


@functools.cache
def module(build):
    return Loaded(device_code("ordering.hip", build), build.split()[0])


def races(build, name, blocks=1):
    card, outcome = module(build), Outcome()
    launch, memory = card.prepare(blocks, 128, [data := np.zeros(256, np.int32)])
    checker = Checker(card.module.program(name), card.target, {}, library())
    checker.run(Request(launch, {}, 100_000, cache=CACHE), memory, outcome)
    assert data.any() or "flag" in name
    return outcome.detected(Selection())


@pytest.mark.parametrize("build", [WITH_LINES, WITHOUT_LINES])
def test_atomic_loads_and_stores_are_told_from_plain_ones(build):
    for name in "flag", "lock", "maximum", "repeated_update", "block_scope":
        assert races(build, name) == [], name
    needs = {"early_flag": "barrier", "early_count": "barrier", "lost_update": "atomic", "lost_count": "atomic"}
    for name, need in needs.items():
        (race,) = races(build, name)
        assert race.need == need
        if build == WITH_LINES:
            assert race.own.site.location.stack[0].line == line_of(KERNELS / "ordering.hip", f"// race: {name}")


def test_the_source_gives_an_atomic_its_scope():
    assert [race.need for race in races(WITH_LINES, "block_scope", blocks=2)] == ["wider scope"]
    assert races(WITH_LINES, "device_scope", blocks=2) == []
