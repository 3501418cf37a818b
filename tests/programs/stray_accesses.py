"""Accesses that leave their tensor, and correct ones that look as if they did.   python stray_accesses.py [NAME ...]"""

import torch
import triton
import triton.language as tl
from cases import ON_NVIDIA, case, ones, only_if, run, story, with_one
from triton.tools.tensor_descriptor import TensorDescriptor

HUGE = torch.empty(2**31 + 256, dtype=torch.int8, device="cuda")
HUGE[-256:] = 7
IS_OLDEST = triton.__version__.startswith("3.6.")
with_block_pointers = only_if(IS_OLDEST)
# Triton 3.6 cannot compile that for AMD.
with_selected_pointers = only_if(ON_NVIDIA or not IS_OLDEST)


def side_by_side(*lengths):
    """Tensors of ones with a storage each, and not a byte between them."""
    storage, start = ones(sum(lengths)).untyped_storage(), 0
    for length in lengths:
        yield ones(0).set_(storage[start : start + 4 * length])
        start += 4 * length


@case(ones(1024)[512:528], ones())
@triton.jit
def view_within_storage(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at - 100)  # fault: outside-view
    tl.store(out_ptr + at, x)


@case(ones(300)[100:110], ones())
@triton.jit
def view_past_storage(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(ones(300)[3:], ones())
@triton.jit
def view_before_storage(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at - 4)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(ones(1).expand(256), ones())
@triton.jit
def expanded_as_if_dense(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(*ones(512).split(256))
@triton.jit
def one_storage_twice(low_ptr, high_ptr):
    at = tl.arange(0, 256)
    x = tl.load(high_ptr - 256 + at)  # fault: outside-view
    tl.store(high_ptr + at, x + tl.load(low_ptr + at))


@case(*ones(512).split(256))
@triton.jit
def past_one_storage_twice(low_ptr, high_ptr):
    at = tl.arange(0, 256)
    tl.store(high_ptr + at + 1, tl.load(low_ptr + at))  # fault: out-of-bounds


@case(*side_by_side(256, 256), 256)
@triton.jit
def back_from_the_end(x_ptr, out_ptr, n):
    """The end of one is the start of the other."""
    at, end = tl.arange(0, 256), x_ptr + n
    tl.store(out_ptr + at, tl.load(end - 1 - at))


@case(ones(), ones(), 1 << 30)
@triton.jit
def wild_but_masked(x_ptr, out_ptr, stride):
    at = tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(x_ptr + at.to(tl.int64) * stride, mask=at == 0, other=0.0))


@case(ones(0), ones(), 0)
@triton.jit
def empty_and_masked(x_ptr, out_ptr, n):
    at = tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n, other=0.0))


@case(ones(0), ones())
@triton.jit
def empty_and_read(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(ones(4095, dtype=torch.uint8), then=lambda out: (out == 2).all())
@triton.jit
def one_byte_over(out_ptr):
    tl.store(out_ptr + tl.arange(0, 4096), 2)  # fault: out-of-bounds


@case(ones(1023, dtype=torch.int8), ones(dtype=torch.int32))
@triton.jit
def word_across_the_end(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr.to(tl.pointer_type(tl.int32)) + at)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(ones(2045, dtype=torch.float16), ones(2048), then=lambda x, out: (out[:2045] == 2).all())
@triton.jit
def half_tail(x_ptr, out_ptr):
    at = tl.arange(0, 2048)
    x = tl.load(x_ptr + at)  # fault: out-of-bounds
    tl.store(out_ptr + at, x + 1)


@case(ones(1001, dtype=torch.int8), ones(1001, dtype=torch.float16), 1001)
@triton.jit
def masked_odd_tails(x_ptr, out_ptr, n):
    at = tl.arange(0, 2048)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n).to(tl.float16), mask=at < n)


@case(*side_by_side(1002, 1024), then=lambda out, neighbour: (out == 2).all() and (neighbour == 1).all())
@triton.jit
def partly_stray_vector(out_ptr, neighbour_ptr):
    tl.store(out_ptr + tl.arange(0, 1024), 2.0)  # fault: out-of-bounds


@case(ones(3, 5, 256), grid=(2, 5, 2))
@triton.jit
def grid_too_large(out_ptr):
    row = (tl.program_id(2) * 2 + tl.program_id(0)) * 5 + tl.program_id(1)
    tl.store(out_ptr + row * 256 + tl.arange(0, 256), 2.0)  # fault: out-of-bounds


@case(*side_by_side(250, 256), then=lambda out, neighbour: (out == 2).all() and (neighbour == 1).all())
@triton.jit
def stray_atomic(out_ptr, neighbour_ptr):
    tl.atomic_add(out_ptr + tl.arange(0, 256), 1.0)  # fault: out-of-bounds


