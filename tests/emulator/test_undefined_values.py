"""Masked lanes and poison in Triton kernels. A comment such as `# wrong: 1` says what a line's report must say."""

import contextlib
import re

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import make_backend

import laneprobe
from laneprobe.engines.emulator.reruns import Reruns
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.frontends.triton.amd_backend import options_of

pytestmark = pytest.mark.triton

VERDICTS = {
    "wrong": "makes this result wrong.*, so add other={}$",
    "lucky": "happens to do no harm with this input, so add other={}$",
    "rests": "rests on the 0 .*, so add other={}$",
    "says": "{}",
}


def check(kernel, target, *arguments, **options):
    """Checks a launch against the kernel's comments, and gives its faults."""
    with laneprobe.profile("Sanitize", target=target) as profile, contextlib.suppress(KernelFault):
        kernel[(1,)](*arguments, **options)
    numbered = enumerate(kernel.raw_src, kernel.starting_line_number)
    marks = {line: mark for line, text in numbered if (mark := re.search(r"# (\w+): (.*)", text))}
    found = {fault.place.frame.line: fault for fault in profile.faults() if fault.kind == "uninitialized"}
    assert found.keys() == marks.keys()
    for line, mark in marks.items():
        assert re.search(VERDICTS[mark[1]].format(re.escape(mark[2])), found[line].message), found[line].message
    return profile.faults()


def numbers(dtype=torch.float32):
    """Tensors of negative numbers, of positive ones and for results."""
    positive = torch.arange(256) % 5 + 2
    return (-positive).to(dtype), positive.to(dtype), torch.zeros(2048)


