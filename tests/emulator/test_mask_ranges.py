"""A launch runs again for its masked loads only if a mask may leave an element out."""

import pytest
import torch
import triton
import triton.language as tl

from laneprobe.engines.emulator.reruns import Reruns
from laneprobe.frontends.triton.ir_tree import IrTree
from laneprobe.frontends.triton.mask_ranges import MaskRanges


@triton.jit(do_not_specialize=["rows", "width"])
def total(x_ptr, out_ptr, rows, width):
    row, largest = tl.program_id(0) * 2 + tl.arange(0, 2)[:, None], tl.full([2], -9.0, tl.float32)
    for start in range(0, width, 64):
        column = start + tl.arange(0, 64)[None, :]
        x = tl.load(x_ptr + row * width + column, mask=(row < rows) & (column < width))
        largest = tl.maximum(largest, tl.max(x, 1))
    tl.store(out_ptr + tl.program_id(0), tl.max(largest))


@pytest.mark.parametrize("card", ["gfx942"], indirect=True)
def test_masks_that_the_arguments_fill_need_no_rerun(card, monkeypatch):
    runs, run = [], Reruns._run
    monkeypatch.setattr(Reruns, "_run", lambda *arguments: runs.append(1) or run(*arguments))
    x, out = -torch.ones(4, 192), torch.zeros(2)
    assert card.sanitize(total, (2,), x, out, 4, 192) == runs == []
    for rows, width in (3, 192), (4, 191), (4, 129):
        assert len(card.sanitize(total, (2,), x, out, rows, width)) == 1


@pytest.mark.parametrize(
    ("operation", "n", "is_true"),
    [
        *(("arith.addi %id, %n", 6, True), ("arith.addi %id, %n", 7, False), ("arith.addi %id, %n", -9, True)),
        *(("arith.subi %n, %id", 9, True), ("arith.subi %n, %id", -(2**31), False)),
        *(("arith.muli %id, %n", -(2**30), False), ("arith.remsi %id, %n", 2, True), ("arith.xori %id, %n", 0, False)),
    ],
)
def test_a_range_ends_at_overflow_and_at_unknown_operations(operation, n, is_true):
    text = f"""tt.func public @k(%p: !tt.ptr<f32>, %n: i32) {{
        %id = tt.get_program_id y : i32
        %ten = arith.constant 10 : i32
        %value = {operation} : i32
        %mask = arith.cmpi slt, %value, %ten : i32
    }}"""
    module = IrTree(text, lambda frame: frame.file).module
    ranges = MaskRanges(module, (99, 4, 1), [bytes(8), n.to_bytes(4, "little", signed=True)])
    assert ranges.is_always_true([*module.walk()][-1].results[0]) == is_true
