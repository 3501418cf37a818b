"""An autotuned kernel whose configurations cost what can be worked out by hand. It prints the winner's stride."""

import torch
import triton
import triton.language as tl


@triton.autotune(
    [
        triton.Config({"STRIDE": 3}),
        triton.Config({"STRIDE": 32}),
        triton.Config({"STRIDE": 1}),
        triton.Config({"STRIDE": 1}, num_stages=7),
    ],
    key=["blocks"],
    reset_to_zero=["out_ptr"],
    cache_results=True,
)
@triton.jit(do_not_specialize=["blocks"])
def total(x_ptr, out_ptr, blocks, SHAPE: tl.constexpr, STRIDE: tl.constexpr):
    tl.static_assert(STRIDE != 3)
    at = tl.program_id(0) * SHAPE[0] + tl.arange(0, SHAPE[0])
    tl.atomic_add(out_ptr + at, tl.load(x_ptr + at * STRIDE))  # the load


for blocks in (2, 2, 4):
    x, out = torch.ones(blocks * 256 * 32, device="cuda"), torch.zeros(blocks * 256, device="cuda")
    total[(blocks,)](x, out, blocks, (256, 1))
    assert (out == 1).all()
print(total.best_config.kwargs["STRIDE"])