@triton.jit
def uses(negative, positive, out, n):
    i = tl.arange(0, 128)
    mask = i < n
    tl.store(out, tl.max(tl.load(negative + i, mask)))  # wrong: float("-inf")
    tl.store(out + 1, tl.min(tl.load(positive + i, mask)))  # wrong: float("inf")
    tl.store(out + 2, tl.max(tl.load(positive + i + 1, mask)))  # lucky: float("-inf")
    tl.store(out + 3, tl.max(tl.abs(tl.load(negative + i + 2, mask))))  # rests: 0
    tl.store(out + 4, tl.sum(tl.load(negative + i + 3, mask)))  # rests: 0
    tl.store(out + 5, tl.sum(tl.exp(tl.load(negative + i + 4, mask))))  # wrong: float("-inf")
    centred = tl.load(negative + i + 5, mask) + 4  # says: discard them with tl.where
    tl.store(out + 6, tl.sum(centred * centred))
    index = tl.load(positive + i + 6, mask).to(tl.int32)  # says: reach an address
    tl.store(out + 128 + i, tl.load(negative + index), mask)
    if tl.load(positive + n, n < 5) > 0:  # says: through a condition
        tl.store(out + 7, 1)
    r = tl.arange(0, 16)
    a = tl.load(negative + r[:, None] + r, r < n // 10)  # rests: 0
    b = tl.load(positive + r[:, None] + r, r[:, None] < n // 10)  # rests: 0
    tl.store(out + 256 + 16 * r[:, None] + r, tl.dot(a, b))

    tl.store(out + 8, tl.sum(tl.where(i >= n, 0, tl.load(negative + i + 7, mask))))
    tl.store(out + 9, tl.sum(tl.exp(9 * tl.load(negative + i + 8, mask)) * tl.load(positive + i + 9, mask, 0)))
    tl.store(out + 10, tl.max(tl.load(negative + i + 10, i < n + 28)))


@pytest.mark.parametrize("target", ["gfx942", "h100"])
def test_a_load_is_a_fault_only_if_its_masked_lanes_matter(target):
    first, *_ = check(uses, target, *(tensors := numbers()), 100)
    assert "element 0 is 0 and not -2" in first.message and first.argument == "out"
    assert first.store.frame.line == first.place.frame.line
    assert tensors[2][:3].tolist() == [0, 0, 6], "the program keeps the results that a GPU gives"


@triton.jit
def extremes(small, unsigned, wide, halves, out, n):
    i = tl.arange(0, 64)
    tl.store(out, tl.max(tl.load(small + i, i < n)))  # wrong: -128
    tl.store(out + 1, tl.min(tl.load(unsigned + i, i < n)))  # wrong: 255
    tl.store(out + 2, tl.argmax(tl.load(wide + i, i < n), 0))  # wrong: -9223372036854775808
    best = tl.full([64], -9, tl.float32)
    for start in range(0, 2 * n, 64):
        best = tl.maximum(best, tl.load(halves + start + i, start + i < 2 * n))  # wrong: float("-inf")
    tl.store(out + 3, tl.max(best))


def test_the_advice_suits_the_type():
    small, wide, halves = (numbers(dtype)[0] for dtype in (torch.int8, torch.int64, torch.bfloat16))
    check(extremes, "a100", small, numbers(torch.uint8)[1], wide, halves, torch.zeros(4), 50)


@triton.jit
def masked_alike(x, indices, out, rows, columns):
    row, column = tl.arange(0, 16), tl.arange(0, 32)
    mask = (row < rows)[:, None] & (column < columns)[None, :]
    tile = tl.load(x + tl.load(indices + row, row < rows)[:, None] + column, mask)
    tl.store(out + 600 + 32 * row[:, None] + column, (tile > 0) | ~(row < rows)[:, None], column < columns)
    tl.store(out + 32 * row[:, None] + column, tile * 2, mask)
    tl.store(out + 512 + row, tl.max(tl.where(column < columns, tile, -9), 1), row < rows)


def test_lanes_that_are_masked_alike_need_no_rerun(monkeypatch):
    monkeypatch.delattr(Reruns, "_run")
    x, _, out = numbers()
    assert not check(masked_alike, "h100", x, torch.arange(16), out, 11, 20)


@triton.jit
def after_the_loop(out, n):
    for start in range(0, n, 32):
        tl.store(out + start, 1)
    at = start + tl.arange(1, 5)  # says: (poison) reaches
    tl.store(out + at, 2, at < n)


@pytest.mark.parametrize("target", ["gfx942", "h100"])
def test_a_loops_variable_is_poison_after_it(target):
    check(after_the_loop, target, torch.zeros(256), 100)


@triton.jit
def padded(x, out, n):
    block = tl.make_block_ptr(x, (n,), (1,), (0,), (128,), (0,))
    tl.store(out, tl.max(tl.load(block, boundary_check=(0,))))  # says: set them to float("-inf") with tl.where
    tl.store(out + 1, tl.sum(tl.load(tl.advance(block, (1,)), boundary_check=(0,))))


@pytest.mark.skipif(not triton.__version__.startswith("3.6"), reason="later versions have no block pointers")
def test_a_block_pointers_padding_counts_only_where_zero_does_not_suit():
    x, _, out = numbers()
    check(padded, "h100", x, out, 100)


@triton.jit
def ragged_product(a, b, out, depth):
    r, total = tl.arange(0, 64), tl.zeros([64, 64], tl.float32)
    for start in range(0, depth, 64):
        left = tl.load(a + r[:, None] * depth + start + r, start + r < depth)  # says: hold stale data
        right = tl.load(b + (start + r[:, None]) * 64 + r)
        total = tl.dot(left, right, total)
    tl.store(out + r[:, None] * 64 + r, total)


@pytest.mark.skipif(triton.__version__.startswith("3.6"), reason="it does not load straight into LDS by default")
def test_a_load_straight_into_lds_gives_no_zeros(monkeypatch):
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "0")
    a, b, out = torch.ones(64, 208).half(), torch.ones(256, 64).half(), torch.zeros(64, 64)
    assert len(check(ragged_product, "gfx950", a, b, out, 208)) == 1 and out[0, 0] == 256


def test_a_kernel_cached_by_an_installation_that_is_gone_is_compiled_again_with_this_ones_libdevice(tmp_path):
    backend, earlier = make_backend(GPUTarget("cuda", 90, 32)), tmp_path / "libdevice.10.bc"
    metadata = {"extern_libs": [["libdevice", str(earlier)]]}
    assert options_of(backend, metadata).extern_libs == backend.parse_options({}).extern_libs
    earlier.touch()
    assert options_of(backend, metadata).extern_libs == (("libdevice", str(earlier)),)
