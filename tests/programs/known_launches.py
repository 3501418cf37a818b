"""Launches kernels again and again with other data, alignments, scalars and aliases.

It prints a digest of their outputs, and for each kernel how many launches had all probes.
"""

import hashlib
from collections import Counter

import torch
import triton
import triton.language as tl

from laneprobe.engines.gpu.kernel import GpuKernel
from laneprobe.engines.known import probes_all
from laneprobe.frontends.triton.warm_launches import WarmLaunches


@triton.jit(do_not_specialize=["n", "stride"], do_not_specialize_on_alignment=["x_ptr", "out_ptr"])
def scale(x_ptr, out_ptr, factor, n, stride):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out_ptr + at, factor * tl.load(x_ptr + at * stride, at < n, 0), at < n)


@triton.jit(do_not_specialize_on_alignment=["out_ptr"])
def ragged_gather(x_ptr, index_ptr, length_ptr, out_ptr):
    row, at = tl.program_id(0), tl.arange(0, 128)
    total = tl.zeros([128], tl.float32)
    for step in range(tl.load(length_ptr + row)):
        total += tl.load(x_ptr + tl.load(index_ptr + step * 128 + at))
    tl.store(out_ptr + row * 128 + at, total)


def count_full_launches():
    counts = Counter()
    if probes_all():
        WarmLaunches.run = lambda *_: False
    for kind in GpuKernel.__subclasses__():

        def probe_all(kernel, dispatch, launch, usual=kind._probe_all):
            counts[launch.kernel.name] += 1
            usual(kernel, dispatch, launch)

        kind._probe_all = probe_all
    return counts


def aligned(count):
    """Floats that start at a multiple of 256 bytes."""
    room = torch.zeros(count + 64, device="cuda")
    return room[-room.data_ptr() % 256 // 4 :][:count]


def main():
    torch.manual_seed(0)
    digest, x, other, out = hashlib.sha256(), aligned(4096), aligned(4096), aligned(4096)
    x.copy_(torch.rand(4096))
    scale[(1,)](x, other, 1.0, 1, 1)
    counts = count_full_launches()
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
            scale[(blocks,)](source, out, 1.5 + step, n, stride)
            digest.update(out.cpu().numpy().tobytes())
    index, lengths = (aligned(count).view(torch.int32) for count in (512, 2))
    # Two keys. The indices grow worse, and the last launch is like the first.
    for shift, stride, rows in (0, 1, (1, 2)), (0, 2, (0, 0)), (3, 2, (4, 1)), (3, 7, (1, 0)), (64, 1, (1, 2)):
        index.copy_(torch.arange(512) * stride)
        lengths.copy_(torch.tensor(rows))
        ragged_gather[(2,)](x, index, lengths, out[shift:])
        digest.update(out.cpu().numpy().tobytes())
    print(digest.hexdigest(), counts["scale"], counts["ragged_gather"])


if __name__ == "__main__":
    main()
