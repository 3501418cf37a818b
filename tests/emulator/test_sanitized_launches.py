"""Sanitize on what Triton makes of accesses on each target, and what the program and the other analyzers then see."""

import re

import pytest
import torch
import triton
import triton.language as tl
from support import PYTHON, line_of, measure, write_program

pytestmark = pytest.mark.triton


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


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_narrow_atomic_strays_by_its_element_and_not_by_its_word(card, dtype):
    for n, strays in ((5, []), (6, [8, 1]), (7, [16, 1])):
        out, whole = storage_of(5, dtype)
        lines = [line_of(__file__, "# adds" + " once") + step for step in (-1, 0)]
        expected = [("out-of-bounds", line, "out_ptr", count) for line, count in zip(lines, strays, strict=False)]
        assert placed(card.sanitize(add_to, (1,), out, n, num_warps=1)) == expected
        assert whole.tolist() == [8, 8, 8, 8, 8 + (n == 5)] + [0] * 16


@triton.jit
def neighbours(x_ptr, out_ptr):
    first, second = tl.load(x_ptr), tl.load(x_ptr + 1)
    third = tl.load(x_ptr + 2)
    tl.store(out_ptr, first + third)
    tl.store(out_ptr + 1, second)  # one past
    tl.store(out_ptr + 2, third)


def test_neighbouring_accesses_keep_their_lines(card):
    line = line_of(__file__, "# one" + " past")
    faults = placed(card.sanitize(neighbours, (1,), torch.ones(2), torch.ones(1), num_warps=1))
    assert [one[1:3] for one in faults] == [(line - 2, "x_ptr"), (line, "out_ptr"), (line + 1, "out_ptr")]


@triton.jit
def transposed(x_ptr, out_ptr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out_ptr + at, tl.trans(tl.load(x_ptr + at)))


def test_triton_without_its_barrier_races(card, monkeypatch):
    from laneprobe.frontends.triton import recompiling

    x, out = torch.randn(2, 64, 64)
    assert card.sanitize(transposed, (1,), x, out) == [] and torch.equal(out, x.T)
    read = recompiling.read_assembly
    monkeypatch.setattr(
        recompiling, "read_assembly", lambda text, *rest: read(re.sub(r"\bs_barrier\b", "", text), *rest)
    )
    faults = card.sanitize(transposed, (1,), x, out)
    assert {(f.kind, f.site.operation.direction, f.rival.operation.direction) for f in faults} == {
        ("race", "read", "write")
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


def test_a_launch_takes_effect_once_though_the_stock_code_dies(tmp_path):
    program = write_program(tmp_path, PROGRAM)
    done = measure(tmp_path, ["Sanitize", "MemoryAnalysis"], "--engine", "emulator", "--", PYTHON, program, status=1)
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["once"] * 64 + ["2.0"] + ["once"] * 64 + ["4.0"]
    assert [len(record["faults"]) for record in done.records["Sanitize"]] == [0, 1]
    whole, cut_short = done.records["MemoryAnalysis"]
    assert not whole["incomplete"] and "bytes at byte" in cut_short["incomplete"]
