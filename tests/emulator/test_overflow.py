"""Overflows in fp16 and fp8 that change a finite result, on both instruction sets.

A line that ends in `# overflow: OPERATION` must be reported as that, and nothing else may be.
"""

import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from laneprobe.analyzers.sanitize import findings
from laneprobe.profiles.fault_messages import message

LINES = Path(__file__).read_text().splitlines()


def on(*targets):
    return pytest.mark.parametrize("card", targets, indirect=True)


def expected(kernel):
    first = kernel.fn.__code__.co_firstlineno
    numbered = list(enumerate(LINES, 1))[first : first + len(kernel.raw_src) - 1]
    return [(line, *found) for line, code in numbered for found in re.findall(r"# (overflow|inf|nan): (\w+)$", code)]


def reported(card, kernel, *arguments, **options):
    """The kernel's faults, once they are known to be those that it marks."""
    faults = findings(card.sanitize(kernel, (1,), *arguments, **options))
    assert sorted((fault.place.frame.line, fault.kind, fault.operation) for fault in faults) == expected(kernel)
    return faults


@triton.jit
def row(pointer, number):
    return tl.load(pointer + 256 * number + tl.arange(0, 256))


@triton.jit
def keep(pointer, number, values):
    tl.store(pointer + 256 * number + tl.arange(0, 256), values)


@triton.jit
def halves(x_ptr, out_ptr):
    large, spread = row(x_ptr, 0), row(x_ptr, 1)
    square = large * large  # overflow: mul
    keep(out_ptr, 0, large * tl.rsqrt(tl.sum(square.to(tl.float32)) / 256))
    narrow = (large.to(tl.float32) * 1000.1).to(tl.float16)  # overflow: cast
    keep(out_ptr, 1, 6e4 / narrow.to(tl.float32))
    power = tl.exp(-spread.to(tl.float32)).to(tl.float16)
    keep(out_ptr, 2, spread / (1 + power))
    masked = tl.where(spread > 0, spread, -65504.0) - large
    keep(out_ptr, 3, tl.exp(masked.to(tl.float32) + 280))
    keep(out_ptr, 4, tl.where(spread > 100, large * 400, spread))
    keep(out_ptr, 5, tl.minimum(large * 500, 1000))


@on("gfx942", "sm_90")
@pytest.mark.parametrize("warps", [1, 8], ids=["packed", "single"])
def test_only_the_overflows_of_halves_that_change_a_result(card, warps):
    x = torch.stack([torch.full((256,), 300.0), torch.linspace(-20, 20, 256)]).half()
    out = torch.ones(6, 256).half()
    square, _ = reported(card, halves, x, out, num_warps=warps)
    assert not out[:2].any()
    text = message(square, 64)
    assert "multiplication: 90000 is out of range for float16 (fp16), whose largest value is 65504" in text
    assert "out_ptr (float16, shape [6, 256]) at line" in text and "0 is 0 instead of about 1; 256 elements" in text
    assert not square.is_error


@triton.jit
def quantise(x_ptr, out_ptr, TOP: tl.constexpr):
    small: tl.constexpr = out_ptr.dtype.element_ty
    x = row(x_ptr, 0)
    too_far = (x * (2 * TOP)).to(small)  # overflow: cast
    keep(out_ptr, 0, too_far)
    keep(out_ptr, 1, tl.clamp(x * (2 * TOP), -TOP, TOP).to(small))
    keep(out_ptr, 2, (x * (1.02 * TOP)).to(small))
    tl.store(out_ptr + 768 + tl.arange(0, 256), (x * (3 * TOP)).to(small), mask=tl.abs(x) < 0.3)


@pytest.mark.parametrize(
    "card, source, dtype",
    [
        ("gfx942", "float32", "float8_e4m3fnuz"),
        ("gfx942", "bfloat16", "float8_e5m2"),
        ("gfx950", "float16", "float8_e4m3fn"),
        ("gfx950", "float32", "float8_e4m3fnuz"),
        ("sm_90", "float16", "float8_e4m3fn"),
        ("sm_90", "float32", "float8_e5m2"),
    ],
    indirect=["card"],
)
def test_a_cast_to_fp8_that_saturates(card, source, dtype):
    if card.target == "gfx950" and triton.__version__.startswith("3.6"):
        pytest.skip("there, one of these casts gives a NaN, and the other does not compile")
    out, top = torch.zeros(4, 256).to(getattr(torch, dtype)), torch.finfo(getattr(torch, dtype)).max
    (fault,) = reported(card, quantise, torch.linspace(-1, 1, 256).to(getattr(torch, source)), out, TOP=top)
    assert (fault.result_dtype, abs(fault.operands[0]), fault.details["largest"]) == (dtype, 2 * top, top)
    assert fault.store.frame.line == LINES.index("    tl.store(pointer + 256 * number + tl.arange(0, 256), values)") + 1


@triton.jit
def product(x_ptr, out_ptr, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    x = tl.load(x_ptr + at)
    sums = tl.dot(x, x, out_dtype=tl.float16)  # overflow: dot
    tl.store(out_ptr + at, 1e5 / sums.to(tl.float32))


@pytest.mark.parametrize("card, side", [("sm_90", 64), ("sm_80", 16), ("gfx942", 32)], indirect=["card"])
def test_a_matrix_product_that_accumulates_in_halves(card, side):
    (fault,) = reported(card, product, torch.full((side, side), 100.0).half(), torch.ones(side, side), SIDE=side)
    assert float(re.search(r"is 0 instead of about ([\d.]+);", fault.what + ";")[1]) == pytest.approx(
        10 / side, rel=0.1
    )


@triton.jit
def softmax(x_ptr, out_ptr):
    power = tl.exp(row(x_ptr, 0)).to(tl.float16)  # inf: cast
    keep(out_ptr, 0, power)
    keep(out_ptr, 1, 1e5 / power.to(tl.float32))


@on("gfx950", "sm_90")
def test_an_overflow_that_stores_an_infinity_is_one_fault(card):
    reported(card, softmax, torch.linspace(0, 12, 256), torch.zeros(2, 256))
