"""--sample-blocks, which emulates a part of each launch."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PYTHON, complaints, laneprobe, measure, total, write_program

from laneprobe import load
from laneprobe.engines.emulator.sampling import draw

PROGRAM = """
    import sys

    @triton.jit
    def fill(out_ptr):
        block = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
        tl.store(out_ptr + block * 256 + tl.arange(0, 256), 1.0)

    for grid in ((20, 10, 5), (5, 5, 2), (20, 10, 5)):
        out = torch.zeros(*grid[::-1], 256)
        fill[grid](out)
        ran = out[..., 0].nonzero()
        print(len(ran), int(ran[:, 2].min()), int(ran[:, 2].max()), file=sys.stderr)
"""
LINES_PER_BLOCK = 256 * 4 // 128


def sampled(tmp_path, analyzers, *options):
    program = write_program(tmp_path, PROGRAM)
    done = measure(tmp_path, analyzers, "--sample-blocks", 50, "-t", "json", *options, "--", PYTHON, program)
    done.notes = [dispatch.note for dispatch in load(done.profile).dispatches()]
    done.ran = [tuple(map(int, line.split())) for line in complaints(done) if line[0].isdigit()]
    return done


@given(st.tuples(*[st.integers(1, 12)] * 3), st.integers(1, 200), st.integers(0, 11), st.integers(1, 20))
def test_a_sample_is_distinct_blocks_within_the_filters(grid, most, start, length):
    start %= grid[1]
    spans = (None, (start, start + length), None)
    every = itertools.product(*map(range, grid[::-1]))
    inside = {number for number, (_, y, _) in enumerate(every) if start <= y < start + length}
    sample = draw(grid, most, spans)
    if np.prod(grid) <= most:
        assert sample is None
        return
    numbers = sample.numbers.tolist()
    assert numbers == sorted(set(numbers)) == draw(grid, most, spans).numbers.tolist()
    assert set(numbers) <= inside and (sample.size, sample.population) == (min(most, len(inside)), len(inside))


@pytest.mark.parametrize("blocks", [6000, 8000, 4096 * 4000])
@pytest.mark.parametrize("period", [2, 3, 4, 8])
def test_no_period_fools_the_sample(blocks, period):
    shares = np.bincount(draw((blocks, 1, 1), 4000).numbers % period) / 4000
    np.testing.assert_allclose(shares, 1 / period, atol=0.03)


def test_the_sample_covers_all_three_axes():
    numbers = draw((64, 64, 64), 256).numbers
    for ids in (numbers % 64, numbers // 64 % 64, numbers // 4096):
        assert np.bincount(ids // 16).min() >= 48


@pytest.mark.triton
def test_sums_are_scaled_and_the_rest_is_said_not_to_be(tmp_path):
    done = sampled(tmp_path, ["MemoryAnalysis", "Heatmap", "BasicBlockAnalysis", "AddressLogger"])
    assert [count for count, _, _ in done.ran] == [50, 50, 50] and done.ran[0] == done.ran[2]
    used = [total([record], "cache_lines_used") for record in done.records["MemoryAnalysis"]]
    assert used == [blocks * LINES_PER_BLOCK for blocks in (1000, 50, 1000)]
    assert len(done.records["AddressLogger"]) == 3 * 50 * 4
    profile = load(done.profile)
    first, small, _ = profile.dispatches()
    assert max(one.visits for one in profile.blocks(first)) == 1000 * 4
    assert [one.bytes_written for one in profile.tensors(first)] == [50 * 1024]
    for words in (
        "50 of 1,000 blocks",
        "counts are estimates",
        "outputs are incomplete",
        "not scaled",
        "heatmap",
        "trace",
    ):
        assert words in first.note
    assert small.note is None
    warning, *rest = complaints(done)
    assert "counts are estimates and outputs are incomplete" in warning
    assert not any("--sample-blocks" in line for line in rest)


@pytest.mark.triton
def test_the_sample_stays_within_a_filter(tmp_path):
    done = sampled(tmp_path, ["MemoryAnalysis"], "--filter-x", "3:7")
    assert done.ran[0] == (50, 3, 6) and done.ran[1] == (50, 0, 4)
    assert total(done.records["MemoryAnalysis"][:1], "cache_lines_used") == 200 * LINES_PER_BLOCK
    assert "50 of 200 blocks that pass the filters" in done.notes[0]


@pytest.mark.triton
def test_launches_that_are_only_timed_or_left_out_are_sampled_too(tmp_path):
    saved, program = tmp_path / "run.laneprobe", write_program(tmp_path, PROGRAM)
    done = laneprobe("--sample-blocks", 50, "--dispatches", 1, "-o", saved, "--", PYTHON, program)
    assert [line.split()[0] for line in complaints(done) if line[0].isdigit()] == ["50"] * 3
    timed, small, skipped = load(saved).dispatches()
    assert timed.end_ns > timed.start_ns and "the time is that of the sample" in timed.note
    assert "sampled" not in small.note
    assert "--dispatches 1" in skipped.note and "50 of 1,000 blocks: outputs are incomplete" in skipped.note
