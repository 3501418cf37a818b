"""Sanitize names a NaN's or an infinity's source operation, whatever instructions each target makes of it.

A comment such as `# nan: log(-1)` says what must be reported on its line, and nothing else may be.
"""

import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

pytestmark = pytest.mark.triton

INF = tl.constexpr(float("inf"))
LINES = Path(__file__).read_text().splitlines()


def on(names, *cases):
    """Each case begins with its target."""
    return pytest.mark.parametrize(f"card, {names}", cases, indirect=["card"], ids=str)


def expected(kernel):
    first = kernel.fn.__code__.co_firstlineno
    numbered = list(enumerate(LINES, 1))[first : first + len(kernel.raw_src) - 1]
    return sorted((line, text) for line, code in numbered for text in re.findall(r"# (\w+: [^#]*\))", code))


def described(faults):
    def line(fault):
        location = fault.cause.location
        return location.stack[location.user_depth].line

    def text(fault):
        return f"{fault.kind}: {fault.cause.operation}({', '.join(f'{x:.5g}' for x in fault.cause.operands)})"

    return sorted({(line(fault), text(fault)) for fault in faults})


def rows(*specials, dtype=torch.float32):
    """A row of ones for each special value, which is in column 77."""
    table = torch.ones(len(specials), 256, dtype=torch.float64)
    table[:, 77] = torch.tensor(specials, dtype=torch.float64)
    return table.to(dtype)


@triton.jit
def row(pointer, number):
    return tl.load(pointer + 256 * number + tl.arange(0, 256))


@triton.jit
def keep(pointer, number, values):
    tl.store(pointer + 256 * number + tl.arange(0, 256), values)


@triton.jit
def functions(x_ptr, out_ptr):
    zero, minus, large, half = row(x_ptr, 0), row(x_ptr, 1), row(x_ptr, 2), row(x_ptr, 3)
    keep(out_ptr, 0, tl.log(zero) * zero)  # nan: mul(-inf, 0)
    keep(out_ptr, 1, tl.log(minus) + 1)  # nan: log(-1)
    keep(out_ptr, 2, tl.exp(large) / half)  # inf: exp(1000)
    keep(out_ptr, 3, tl.sqrt(minus))  # nan: sqrt(-1)
    keep(out_ptr, 4, libdevice.pow(minus, half))  # nan: pow(-1, 0.5)
    keep(out_ptr, 5, libdevice.pow(large, large - 1))  # inf: pow(1000, 999)
    keep(out_ptr, 6, libdevice.log1p(minus))  # inf: log1p(-1)
    keep(out_ptr, 7, minus / zero)  # inf: div(-1, 0)
    keep(out_ptr, 8, large % zero)  # nan: fmod(1000, 0)
    keep(out_ptr, 9, libdevice.asin(large))  # nan: asin(1000)
    keep(out_ptr, 10, tl.log2(zero))  # inf: log2(0)
    keep(out_ptr, 11, tl.sigmoid(-large) + libdevice.tanh(large) + libdevice.erfc(large))


@on("dtype", ("gfx90a", torch.float32), ("gfx950", torch.float64))
def test_library_functions(card, dtype):
    faults = card.sanitize(functions, (1,), rows(0, -1, 1000, 0.5, dtype=dtype), torch.zeros(12, 256, dtype=dtype))
    assert described(faults) == expected(functions)
    assert {(fault.count, fault.first.thread, fault.cause.dtype) for fault in faults} == {(1, 77, str(dtype)[6:])}


@triton.jit
def branching(x_ptr, out_ptr):
    keep(out_ptr, 0, libdevice.erfcx(row(x_ptr, 0)))
    keep(out_ptr, 1, libdevice.erfcx(row(x_ptr, 1)))  # inf: erfcx(-1000)


@on("dtype", ("gfx942", torch.float64), ("gfx950", torch.float32))
def test_a_function_whose_rare_paths_lie_at_the_end_of_the_code(card, dtype):
    """Each thread has four elements, so their registers could be mixed up."""
    x = rows(-torch.inf, -1000, dtype=dtype)
    faults = card.sanitize(branching, (1,), x, torch.zeros_like(x), num_warps=1)
    assert described(faults) == expected(branching) and [fault.count for fault in faults] == [1]


