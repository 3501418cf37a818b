"""On AMD, tracing only the blocks that stored a NaN or an infinity finds what tracing the whole launch does."""

import re
from math import inf, nan

import torch
import triton
import triton.language as tl

from laneprobe.engines.emulator.amdgcn.sanitize import checker, suspects
from laneprobe.engines.emulator.threads import policy
from laneprobe.measurements.faults import BadValue
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings

BLOCKS, WIDTH, ODD_ONE = 40, 128, 29
ALL, ONE = slice(None), slice(ODD_ONE, ODD_ONE + 1)


@triton.jit
def mixes(x_ptr, y_ptr, picks_ptr, out_ptr, shift, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + at)
    y = tl.load(y_ptr + at)
    quotient = (y - 1) / (y - 1)
    square = y * y
    picks = tl.load(picks_ptr + at)
    picked = tl.where(picks == 0, x, tl.where(picks == 1, quotient, square))
    earlier = tl.load(out_ptr + at - shift, mask=at >= shift, other=0)
    tl.store(out_ptr + at, picked + earlier)


# What is put where in the arguments, the shift, and the most blocks that may be traced.
CASES = {
    "one NaN": ([("x", (ODD_ONE, 5), nan)], 0, 1),
    "one NaN, in place": ([("out", (ODD_ONE, 5), nan)], 0, 1),
    "NaNs everywhere": ([("x", ALL, nan)], 0, 13),
    "a column, and one block with more": ([("x", (ALL, 3), nan), ("x", (ODD_ONE, 70), nan)], 0, 14),
    "one block picks a NaN that it made": ([("x", ALL, nan), ("y", ALL, 1), ("picks", ONE, 1)], 0, 14),
    "one block's come from another argument": ([("x", ALL, nan), ("x", ONE, 0), ("out", ONE, nan)], 0, 14),
    "every block makes its own": ([("y", (ALL, 9), 1), ("picks", ALL, 1)], 0, BLOCKS),
    "infinities, of which one is an overflow": ([("x", ALL, inf), ("y", ALL, 1e30), ("picks", ONE, 2)], 0, BLOCKS),
    "blocks pass a NaN on in a race": ([("x", (2, 5), nan)], 8 * WIDTH, 0),
}


def test_the_faults_and_the_outputs_are_those_of_the_whole_launch(card_of, monkeypatch, tmp_path):
    session, faults, traced = Session(Settings("emulator", "gfx942", str(tmp_path), ("Sanitize",))), [], []
    session.stop_if_faulty = lambda results: faults.extend(results.faults)
    given = {name: torch.zeros(BLOCKS, WIDTH) for name in ("x", "y", "picks", "out")}
    launch, _ = card_of("gfx942").launcher(session, mixes, (*given.values(), 0), WIDTH=WIDTH, num_warps=2)
    sample = checker.BlockSample
    monkeypatch.setattr(checker, "BlockSample", lambda blocks, count: traced.append(count) or sample(blocks, count))
    monkeypatch.setattr(policy, "INSTRUCTIONS_PER_THREAD", 1)

    def outcome(fills, shift, most_blocks, threads):
        monkeypatch.setattr(suspects, "MOST_BLOCKS", most_blocks)
        monkeypatch.setenv("LANEPROBE_THREADS", str(threads))
        faults.clear(), traced.clear(), torch.manual_seed(0)
        for name, tensor in given.items():
            tensor.copy_((torch.rand(tensor.shape) + 2) * (name != "picks"))
        for name, where, value in fills:
            given[name][where] = value
        launch((BLOCKS,), *given.values(), shift, WIDTH)
        assert any(isinstance(fault, BadValue) for fault in faults)
        return sorted(re.sub(r"previous=(None|\w+\(.*?\))", "", repr(fault)) for fault in faults), given["out"].view(
            torch.int32
        ).tolist()

    for name, (fills, shift, most_traced) in CASES.items():
        whole = outcome(fills, shift, 0, 1)
        assert not traced
        for threads in 1, 3:
            assert outcome(fills, shift, BLOCKS, threads) == whole, (name, threads)
            assert (0 < traced[-1] <= most_traced) if most_traced else not traced, (name, traced)
