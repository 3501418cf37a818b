"""A compiled model with library calls and a graph break. Prints its losses, and what `torch.compile` compiled."""

import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters

torch.manual_seed(0)
first, second = (torch.nn.Linear(64, 64).cuda().half() for _ in range(2))


@torch.compile(mode="reduce-overhead")
def model(x):
    hidden = first(x).relu().view(1, 2, 64, 32)
    torch._dynamo.graph_break()
    hidden = F.scaled_dot_product_attention(hidden, hidden, hidden, is_causal=True)
    return second(hidden.reshape(64, 64)).float().square().mean()


for _ in range(4):
    (loss := model(torch.randn(64, 64, device="cuda").half())).backward()
    print("result", loss.item().hex(), first.weight.grad.float().abs().sum().item().hex()[:7])
    first.zero_grad(), second.zero_grad()
print("result", dict(counters["frames"]), dict(counters["stats"]), counters["inductor"]["cudagraph_skips"])
