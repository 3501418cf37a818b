"""Repeats launches on streams and threads, in ranges and pauses, and with hooks.   warm_launches.py [STREAM]

It does all that twice, the second time with no warm launches. For each it prints a digest of the outputs, the calls of
a hook, and how many launches reached the session.
"""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import torch
import triton
import triton.language as tl

import laneprobe
from laneprobe.engines.nvidia import count_collector
from laneprobe.frontends.triton.warm_launches import WarmLaunches
from laneprobe.session.session import Session


@triton.jit
def strided(x_ptr, out_ptr, stride):
    at = tl.arange(0, 128)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride.to(tl.int32)))


@triton.jit
def gather(x_ptr, index_ptr, out_ptr):
    at = tl.arange(0, 128)
    tl.store(out_ptr + at, tl.load(x_ptr + tl.load(index_ptr + at)))


def launch_all(step):
    index.copy_(torch.arange(128) * (step % 5))
    torch.cuda.synchronize()
    for stride in 1.0, 4.0:
        strided[(1,)](x, out[step % 2], stride)
    gather[(1,)](x, index, out[2])
    torch.cuda.synchronize()
    digest.update(out.cpu().numpy().tobytes())


def counted(session, launch, usual=Session.launch):
    seen.append(launch.kernel.name)
    return usual(session, launch)


def everywhere():
    for step in range(40):
        launch_all(step)
    with laneprobe.range("outer"):
        launch_all(1)
        with ThreadPoolExecutor() as pool:
            pool.submit(launch_all, 2).result()
    laneprobe.pause()
    launch_all(3)
    laneprobe.resume()
    triton.knobs.runtime.launch_enter_hook.add(hooked.append)
    launch_all(4)
    triton.knobs.runtime.launch_enter_hook.remove(hooked.append)
    with patch.object(triton.runtime.driver.active, "get_current_stream", lambda device: stream):
        for step in range(5):
            launch_all(step)


Session.launch, count_collector._COLLECTED_SINGLY = counted, 4
x, index = torch.arange(1024.0, device="cuda"), torch.zeros(128, dtype=torch.int32, device="cuda")
out = torch.empty(3, 128, device="cuda")
stream = int(sys.argv[1]) if sys.argv[1:] else torch.cuda.Stream().cuda_stream
for _ in "warm", "cold":
    digest, seen, hooked = hashlib.sha256(), [], []
    out.zero_()
    everywhere()
    print(digest.hexdigest(), len(hooked), len(seen))
    WarmLaunches.run = lambda *_: False