@case(ones(2, dtype=torch.int32), grid=(3,))
@triton.jit
def stray_lock(lock_ptr):
    tl.atomic_cas(lock_ptr + tl.program_id(0), 1, 2)  # fault: out-of-bounds


@case(ones(251, dtype=torch.float16), 251, then=lambda out, n: (out == 2).all())
@triton.jit
def masked_atomic(out_ptr, n):
    at = tl.arange(0, 256)
    tl.atomic_add(out_ptr + at, 1.0, mask=at < n)


@with_selected_pointers
@case(ones(100), ones(), ones(), 100)
@triton.jit
def chosen_by_where(short_ptr, long_ptr, out_ptr, n):
    at = tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(tl.where(at < n, short_ptr + at, long_ptr + at)))


@with_selected_pointers
@case(*side_by_side(100, 256), ones(), 103)
@triton.jit
def badly_chosen_by_where(short_ptr, long_ptr, out_ptr, n):
    at = tl.arange(0, 256)
    x = tl.load(tl.where(at < n, short_ptr + at, long_ptr + at))  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(ones(256), ones(512), grid=(2,))
@triton.jit
def chosen_by_if(short_ptr, long_ptr):
    if tl.program_id(0) == 0:  # noqa: SIM108
        out_ptr = short_ptr
    else:
        out_ptr = long_ptr
    tl.store(out_ptr + tl.program_id(0) * 256 + tl.arange(0, 256), 2.0)


@case(*side_by_side(256, 512), grid=(2,))
@triton.jit
def badly_chosen_by_if(short_ptr, long_ptr):
    if tl.program_id(0) == 1:  # noqa: SIM108
        out_ptr = short_ptr
    else:
        out_ptr = long_ptr
    tl.store(out_ptr + tl.program_id(0) * 256 + tl.arange(0, 256), 2.0)  # fault: out-of-bounds


@case(ones(5, 256), ones(), 5)
@triton.jit
def advanced_in_a_loop(x_ptr, out_ptr, rows):
    row, total = x_ptr + tl.arange(0, 256), tl.zeros((256,), tl.float32)
    for _ in range(rows):
        total += tl.load(row)
        row += 256
    tl.store(out_ptr + tl.arange(0, 256), total)


@case(*side_by_side(5 * 256, 1024), 7)
@triton.jit
def advanced_too_far(x_ptr, out_ptr, rows):
    row, total = x_ptr + tl.arange(0, 256), tl.zeros((256,), tl.float32)
    for _ in range(rows):
        total += tl.load(row)  # fault: out-of-bounds
        row += 256
    tl.store(out_ptr + tl.arange(0, 256), total)


@case(ones(), ones(), 5, then=lambda a, b, steps: (b == 6).all())
@triton.jit
def swapped_in_a_loop(a_ptr, b_ptr, steps):
    at = tl.arange(0, 256)
    for _ in range(steps):
        tl.store(b_ptr + at, tl.load(a_ptr + at) + 1)
        a_ptr, b_ptr = b_ptr, a_ptr


@case(ones(), ones(), 64)
@triton.jit
def through_an_integer(x_ptr, out_ptr, shift):
    at = tl.arange(0, 256)
    moved = (x_ptr.to(tl.int64) + 4 * shift).to(tl.pointer_type(tl.float32))
    tl.store(out_ptr + at, tl.load(moved + at - shift))


@with_block_pointers
@case(ones(30, 32), ones(32, 32), 30)
@triton.jit
def checked_block_pointer(x_ptr, out_ptr, rows):
    tile = tl.make_block_ptr(x_ptr, (rows, 32), (32, 1), (0, 0), (32, 32), (1, 0))
    x = tl.load(tile, boundary_check=(0,), padding_option="zero")
    tl.store(tl.make_block_ptr(out_ptr, (32, 32), (32, 1), (0, 0), (32, 32), (1, 0)), x)


@with_block_pointers
@case(ones(30, 32), ones(32, 32), 30)
@triton.jit
def unchecked_block_pointer(x_ptr, out_ptr, rows):
    tile = tl.make_block_ptr(x_ptr, (rows, 32), (32, 1), (0, 0), (32, 32), (1, 0))
    x = tl.load(tile)  # fault: out-of-bounds
    tl.store(tl.make_block_ptr(out_ptr, (32, 32), (32, 1), (0, 0), (32, 32), (1, 0)), x)


@case(*(TensorDescriptor.from_tensor(ones(30, 32), [32, 32]) for _ in range(2)))
@triton.jit
def descriptors_check_themselves(source, destination):
    destination.store([0, 0], source.load([0, 0]))


