"""Opens ranges in every way that Python can. For each launch it prints its ranges and the state of capture.

ranges.py [CASE ...]
"""

import asyncio
import ctypes
import json
import os
import sys
import threading

import torch
import triton
import triton.language as tl

import laneprobe

HOSTILE = '=cmd|"x", <b>\x1b[31m\né'
data = torch.zeros(64 * 32, device="cuda")
state, cases = "start", {}


@triton.jit(do_not_specialize=["stride"])
def fill(x_ptr, stride):
    tl.store(x_ptr + tl.arange(0, 64) * stride, 1.0)


def launch(*ranges, stride=2):
    fill[(1,)](data, stride)
    print("launch", json.dumps([ranges, state, stride]), flush=True)


def case(function):
    cases[function.__name__] = function


def in_thread(function):
    (thread := threading.Thread(target=function)).start()
    thread.join()


@case
def plain():
    launch()
    with laneprobe.range("step"):
        launch("step")
        with laneprobe.range("forward"):
            launch("step", "forward", stride=32)
            launch("step", "forward", stride=32)
            in_thread(launch)
        with laneprobe.range(HOSTILE):
            launch("step", HOSTILE)
    with laneprobe.range("idle"):
        pass
    try:
        with laneprobe.range("raises"):
            raise KeyError
    except KeyError:
        launch()


@case
def decorated():
    @laneprobe.range("deep")
    def recurse(depth):
        return recurse(depth + 1) if depth < 2 else launch("deep", "deep", "deep") or depth

    @laneprobe.range("generator")
    def generate():
        launch("generator")
        try:
            assert (yield 1) == "sent"
            yield 2
        except KeyError:
            yield 3
        finally:
            launch("generator")

    @laneprobe.range("coroutine")
    async def wait():
        await asyncio.sleep(0)
        launch("coroutine")
        return 4

    async def beside():
        launch()

    async def both():
        return await asyncio.gather(wait(), beside())

    assert (recurse(0), recurse.__name__) == (2, "recurse")
    steps = generate()
    assert (next(steps), launch(), steps.send("sent"), steps.throw(KeyError())) == (1, None, 2, 3)
    steps.close()
    assert asyncio.run(both()) == [4, None]


@case
def pytorch():
    nvtx = torch.cuda.nvtx
    with nvtx.range("epoch {}", 3):
        launch("epoch 3")
        number = nvtx.range_start("started")
        nvtx.mark("moment")
    launch("started")
    in_thread(lambda: nvtx.range_end(number))
    assert nvtx.range_pop() < 0
    launch()


@case
def backward():
    class Filling(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x + 1)
        backward = staticmethod(lambda context, gradient: launch("backward") or gradient)

    loss = Filling.apply(torch.ones(4, device="cuda", requires_grad=True)).sum()
    with laneprobe.range("backward"):
        loss.backward()


@case
def paused():
    global state
    with laneprobe.range("step"):
        laneprobe.pause()
        laneprobe.pause()
        state = "paused"
        launch("step")
        in_thread(launch)
        laneprobe.resume()
        state = "resumed"
        launch("step")
    launch()


@case
def leaked():
    for number in range(70):
        torch.cuda.nvtx.range_push(str(number))
    launch(*map(str, range(32)), "...", *map(str, range(38, 70)))
    for _ in range(70):
        torch.cuda.nvtx.range_pop()


@case
def forked():
    with laneprobe.range("parent"):
        if not (child := os.fork()):
            with laneprobe.range("child"):
                launch("parent", "child")
            os._exit(0)
        os.waitpid(child, 0)
        launch("parent")


@case
def package():
    import nvtx

    with nvtx.annotate("default"), nvtx.annotate("größe", domain="solver", color="red", payload=3):
        launch("default", "solver:größe")
        nvtx.push_range("other", domain="mesh")
        number = nvtx.start_range("async", domain="solver")
    launch("mesh:other", "solver:async")
    nvtx.pop_range(domain="solver")
    nvtx.pop_range(domain="mesh")
    in_thread(lambda: nvtx.end_range(number))
    nvtx.annotate("decorated")(launch)("decorated")


@case
def roctx():
    global state
    old, new = ctypes.CDLL(os.environ.get("OLD_ROCTX", "libroctx64.so.4")), ctypes.CDLL("librocprofiler-sdk-roctx.so.1")
    assert (old.roctxRangePushA(b"old"), new.roctxRangePushA(b"new"), hasattr(old, "roctxProfilerPause")) == (0, 0, 0)
    with laneprobe.range("python"):
        launch("old", "new", "python")
    assert (old.roctxRangePop(), old.roctxRangePop()) == (0, -1)
    new.roctxProfilerPause(ctypes.c_uint64(0))
    state = "paused"
    launch("new")
    new.roctxProfilerResume(ctypes.c_uint64(0))
    state = "resumed"
    new.roctxRangePop()


@case
def many():
    """On a card, launches take a shorter way once there have been this many."""
    for _ in range(1100):
        launch()


for name in sys.argv[1:]:
    cases[name]()
assert data[:128:2].all()