@triton.jit
def arithmetic(x_ptr, out_ptr, half_ptr, brain_ptr, integer_ptr):
    zero, huge, greatest, loaded = row(x_ptr, 0), row(x_ptr, 1), row(x_ptr, 2), row(x_ptr, 3)
    masked = tl.where(zero == 0, -INF, zero)
    product = huge * huge  # inf: mul(1e+30, 1e+30)
    keep(out_ptr, 0, product - zero)
    scaled = masked * 0.25
    keep(out_ptr, 1, scaled - masked)  # nan: sub(-inf, -inf)
    keep(out_ptr, 2, masked + loaded * -1)
    made = greatest + greatest
    keep(out_ptr, 3, loaded + made)
    keep(out_ptr, 4, tl.where(zero == 0, float("nan"), huge))  # nan: constant()
    undefined = zero / zero  # nan: div(0, 0)
    keep(out_ptr, 5, tl.maximum(undefined, huge))
    keep(out_ptr, 6, tl.maximum(huge, undefined, propagate_nan=tl.PropagateNan.ALL))
    keep(half_ptr, 0, (huge * 2).to(tl.float16))  # inf: cast(2e+30)
    keep(half_ptr, 1, masked.to(tl.float16))
    keep(brain_ptr, 0, greatest.to(tl.bfloat16))  # inf: cast(3.4e+38)
    keep(brain_ptr, 1, masked.to(tl.bfloat16))
    root = tl.sqrt(-huge + 1)  # nan: sqrt(-1e+30)
    keep(brain_ptr, 2, root.to(tl.bfloat16))
    keep(integer_ptr, 0, undefined.to(tl.int32, bitcast=True))


def test_arithmetic_and_casts(card):
    dtypes = torch.float32, torch.float16, torch.bfloat16, torch.int32
    outputs = [torch.zeros(7, 256, dtype=dtype) for dtype in dtypes]
    faults = card.sanitize(arithmetic, (1,), rows(0, 1e30, 3.4e38, float("inf")), *outputs, num_warps=1)
    assert described(faults) == expected(arithmetic)
    assert [fault.count for fault in faults] == [1] * len(faults)


@triton.jit
def atomics(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    large, minus = row(x_ptr, 0), row(x_ptr, 1)
    tl.atomic_add(out_ptr + at % 2, tl.where(at % 128 == 77, tl.max(large), 0))  # inf: add(L, L)
    root = tl.sqrt(minus.to(tl.float32))  # nan: sqrt(-1)
    tl.atomic_add(out_ptr + 2 + at % 4, root.to(out_ptr.dtype.element_ty))
    tl.atomic_add(out_ptr + 6 + at % 3, tl.where(at == 3, -INF, minus).to(out_ptr.dtype.element_ty))


@on(
    "dtype, large",
    ("gfx90a", torch.float16, 6e4),
    ("gfx942", torch.float32, 3e38),
    ("gfx950", torch.bfloat16, 2.0**127),
)
def test_atomics(card, dtype, large):
    out = torch.zeros(9, dtype=dtype)
    faults = card.sanitize(atomics, (1,), rows(large, -1, dtype=dtype), out)
    assert described(faults) == [(line, text.replace("L", f"{large:.5g}")) for line, text in expected(atomics)]
    assert out.isfinite().tolist() == [True, False, True, False, True, True, False, True, True]


@triton.jit
def product(a_ptr, b_ptr, out_ptr, SIDE: tl.constexpr, KIND: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    a = tl.sqrt(tl.load(a_ptr + at))  # nan: sqrt(-1)
    b = tl.log(tl.load(b_ptr + at))  # nan: log(-2)
    tl.store(out_ptr + at, tl.dot(a.to(KIND), tl.trans(b.to(KIND)), input_precision="ieee"))


@on("side, kind", ("gfx90a", 16, tl.float64), ("gfx942", 32, tl.bfloat16), ("gfx950", 32, tl.float8e5))
def test_a_dot_passes_each_nan_to_its_row_or_column(card, side, kind):
    a, b, out = torch.ones(3, side, side)
    a[3, 5], a[9, 2], b[13, 7] = -1, -1, -2
    faults = card.sanitize(product, (1,), a, b, out, SIDE=side, KIND=kind, num_warps=2)
    assert described(faults) == expected(product)
    # Where the two rows cross the column, either cause is right.
    counts = {name: sum(f.count for f in faults if f.cause.operation == name) for name in ("sqrt", "log")}
    assert sum(counts.values()) == out.isnan().sum() == 3 * side - 2 and side - 2 <= counts["log"] <= side


@triton.jit
def dequantized(x_ptr, bytes_ptr, out_ptr, low, depth):
    at = tl.arange(0, 64)
    tile, total = at[:, None] * 64 + at[None, :], tl.zeros([64, 64], tl.float32)
    for step in range(depth):
        weights = tl.load(bytes_ptr + 4096 * step + tile)  # nan: load()
        total = tl.dot(tl.load(x_ptr + tile), weights.to(tl.float8e5, bitcast=True).to(tl.float16), total)
    tl.store(out_ptr + tile, total)
    scaled = at * low  # nan: constant()
    tl.store(out_ptr + 4096 + at, scaled)


@on("stages", ("h100", 1), ("h100", 3), ("gfx942", 2))
def test_a_nan_in_a_tensor_of_bytes_or_in_a_scalar_argument(card, stages):
    x, weights, out = torch.ones(4096).half(), torch.full((2, 4096), -1, dtype=torch.int8), torch.zeros(4160)
    faults = card.sanitize(dequantized, (1,), x, weights, out, float("nan"), 2, num_stages=stages)
    assert described(faults) == expected(dequantized)
