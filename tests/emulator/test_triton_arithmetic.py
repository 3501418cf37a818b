"""Element-wise Triton operations, compiled for each target, against PyTorch."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

N = 1024
SIZE = tl.constexpr(N)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@triton.jit
def load(pointer):
    return tl.load(pointer + tl.arange(0, SIZE))


@triton.jit
def store_rows(out_ptr, rows):
    for at in tl.static_range(len(rows)):
        tl.store(out_ptr + at * SIZE + tl.arange(0, SIZE), rows[at].to(out_ptr.dtype.element_ty))


def any_bits(dtype):
    """Values over the whole range of the type, with its edge cases first."""
    dtype = getattr(torch, dtype)
    values = torch.randint(256, (N * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        edges = [0.0, -0.0, 1.0, -1.0, info.max, info.min, info.tiny, info.tiny / 4, torch.inf, -torch.inf, torch.nan]
        values[N // 2 :] = torch.randn(N // 2).to(dtype)
        values[: N // 4] = torch.tensor(edges, dtype=torch.float64)[torch.randint(len(edges), (N // 4,))].to(dtype)
        return torch.where(values.isnan(), torch.nan, values)
    info = np.iinfo(values.numpy().dtype)
    edges = np.array([0, 1, 2, 3, 7, info.max, info.max - 1, info.min, info.min + 1], info.dtype)
    values.numpy()[: N // 4] = edges[torch.randint(len(edges), (N // 4,))]
    return values


def assert_rows(out, expected, **tolerance):
    for row, (name, want) in zip(out, expected.items(), strict=True):
        want = torch.as_tensor(want).to(out.dtype)
        torch.testing.assert_close(
            row, want, equal_nan=True, msg=lambda text, name=name: f"{name}: {text}", **tolerance
        )


@triton.jit
def integer_operations(a_ptr, b_ptr, divisor_ptr, count_ptr, out_ptr):
    a, b, divisor, count = load(a_ptr), load(b_ptr), load(divisor_ptr), load(count_ptr)
    arithmetic = (a + b, a - b, a * b, a * b + count, a // divisor, a % divisor, a // 7, a % 10, tl.abs(a))
    logic = (a & b, a | b, a ^ b, ~a, (a & b) | (~a & count), a << count, a >> count, (a >> 2) & 15)
    order = (tl.minimum(a, b), tl.maximum(a, b), a < b, a <= b, a == b, a != b, tl.where(a > b, count, divisor))
    store_rows(out_ptr, arithmetic + logic + order)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations(card, dtype):
    a, b, divisor = (any_bits(dtype).numpy() for _ in range(3))
    divisor >>= np.random.default_rng(0).integers(8 * a.itemsize, size=N).astype(dtype)
    divisor[(divisor == 0) | (divisor.astype(np.int64) == -1)] = 3
    count = (np.arange(N) % (8 * a.itemsize)).astype(dtype)

    def quotient(x, y):
        return (x - np.fmod(x, y)) // y

    expected = {
        "+": a + b, "-": a - b, "*": a * b, "mad": a * b + count, "//": quotient(a, divisor), "%": np.fmod(a, divisor),
        "// 7": quotient(a, 7), "% 10": np.fmod(a, 10), "abs": np.abs(a),
        "&": a & b, "|": a | b, "^": a ^ b, "~": ~a, "bfi": (a & b) | (~a & count), "<<": a << count, ">>": a >> count,
        "bfe": (a >> 2) & 15, "min": np.minimum(a, b), "max": np.maximum(a, b),
        "<": a < b, "<=": a <= b, "==": a == b, "!=": a != b, "where": np.where(a > b, count, divisor),
    }  # fmt: skip
    out = torch.zeros(len(expected), N, dtype=getattr(torch, dtype))
    card.run(integer_operations, (1,), *map(torch.from_numpy, (a, b, divisor, count)), out)
    assert [name for row, (name, want) in zip(out.numpy(), expected.items(), strict=True) if (row != want).any()] == []


@triton.jit
def uniform_operations(a_ptr, b_ptr, out_ptr):
    at = tl.program_id(0)
    a, b = tl.load(a_ptr + at), tl.load(b_ptr + at)
    rows = (
        a + b,
        a - b,
        a * b,
        a // (b | 2),
        a << (b & 15),
        a >> (b & 15),
        tl.abs(a),
        tl.minimum(a, b),
        a & ~b,
        (a < b).to(a.dtype),
    )
    for row in tl.static_range(len(rows)):
        tl.store(out_ptr + row * SIZE + at, rows[row])


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64"])
def test_values_that_are_the_same_in_every_lane_use_the_scalar_unit(card, dtype):
    a, b = any_bits(dtype).numpy(), any_bits(dtype).numpy()
    b[(b | 2).astype(np.int64) == -1] = 5
    expected = [
        a + b,
        a - b,
        a * b,
        (a - np.fmod(a, b | 2)) // (b | 2),
        a << (b & 15),
        a >> (b & 15),
        np.abs(a),
        np.minimum(a, b),
        a & ~b,
        a < b,
    ]
    out = torch.zeros(len(expected), N, dtype=getattr(torch, dtype))
    card.run(uniform_operations, (N,), torch.from_numpy(a), torch.from_numpy(b), out)
    np.testing.assert_array_equal(out.numpy(), np.array(expected, dtype))


@triton.jit
def exact_operations(a_ptr, b_ptr, out_ptr):
    a, b = load(a_ptr), load(b_ptr)
    order = (tl.minimum(a, b), tl.maximum(a, b), tl.maximum(a, b, tl.PropagateNan.ALL), a < b, a >= b, a == b, a != b)
    store_rows(out_ptr, (a + b, a - b, a * b, -a, tl.abs(a), tl.where(a > b, a, b)) + order)  # noqa: RUF005


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operations_are_exact(card, dtype):
    a, b = any_bits(dtype), any_bits(dtype)
    expected = {
        "+": a + b, "-": a - b, "*": a * b, "neg": -a, "abs": a.abs(), "where": torch.where(a > b, a, b),
        "min": a.fmin(b), "max": a.fmax(b), "max with NaN": a.maximum(b),
        "<": a < b, ">=": a >= b, "==": a == b, "!=": a != b,
    }  # fmt: skip
    out = torch.zeros(len(expected), N, dtype=a.dtype)
    card.run(exact_operations, (1,), a, b, out)
    assert_rows(out, expected, rtol=0, atol=0)


@triton.jit
def rounded_operations(a_ptr, b_ptr, out_ptr):
    a, b = load(a_ptr), load(b_ptr)
    if a.dtype == tl.float32:
        store_rows(out_ptr, (tl.div_rn(a, b), tl.sqrt_rn(a), tl.floor(a), tl.ceil(a), libdevice.fmod(a, b)))
    else:
        store_rows(out_ptr, (a / b, tl.sqrt(a), tl.floor(a), tl.ceil(a), libdevice.fmod(a, b)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_division_and_square_root_are_correctly_rounded_over_the_whole_range(card, dtype):
    a, b = any_bits(dtype), any_bits(dtype)
    if triton.__version__.startswith("3.6") and dtype == "float32":
        # Its square root is a sequence that is right only for normal numbers.
        a[(a != 0) & (a.abs() < torch.finfo(a.dtype).tiny)] = 1
    with np.errstate(all="ignore"):
        x, y = a.numpy(), b.numpy()
        expected = {"/": x / y, "sqrt": np.sqrt(x), "floor": np.floor(x), "ceil": np.ceil(x), "fmod": np.fmod(x, y)}
    out = torch.zeros(len(expected), N, dtype=a.dtype)
    card.run(rounded_operations, (1,), a, b, out)
    assert_rows(out, expected, rtol=0, atol=0)


@triton.jit
def functions(x_ptr, positive_ptr, out_ptr):
    x, p = load(x_ptr), load(positive_ptr)
    own = (
        tl.exp(x),
        tl.exp2(x),
        tl.log(p),
        tl.log2(p),
        tl.sqrt(p),
        tl.rsqrt(p),
        tl.sin(x),
        tl.cos(p * 1e7),
        tl.erf(x),
        tl.sigmoid(x),
    )
    library = (libdevice.tanh(x), libdevice.pow(p, x), libdevice.atan2(x, p), libdevice.log1p(p), libdevice.expm1(x))
    tables = (libdevice.lgamma(p + 3), libdevice.j0(x), libdevice.tan(x), libdevice.asinh(x), libdevice.trunc(x))
    store_rows(out_ptr, own + library + tables)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_transcendental_functions(card, dtype, tolerance):
    narrow_x, narrow_p = 3 * torch.randn(N, dtype=dtype), 100 * torch.rand(N, dtype=dtype) + 0.01
    x, p = narrow_x.double(), narrow_p.double()
    expected = {
        "exp": x.exp(), "exp2": x.exp2(), "log": p.log(), "log2": p.log2(), "sqrt": p.sqrt(), "rsqrt": p.rsqrt(),
        "sin": x.sin(), "cos": (narrow_p * 1e7).double().cos(), "erf": x.erf(), "sigmoid": x.sigmoid(),
        "tanh": x.tanh(), "pow": p**x, "atan2": x.atan2(p), "log1p": p.log1p(), "expm1": x.expm1(),
        "lgamma": (p + 3).lgamma(),
        "j0": sum((x * torch.sin(torch.tensor(torch.pi * k / 64, dtype=x.dtype))).cos() for k in range(64)) / 64,
        "tan": x.tan(), "asinh": x.asinh(), "trunc": x.trunc(),
    }  # fmt: skip
    out = torch.zeros(len(expected), N, dtype=dtype)
    # Each element of a thread has its own copy of the code. Two in float32 let the compiler pack them.
    card.run(functions, (1,), narrow_x, narrow_p, out, num_warps=2 * dtype.itemsize)
    assert_rows(out, expected, rtol=tolerance, atol=tolerance / 10)


@triton.jit
def cast_to_each(x_ptr, outputs):
    x = load(x_ptr)
    for at in tl.static_range(len(outputs)):
        store_rows(outputs[at], (x,))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint8", "int16", "int32", "uint32", "int64"])
def test_casts(card, dtype):
    x = (127 * torch.rand(N, dtype=torch.float64)).to(getattr(torch, dtype)) if dtype in FLOATS else any_bits(dtype)
    outputs = tuple(torch.zeros(N, dtype=getattr(torch, name)) for name in (*FLOATS, *INTEGERS))
    card.run(cast_to_each, (1,), x, outputs)
    for out in outputs:
        # PyTorch goes to 16 bits through float32, which now and then rounds the other way.
        twice_rounded = (
            out.dtype.is_floating_point and out.itemsize == 2 and x.itemsize >= 4 and x.dtype != torch.float32
        )
        torch.testing.assert_close(
            out, x.to(out.dtype), rtol=torch.finfo(out.dtype).eps if twice_rounded else 0, atol=0
        )


@triton.jit
def cast(x_ptr, out_ptr, ROUNDING: tl.constexpr):
    store_rows(out_ptr, (load(x_ptr).to(out_ptr.dtype.element_ty, fp_downcast_rounding=ROUNDING),))


@pytest.mark.triton
@pytest.mark.parametrize("wide", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("exponent_bits", [4, 5])
def test_eight_bit_floats(card, wide, exponent_bits):
    broken = {(torch.float16, 4), (torch.float16, 5), (torch.float32, 5)}
    if triton.__version__.startswith("3.6") and card.target == "gfx942" and (wide, exponent_bits) in broken:
        pytest.skip("Triton 3.6 fails to compile this cast")
    own = (
        {4: "float8_e4m3fnuz", 5: "float8_e5m2fnuz"}
        if card.target == "gfx942"
        else {4: "float8_e4m3fn", 5: "float8_e5m2"}
    )
    narrow = getattr(torch, own[exponent_bits])
    codes, widened = torch.arange(N).to(torch.uint8).view(narrow), torch.zeros(N, dtype=wide)
    card.run(cast, (1,), codes, widened, None)
    finite = codes.float().isfinite()
    torch.testing.assert_close(widened[finite], codes.to(wide)[finite], rtol=0, atol=0)
    x, narrowed = (torch.randn(N) * 2.0 ** torch.randint(-6, 12, (N,))).to(wide), torch.zeros(N, dtype=narrow)
    # Triton's own software conversion for gfx90a gives NaN between these.
    x[(x.abs() > 464) & (x.abs() < 480)] = 1
    card.run(cast, (1,), x, narrowed, None)
    largest = torch.finfo(narrow).max
    torch.testing.assert_close(narrowed.float(), x.float().clamp(-largest, largest).to(narrow).float(), rtol=0, atol=0)


def test_rounding_toward_zero(card):
    x, out = 100 * torch.randn(N), torch.zeros(N, dtype=torch.float16)
    card.run(cast, (1,), x, out, "rtz")
    assert torch.equal(out.float(), (x.view(torch.int32) & -(1 << 13)).view(torch.float32))


@triton.jit
def scaled(x_ptr, out_ptr):
    store_rows(out_ptr, (load(x_ptr) * 0.5,))


def test_denormals_are_flushed_only_when_the_kernel_asks(card):
    x, out = torch.full((N,), 2e-38), torch.ones(N)
    card.run(scaled, (1,), x, out)
    assert torch.equal(out, x * 0.5)
    card.run(scaled, (1,), x, out, allow_flush_denorm=True)
    assert not out.any()


@triton.jit
def philox(out_ptr, seed):
    store_rows(out_ptr, tl.randint4x(seed, tl.arange(0, SIZE)))


def test_random_numbers_match_the_published_philox_vector(card):
    out = torch.zeros(4, N, dtype=torch.int64)
    card.run(philox, (1,), out, 0)
    assert (out[:, 0] & 0xFFFFFFFF).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert len(out.unique()) == 4 * N
