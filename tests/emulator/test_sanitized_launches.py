"""Sanitize on what Triton makes of accesses on each target, and what the program and the other analyzers then see."""

import re

import pytest
import torch
import triton
import triton.language as tl
from support import PYTHON, line_of, measure, write_program
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from laneprobe.engines.emulator.measurer import Measurer
from laneprobe.engines.kernel_faults import KernelFault

on_one_target = pytest.mark.parametrize("card", ["gfx942"], indirect=True)


def placed(faults):
    return sorted((f.kind, f.site.location.stack[0].line, f.argument and f.argument.name, f.count) for f in faults)


def storage_of(count, dtype):
    """A tensor with a storage of its own, and the zeros that it is a part of."""
    whole = torch.zeros(count + 16, dtype=dtype)
    return torch.frombuffer(whole.view(torch.uint8).numpy(), dtype=dtype, count=count), whole


@triton.jit
def add_to(out_ptr, n):
    at = tl.arange(0, 64)
    tl.atomic_add(out_ptr + at * 5 % 8, tl.full([64], 1, out_ptr.dtype.element_ty), mask=at * 5 % 8 < n)
    tl.atomic_add(out_ptr + n - 1, 1)  # adds once


@pytest.mark.parametrize(("card", "dtype"), [("gfx90a", torch.bfloat16), ("gfx942", torch.float16)], indirect=["card"])
def test_a_narrow_atomic_strays_by_its_element_and_not_by_its_word(card, dtype):
    for n, strays in ((5, []), (6, [8, 1]), (7, [16, 1])):
        out, whole = storage_of(5, dtype)
        lines = [line_of(__file__, "# adds" + " once") + step for step in (-1, 0)]
        expected = [("out-of-bounds", line, "out_ptr", count) for line, count in zip(lines, strays, strict=False)]
        assert placed(card.sanitize(add_to, (1,), out, n, num_warps=1)) == expected
        assert whole.tolist() == [8, 8, 8, 8, 8 + (n == 5)] + [0] * 16


@triton.jit
def scatter_rows(out_ptr, index_ptr):
    rows = tl.load(index_ptr + tl.arange(0, 64))
    tl.atomic_add(out_ptr + rows[:, None] * 4 + 2 * tl.arange(0, 2)[None, :], 1.0, sem="relaxed")  # scatters


@on_one_target
def test_each_lane_of_a_scattered_atomic_strays_for_itself(card):
    """Without buffer operations, Triton would combine the lanes that share an address."""
    (out, whole), index = storage_of(8, torch.float32), torch.arange(64, dtype=torch.int32) % 4 // 3 * 2
    faults = card.sanitize(scatter_rows, (1,), out, index, num_warps=1)
    assert placed(faults) == [("out-of-bounds", line_of(__file__, "# scat" + "ters"), "out_ptr", 32)]
    assert whole.tolist() == [48, 0, 48] + [0] * 21


@triton.jit
def neighbours(x_ptr, out_ptr):
    first, second = tl.load(x_ptr), tl.load(x_ptr + 1)
    third = tl.load(x_ptr + 2)
    tl.store(out_ptr, first + third)
    tl.store(out_ptr + 1, second)  # one past
    tl.store(out_ptr + 2, third)


@on_one_target
def test_neighbouring_accesses_keep_their_lines(card):
    line = line_of(__file__, "# one" + " past")
    faults = placed(card.sanitize(neighbours, (1,), torch.ones(2), torch.ones(1), num_warps=1))
    assert [one[1:3] for one in faults] == [(line - 2, "x_ptr"), (line, "out_ptr"), (line + 1, "out_ptr")]


@triton.jit
def widened(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 64))  # then widened
    wide = x.to(tl.int32)
    tl.store(out_ptr + tl.arange(0, 64), wide)


@on_one_target
def test_a_load_keeps_its_line_when_a_cast_is_folded_into_it(card):
    faults = card.sanitize(widened, (1,), torch.ones(63, dtype=torch.int8), torch.ones(64).int(), num_warps=1)
    assert placed(faults) == [("out-of-bounds", line_of(__file__, "# then" + " widened"), "x_ptr", 1)]


@gluon.jit
def half_filled(x_ptr, out_ptr):
    layout: gl.constexpr = gl.BlockedLayout([1], [64], [1], [0])
    staged = gl.allocate_shared_memory(gl.float32, [2, 64], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    staged.index(0).store(gl.load(x_ptr + gl.arange(0, 64, layout)))
    first = staged.index(0).load(layout)
    second = staged.index(1).load(layout)  # never stored
    gl.store(out_ptr + gl.arange(0, 64, layout), first + second)


@on_one_target
def test_gluon_reads_lds_that_nothing_wrote(card):
    faults = card.sanitize(half_filled, (1,), torch.ones(64), torch.ones(64), num_warps=1)
    assert placed(faults) == [("uninitialized", line_of(__file__, "# never" + " stored"), None, 64)]


@triton.jit
def transposed(x_ptr, out_ptr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out_ptr + at, tl.trans(tl.load(x_ptr + at)))


@on_one_target
def test_triton_without_its_barrier_races(card, monkeypatch):
    from laneprobe.frontends.triton import checked_code

    x, out = torch.randn(2, 64, 64)
    assert card.sanitize(transposed, (1,), x, out) == [] and torch.equal(out, x.T)
    read = checked_code.read_assembly
    monkeypatch.setattr(
        checked_code, "read_assembly", lambda text, *rest: read(re.sub(r"\bs_barrier\b", "", text), *rest)
    )
    faults = card.sanitize(transposed, (1,), x, out)
    assert {(f.need, *sorted(p.site.operation.direction for p in (f.own, f.rival))) for f in faults} == {
        ("barrier", "read", "write")
    }


PROGRAM = """
@triton.jit
def bump(x_ptr, far):
    at = tl.arange(0, 64)
    tl.atomic_add(x_ptr + at, 1.0)
    if tl.program_id(0) == 0:
        tl.device_print("once")
    tl.store(x_ptr + 64 + at + far, 1.0)

x = torch.zeros(128, device="cuda")
for far in (0, 1 << 28):
    bump[(2,)](x, far, num_warps=1)
    print(x[0].item())
"""


@pytest.mark.parametrize(("target", "lanes"), [("gfx942", 64), ("h100", 32)])
def test_a_launch_takes_effect_once_though_the_stock_code_dies(tmp_path, target, lanes):
    program = write_program(tmp_path, PROGRAM)
    done = measure(tmp_path, ["Sanitize", "MemoryAnalysis"], "--target", target, "--", PYTHON, program, status=1)
    printed = ["once"] * lanes
    assert [line.split()[-1] for line in done.stdout.splitlines()] == [*printed, "2.0", *printed, "4.0"]
    assert [len(record["faults"]) for record in done.records["Sanitize"]] == [0, 1]
    whole, cut_short = done.records["MemoryAnalysis"]
    assert not whole["incomplete"] and "bytes at byte" in cut_short["incomplete"]


@on_one_target
def test_the_checked_results_stand_if_only_the_original_code_stops(card, monkeypatch):
    run = Measurer.run

    def run_twice_and_stop(*arguments):
        run(*arguments), run(*arguments)
        raise KernelFault("stopped")

    monkeypatch.setattr(Measurer, "run", run_twice_and_stop)
    out = torch.ones(8)
    assert card.sanitize(scatter_rows, (1,), out, torch.zeros(64, dtype=torch.int32), num_warps=1) == []
    assert out.tolist() == [65, 1, 65, 1, 1, 1, 1, 1]