@case((ones(), 3, ones(255)), ones())
@triton.jit
def in_a_tuple(parts, out_ptr):
    at = tl.arange(0, 256)
    x = tl.load(parts[0] + at) * parts[1]
    y = tl.load(parts[2] + at)  # fault: out-of-bounds
    tl.store(out_ptr + at, x + y)


@triton.jit
def fetch(pointer):
    return tl.load(pointer + tl.arange(0, 256))  # fault: out-of-bounds


@case(ones(), ones(255), ones())
@triton.jit
def in_an_inlined_callee(x_ptr, y_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 256), fetch(x_ptr) + fetch(y_ptr))


@triton.jit(noinline=True)
def put(pointer, at):
    tl.store(pointer + at, 2.0)  # fault: out-of-bounds


@case(ones(4), ones(3), grid=(4,), then=lambda a, b: (a == 2).all() and (b == 2).all())
@triton.jit
def in_a_noinline_callee(long_ptr, short_ptr):
    put(long_ptr, tl.program_id(0))
    put(short_ptr, tl.program_id(0))


@case(ones(50), with_one(49, dtype=torch.int32), ones())
@triton.jit
def good_gather(x_ptr, index_ptr, out_ptr):
    at = tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(x_ptr + tl.load(index_ptr + at)))


@case(ones(50), with_one(-100, dtype=torch.int64), ones())
@triton.jit
def gather_of_an_ignored_label(x_ptr, index_ptr, out_ptr):
    at = tl.arange(0, 256)
    index = tl.load(index_ptr + at)
    x = tl.load(x_ptr + index)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@case(with_one(2**40, dtype=torch.int64), ones(50))
@triton.jit
def scatter_far_away(index_ptr, out_ptr):
    index = tl.load(index_ptr + tl.arange(0, 256))
    tl.store(out_ptr + index, 2.0)  # fault: out-of-bounds


@case(ones(64, 128, dtype=torch.float16), ones(120, 64, dtype=torch.float16), ones(64, 64), 128)
@triton.jit
def pipelined_product(a_ptr, b_ptr, out_ptr, depth):
    side, step, total = tl.arange(0, 64), tl.arange(0, 32), tl.zeros((64, 64), tl.float32)
    for start in range(0, depth, 32):
        a = tl.load(a_ptr + side[:, None] * depth + start + step)
        b = tl.load(b_ptr + (start + step[:, None]) * 64 + side)  # fault: out-of-bounds
        total = tl.dot(a, b, total)
    tl.store(out_ptr + side[:, None] * 64 + side, total)


@case(HUGE, ones(3, 256, dtype=torch.int8), 2**30, grid=(3,), then=lambda x, out, stride: (out[2] == 7).all())
@triton.jit
def wide_offsets(x_ptr, out_ptr, stride):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, 256)
    tl.store(out_ptr + row * 256 + at, tl.load(x_ptr + row * stride + at))


@case(HUGE, ones(3, 256, dtype=torch.int8), 2**30, grid=(3,))
@triton.jit
def narrow_offsets(x_ptr, out_ptr, stride):
    row, at = tl.program_id(0), tl.arange(0, 256)
    x = tl.load(x_ptr + row * stride + at)  # fault: out-of-bounds
    tl.store(out_ptr + row * 256 + at, x)


@case(ones(8, 256), with_one(2**23, 2, at=1, dtype=torch.int32), ones(512), grid=(2,))
@triton.jit
def wrapped_in_a_small_table(table_ptr, row_ptr, out_ptr):
    row, at = tl.load(row_ptr + tl.program_id(0)), tl.arange(0, 256)
    x = tl.load(table_ptr + row * 256 + at)  # fault: out-of-bounds
    tl.store(out_ptr + tl.program_id(0) * 256 + at, x)


@case(ones(), with_one(-(2**30), dtype=torch.int32), ones())
@triton.jit
def far_index_without_a_product(x_ptr, index_ptr, out_ptr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(x_ptr + tl.load(index_ptr + at))  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@triton.jit
def shifted(x_ptr, out_ptr, shift):
    at = tl.arange(0, 256)
    x = tl.load(x_ptr + at + shift)  # fault: out-of-bounds
    tl.store(out_ptr + at, x)


@story
def each_launch_has_its_own_bounds():
    for length in (300, 258, 300, 257, 259):
        shifted[(1,)](ones(length), ones(), 3)


@only_if(ON_NVIDIA)
@case(ones(2048), ones(1024), 3)
@triton.jit
def false_multiple_of(x_ptr, out_ptr, start):
    at = tl.arange(0, 1024)
    x = tl.load(x_ptr + tl.multiple_of(start * 3, 16) + at)  # fault: misaligned
    tl.store(out_ptr + at, x)


run()
