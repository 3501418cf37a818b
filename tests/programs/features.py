"""Triton's less common ways to launch, each checked for its result.   python features.py NAME"""

import os
import sys
import threading

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def increment(x_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, tl.load(x_ptr + at) + 1)


@triton.jit(noinline=True)
def move_one(x_ptr, out_ptr, at):
    tl.store(out_ptr + at, tl.load(x_ptr + at) * 2)  # in a function that is not inlined


@triton.jit
def calls_twice(x_ptr, out_ptr):
    move_one(x_ptr, out_ptr, 2 * tl.program_id(0))
    move_one(x_ptr, out_ptr, 2 * tl.program_id(0) + 1)


@triton.jit
def from_table(table_ptr, out_ptr, BLOCK: tl.constexpr):
    source = tl.load(table_ptr + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    x = tl.load(source + tl.arange(0, BLOCK))  # through the table
    tl.store(out_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), x)


@triton.jit
def by_descriptor(source, destination, factors):
    destination.store([tl.program_id(0) * 32, 0], source.load([tl.program_id(0) * 32, 0]) * factors[0] + factors[1])


def autotune():
    configs = [triton.Config({"BLOCK": block}) for block in (256, 512)]
    tuned = triton.autotune(configs, key=[], restore_value=["x_ptr"])(increment)
    x = torch.zeros(4096, device="cuda")
    for _ in range(2):
        tuned[lambda meta: (4096 // meta["BLOCK"],)](x)
    assert (x == 2).all()


def noinline():
    x, out = torch.randn(16, device="cuda"), torch.zeros(16, device="cuda")
    calls_twice[(8,)](x, out)
    assert torch.equal(out, 2 * x)


def pointer_table():
    parts, out = [torch.randn(256, device="cuda") for _ in range(3)], torch.zeros(3, 256, device="cuda")
    from_table[(3,)](torch.tensor([part.data_ptr() for part in parts], device="cuda"), out, BLOCK=256)
    assert torch.equal(out, torch.stack(parts))


def descriptors():
    x, out = torch.randn(64, 32, device="cuda"), torch.zeros(64, 32, device="cuda")
    by_descriptor[(2,)](*(TensorDescriptor.from_tensor(tensor, [32, 32]) for tensor in (x, out)), (2.0, 3))
    assert torch.equal(out, 2 * x + 3)


def threads():
    def work(blocks):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(blocks * 256, device="cuda")
            for _ in range(20):
                increment[(blocks,)](x, BLOCK=256)
            right.append(bool((x == 20).all()))

    right = []
    workers = [threading.Thread(target=work, args=(blocks,)) for blocks in (1, 2, 3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert right == [True] * 3


def many():
    x = torch.zeros(256, device="cuda")
    for _ in range(100_000):
        increment[(1,)](x, BLOCK=256)
    assert (x == 100_000).all()


def fork():
    x = torch.zeros(1024, device="cuda")
    increment[(1,)](x, BLOCK=256)
    if (child := os.fork()) == 0:
        increment[(2,)](x, BLOCK=256)
        os._exit(0)
    os.waitpid(child, 0)
    increment[(4,)](x, BLOCK=256)


def prepared():
    x = torch.zeros(256, device="cuda")
    increment.warmup(x, BLOCK=256, grid=(1,))[(1, 1, 1)](x, 256)
    increment[(0,)](x, BLOCK=256)
    assert (x == 1).all()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
