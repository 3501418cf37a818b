"""Reductions, scans, layout changes and matrix products, compiled for each target, against PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


def small_numbers(*shape, dtype):
    """Few enough bits that every sum is exact, in any order."""
    return torch.randint(-3, 4, shape).to(dtype)


@triton.jit
def reduce_and_scan(x_ptr, reduced_ptr, scanned_ptr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, AXIS: tl.constexpr):
    x = tl.load(tile(x_ptr, ROWS, COLUMNS))
    KEPT: tl.constexpr = COLUMNS if AXIS == 0 else ROWS
    results = (tl.sum(x, AXIS), tl.max(x, AXIS), tl.min(x, AXIS), tl.argmax(x, AXIS), tl.argmin(x, AXIS))
    for at in tl.static_range(len(results)):
        tl.store(reduced_ptr + at * KEPT + tl.arange(0, KEPT), results[at])
    tl.store(tile(scanned_ptr, ROWS, COLUMNS), tl.cumsum(x, AXIS))
    tl.store(tile(scanned_ptr + ROWS * COLUMNS, ROWS, COLUMNS), tl.cumsum(x, AXIS, reverse=True))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "warps"),
    [
        (torch.float32, (1, 2048), 1, 8),
        (torch.float32, (64, 16), 0, 4),
        (torch.float16, (32, 64), 1, 2),
        (torch.bfloat16, (16, 8), 0, 1),
        (torch.float64, (8, 128), 1, 4),
        (torch.int8, (16, 32), 1, 4),
        (torch.int64, (128, 4), 0, 16),
    ],
    ids=str,
)
def test_reductions_and_scans(card, dtype, shape, axis, warps):
    x = small_numbers(*shape, dtype=dtype)
    reduced, scanned = torch.zeros(5, shape[1 - axis], dtype=torch.float64), torch.zeros(2, *shape, dtype=torch.float64)
    card.run(reduce_and_scan, (1,), x, reduced, scanned, *shape, axis, num_warps=warps)
    x = x.double()
    assert torch.equal(reduced, torch.stack([x.sum(axis), x.amax(axis), x.amin(axis), x.argmax(axis), x.argmin(axis)]))
    assert torch.equal(scanned, torch.stack([x.cumsum(axis), x.flip(axis).cumsum(axis).flip(axis)]))


@triton.jit
def rearrange(x_ptr, index_ptr, out_ptr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    x, index = tl.load(tile(x_ptr, ROWS, COLUMNS)), tl.load(tile(index_ptr, ROWS, COLUMNS))
    even, odd = tl.split(tl.reshape(x, (ROWS, COLUMNS // 2, 2)))
    results = (tl.sort(x), tl.flip(x, 1), tl.gather(x, index, 1), tl.interleave(odd, even))
    for at in tl.static_range(len(results)):
        tl.store(tile(out_ptr + at * ROWS * COLUMNS, ROWS, COLUMNS), results[at])
    tl.store(tile(out_ptr + 4 * ROWS * COLUMNS, COLUMNS, ROWS), tl.trans(x))


@pytest.mark.parametrize(
    ("dtype", "shape"), [(torch.float32, (8, 64)), (torch.float16, (64, 16)), (torch.int8, (32, 32))], ids=str
)
def test_rearrangements(card, dtype, shape):
    x, index = (30 * torch.randn(shape)).to(dtype), torch.randint(shape[1], shape, dtype=torch.int32)
    out = torch.zeros(5, *shape, dtype=dtype)
    card.run(rearrange, (1,), x, index, out, *shape)
    swapped = x.view(shape[0], -1, 2).flip(2).view(shape)
    assert torch.equal(
        out, torch.stack([x.sort().values, x.flip(1), x.gather(1, index.long()), swapped, x.T.reshape(shape)])
    )


@triton.jit
def count_values(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 128), tl.histogram(tl.load(x_ptr + tl.arange(0, 2048)), 128))


def test_histogram(card):
    x, out = torch.randint(128, (2048,), dtype=torch.int32), torch.zeros(128, dtype=torch.int32)
    card.run(count_values, (1,), x, out)
    assert torch.equal(out, x.bincount(minlength=128).int())


@triton.jit
def product(a_ptr, b_ptr, c_ptr, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr):
    rows, columns, inner = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    total = tl.load(tile(c_ptr, M, N))
    for start in range(0, depth, K):
        a = tl.load(
            a_ptr + rows[:, None] * depth + start + inner[None, :], mask=start + inner[None, :] < depth, other=0.0
        )
        b = tl.load(
            b_ptr + (start + inner[:, None]) * N + columns[None, :], mask=start + inner[:, None] < depth, other=0.0
        )
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=total.dtype)
    tl.store(tile(c_ptr, M, N), total)


def multiply(card, dtype, shape, precision="ieee", **options):
    m, n, k = shape
    depth = 3 * k + 16
    a, b = small_numbers(m, depth, dtype=dtype), small_numbers(depth, n, dtype=dtype)
    c = small_numbers(m, n, dtype={torch.int8: torch.int32, torch.float64: torch.float64}.get(dtype, torch.float32))
    expected = a.double() @ b.double() + c
    assembly = card.run(product, (1,), a, b, c, depth, *shape, precision, **options)
    assert torch.equal(c.double(), expected)
    return assembly


@pytest.mark.parametrize("side", [16, 32])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "float8_e4m3fn", "float8_e5m2"])
def test_matrix_cores(card, dtype, side):
    if card.target == "gfx942" and "float8" in dtype:
        dtype = dtype.removesuffix("fn") + "fnuz"
    assert f"32_{side}x{side}x" in multiply(
        card, getattr(torch, dtype), (2 * side, 2 * side, 64), matrix_instr_nonkdim=side
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "options"),
    [
        (torch.float64, (32, 32, 16), {}),
        (torch.float16, (4, 64, 64), {"num_warps": 1}),
        (torch.float16, (64, 4, 64), {"num_warps": 1}),
        (torch.float16, (2, 8, 16), {}),
        (torch.int8, (8, 8, 32), {}),
        (torch.float16, (256, 128, 64), {"num_warps": 8, "num_stages": 2}),
        (torch.bfloat16, (128, 32, 16), {"num_stages": 3}),
        (torch.float8_e5m2, (64, 64, 128), {}),
        (torch.float32, (32, 32, 32), {"precision": "bf16x3"}),
    ],
    ids=str,
)
def test_other_products(card, dtype, shape, options):
    multiply(card, dtype, shape, **options)


@pytest.mark.parametrize("card", ["gfx942"], indirect=True)
def test_tf32(card):
    assert "xf32" in multiply(card, torch.float32, (64, 64, 32), "tf32")


@triton.jit
def scaled_product(
    a_ptr, a_scale_ptr, b_ptr, b_scale_ptr, c_ptr, A: tl.constexpr, B: tl.constexpr, PACK_K: tl.constexpr
):
    a = tl.load(tile(a_ptr, 64, 128 if A == "e2m1" else 256))
    if B == "e2m1" and not PACK_K:
        b = tl.load(tile(b_ptr, 256, 32))
    else:
        b = tl.load(tile(b_ptr, 128 if B == "e2m1" else 256, 64))
    a_scale, b_scale = tl.load(tile(a_scale_ptr, 64, 8)), tl.load(tile(b_scale_ptr, 64, 8))
    tl.store(
        tile(c_ptr, 64, 64), tl.dot_scaled(a, a_scale, A, b, b_scale if B != "bf16" else None, B, rhs_k_pack=PACK_K)
    )


@pytest.mark.parametrize("card", ["gfx950"], indirect=True)
@pytest.mark.parametrize("side", [16, 32])
@pytest.mark.parametrize(
    ("a_format", "b_format", "pack_k"),
    [
        ("e4m3", "e5m2", True),
        ("e2m1", "e4m3", True),
        ("e2m1", "e2m1", True),
        ("e2m1", "e2m1", False),
        ("e2m1", "bf16", True),
        ("e4m3", "bf16", True),
    ],
)
def test_scaled_products(card, a_format, b_format, pack_k, side):
    types = {"e2m1": ml_dtypes.float4_e2m1fn, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}

    def encode(values, name, axis):
        if name == "bf16":
            return values.bfloat16()
        codes = values.numpy().astype(types[name]).view(np.uint8)
        if name == "e2m1":
            codes = (
                codes.take(range(0, codes.shape[axis], 2), axis) | codes.take(range(1, codes.shape[axis], 2), axis) << 4
            )
        return torch.from_numpy(codes)

    a, b = small_numbers(64, 256, dtype=torch.float32), small_numbers(256, 64, dtype=torch.float32)
    a_scale, b_scale, c = *torch.randint(125, 130, (2, 64, 8), dtype=torch.uint8), torch.zeros(64, 64)
    operands = encode(a, a_format, 1), a_scale, encode(b, b_format, 0 if pack_k else 1), b_scale
    card.run(scaled_product, (1,), *operands, c, a_format, b_format, pack_k, matrix_instr_nonkdim=side)
    a_factor, b_factor = (2.0 ** (scale.repeat_interleave(32, 1) - 127.0) for scale in (a_scale, b_scale))
    assert torch.equal(c, (a * a_factor) @ (b if b_format == "bf16" else b * b_factor.T))
