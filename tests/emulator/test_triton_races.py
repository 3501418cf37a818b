"""Races in Triton kernels, on both vendors. A line that ends in `# race: NEED` must be reported, and no other."""

import inspect
import re

import pytest
import torch
import triton
import triton.language as tl

from laneprobe.analyzers.sanitize import findings
from laneprobe.engines.detectors.races import RaceDetector
from laneprobe.profiles.fault_messages import message

pytestmark = pytest.mark.parametrize("card", ["gfx942", "h100"], indirect=True)


def check(card, kernel, grid, *arguments):
    lines, first = inspect.getsourcelines(kernel.fn)
    marked = {(at, need) for at, line in enumerate(lines, first) for need in re.findall("# race: (.*)", line)}
    faults = card.sanitize(kernel, grid, *arguments)
    assert {(race.own.site.location.stack[0].line, race.need) for race in faults} == marked
    return [message(facts, faults[0].wave_size) for facts in findings(faults)]


def zeros(*sizes):
    return [torch.zeros(size, dtype=torch.int32) for size in sizes]


@triton.jit
def within_a_program(step_ptr, seed_ptr, small_ptr, x_ptr, out_ptr):
    few, many = tl.arange(0, 32), tl.arange(0, 1024)
    # Every wave loads these, but only the one that stores them uses them.
    tl.store(step_ptr, tl.load(step_ptr) + 1)
    for _ in range(3):
        tl.store(small_ptr + few, tl.load(small_ptr + few) + 1)
    seed = tl.load(seed_ptr)
    tl.store(seed_ptr, seed + 1)  # race: barrier
    tl.store(x_ptr + many, many + seed)
    backwards = tl.load(x_ptr + 1023 - many)  # race: barrier
    tl.store(out_ptr + many // 2, backwards)  # race: distinct addresses
    tl.debug_barrier()
    tl.store(out_ptr + many, tl.load(x_ptr + 1023 - many))


def test_a_load_races_only_in_the_waves_that_use_it(card):
    seed, reload, scatter = check(card, within_a_program, (1,), *zeros(1, 1, 32, 1024, 1024))
    assert re.match(r"race between a write to seed_ptr \(int32, shape \[1\]\) at element 0 by wave 0 and a read", seed)
    assert "so put tl.debug_barrier() there" in reload
    assert "race between lanes 0 and 1, which write different values to out_ptr" in scatter


@triton.jit
def between_programs(count_ptr, lock_ptr, locked_ptr, sum_ptr, same_ptr):
    at = tl.arange(0, 512)
    count = tl.load(count_ptr + 2)
    tl.store(same_ptr + at, at)
    if tl.program_id(0) == 5:
        tl.store(count_ptr + 2, 0)  # race: block order
    tl.atomic_add(sum_ptr + at, count)
    while tl.atomic_cas(lock_ptr, 0, 1) == 1:
        pass
    total = at
    if tl.load(lock_ptr + 1) == 0:
        tl.atomic_xchg(lock_ptr + 1, 1)
    else:
        total += tl.load(locked_ptr + at)
    tl.store(locked_ptr + at, total)
    tl.debug_barrier()
    tl.atomic_xchg(lock_ptr, 0)


def test_a_counter_races_where_a_lock_a_sum_and_equal_stores_do_not(card):
    (text,) = check(card, between_programs, (8,), *zeros(4, 2, 512, 512, 512))
    assert "a write to count_ptr (int32, shape [4]) at element 2 by block (5, 0, 0), wave 0 and a read at line" in text
    assert "nothing orders the two blocks" in text


@triton.jit
def counting(index_ptr, lost_ptr, seen_ptr, own_ptr, all_ptr):
    at = tl.program_id(0) * 32 + tl.load(index_ptr + tl.arange(0, 32))
    tl.store(lost_ptr + at, tl.load(lost_ptr + at) + 1)  # race: atomic
    tl.store(seen_ptr + at, tl.load(seen_ptr + at) | 1)
    tl.atomic_add(own_ptr + at, 1, sem="relaxed", scope="cta")
    tl.atomic_add(all_ptr + at % 32, 1, sem="relaxed", scope="cta")  # race: wider scope


def test_lost_updates(card):
    index, *others = zeros(32, 64, 64, 64, 32)
    lost, _ = sorted(check(card, counting, (2,), index, *others), key=lambda text: "lanes" not in text)
    assert lost.startswith("race between lanes 0 and 1, which both read and then write lost_ptr")
    assert lost.endswith("all updates but one are lost; use tl.atomic_add")


@triton.jit
def lean_left(a, b):
    return a + b / 2


@triton.jit
def uneven_sum(x_ptr, out_ptr):
    rows, columns = tl.arange(0, 2), tl.arange(0, 256)
    tl.store(out_ptr + rows, tl.reduce(tl.load(x_ptr + rows[:, None] * 256 + columns), 1, lean_left))


def test_the_copies_in_a_reduction_may_differ(card):
    assert card.sanitize(uneven_sum, (1,), torch.rand(512), torch.zeros(2)) == []


@triton.jit
def at_the_end(x_ptr, out_ptr, clears, repeats):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + at, tl.load(x_ptr + at))
    if tl.program_id(0) == tl.num_programs(0) - 1:
        tl.store(x_ptr + at % 1024 + 1024 * 200, 0, mask=clears > 0)  # race: block order
        tl.store(out_ptr + at % 1024 + 1024 * 200, 7, mask=repeats > 0)


def test_a_launch_runs_again_if_its_last_blocks_are_unlike_its_first(card, monkeypatch):
    runs, finish = [], RaceDetector.finish
    monkeypatch.setattr(RaceDetector, "finish", lambda self: runs.append(self) or finish(self))
    x, out = torch.full((2, 300 * 1024), 7, dtype=torch.int32)
    x, out = x.clone(), out.clone()
    assert card.sanitize(at_the_end, (300,), x, out, 0, 0) == []
    assert card.sanitize(at_the_end, (300,), x, out, 0, 2) == []
    assert len(check(card, at_the_end, (300,), x, out, 2, 0)) == 1 and out.eq(7).all()
    assert [run.has_guessed_wrong for run in runs] == [False, True, False, True, False]
    assert runs[0].touched_bytes < runs[2].touched_bytes
