"""Launches kernels with other data, alignments, scalars and aliases: first as usual, and then with all probes.

python known_launches.py nvidia|amd|real

Each time it prints a digest of their outputs, how many kernels used a proof, and how many launches of each took all
probes from the engine. On NVIDIA it ends in a crash. LANEPROBE_SEEDS=1000-1019 adds random kernels.
"""

import hashlib
import os
import runpy
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.language as tl

sys.path.append(str(Path(__file__).parents[1]))
from random_kernels import random_kernel
from same_counts import count_known_launches

FIRST, *_, LAST = 2 * [int(end) for end in (os.environ.get("LANEPROBE_SEEDS") or "1-0").split("-")]
GPU, CAPTURING_STREAM = sys.argv[1], 99


@triton.jit(do_not_specialize=["n", "stride"], do_not_specialize_on_alignment=["x_ptr", "out_ptr"])
def scale(x_ptr, out_ptr, factor, n, stride):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out_ptr + at, factor * tl.load(x_ptr + at * stride, at < n, 0), at < n)


@triton.jit(do_not_specialize_on_alignment=["out_ptr"])
def ragged_gather(x_ptr, index_ptr, length_ptr, out_ptr):
    row, at = tl.program_id(0), tl.arange(0, 128)
    total = tl.zeros([128], tl.float32)
    for step in tl.range(tl.load(length_ptr + row), loop_unroll_factor=1):
        total += tl.load(x_ptr + tl.load(index_ptr + step * 128 + at))
    tl.store(out_ptr + row * 128 + at, total)


@contextmanager
def replayed():
    """Captures the launches into a graph, and replays it. The simulated GPU runs them once, as they are captured."""
    if GPU == "real":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield
        for _ in range(3):
            graph.replay()
    else:
        with patch.object(triton.runtime.driver.active, "get_current_stream", lambda device: CAPTURING_STREAM):
            yield


def aligned(count):
    """Floats that start at a multiple of 256 bytes."""
    room = torch.zeros(count + 64, device="cuda")
    return room[-room.data_ptr() % 256 // 4 :][:count]


def launch_all(x, other, out, index, lengths):
    """Yields after each launch that has ended."""
    for step in range(3):
        # Five keys: the factor, the tensor and a shift by whole lines do not matter.
        for source, blocks, n, stride in (
            (x, 2, 256, 1),
            (other[32 * step :], 2, 256, 1),
            (out, 2, 256, 1),
            (x[1:], 2, 256, 1),
            (x, 2, 200, 1),
            (x, 2, 256, 3),
            (x, 1, 256, 1),
        ):
            yield scale[(blocks,)](source, out, 1.5 + step, n, stride)
    # Two keys. The indices grow worse, and the last launch is like the first.
    for shift, stride, rows in (0, 1, (1, 2)), (0, 2, (0, 0)), (3, 2, (4, 1)), (3, 7, (1, 0)), (64, 1, (1, 2)):
        index.copy_(torch.arange(512) * stride)
        lengths.copy_(torch.tensor(rows))
        yield ragged_gather[(2,)](x, index, lengths, out[shift:])
    if GPU != "amd":
        with replayed():
            # A key that is first seen in a graph stays unknown.
            for stride in 1, 3, 5, 5:
                scale[(2,)](x, out, 2.0, 256, stride)
                ragged_gather[(2,)](x, index, lengths, out)


def launch_random(seed, room):
    """Each launch has the kernel's data in another order, and one has it at other addresses."""
    kernel, draws = random_kernel(seed, "amd" if GPU == "amd" else "nvidia"), np.random.default_rng(seed)
    (path := Path(folder.name, f"seed_{seed}.py")).write_text(kernel.finish()[0])
    function = runpy.run_path(str(path))["kernel"]
    for start in 0, 0, 16, 256:
        values = []
        for value in kernel.arguments.values():
            if isinstance(value, np.ndarray):
                data = torch.from_numpy(draws.permutation(value.ravel()).view(np.uint8))
                value = room[start : start + len(data)].copy_(data).view(getattr(torch, value.dtype.name))
                start += len(data) + -len(data) % 256
            values.append(value)
        function[kernel.shape[:1]](*values, **kernel.options)


folder, room = tempfile.TemporaryDirectory(), aligned(1 << 21).view(torch.uint8)
x, other, out = (aligned(4096) for _ in range(3))
index, lengths = (aligned(count).view(torch.int32) for count in (512, 2))
x.copy_(torch.rand(4096))
full, proofs = count_known_launches()
for os.environ["LANEPROBE_PROBE_ALL"] in "01":
    digest = hashlib.sha256()
    for anew in scale.device_caches, ragged_gather.device_caches, full, proofs:
        anew.clear()
    out.zero_()
    for _ in launch_all(x, other, out, index, lengths):
        digest.update(out.cpu().numpy().tobytes())
    print(digest.hexdigest(), len(proofs), full["scale"], full["ragged_gather"], flush=True)
    for seed in range(FIRST, LAST + 1):
        launch_random(seed, room)
folder.cleanup()
if GPU != "amd":
    torch.cuda.synchronize()
    os.kill(os.getpid(), signal.SIGKILL)
