"""Compiled training steps with random weights.  python more_models.py swin|flex

`swin` is the first two stages of timm's Swin-T: many small kernels, so the host is the limit.
`flex` is a layer of `flex_attention` under a causal sliding window within packed documents.
"""
import sys

import torch
from torch import nn

name = sys.argv[1]
torch.manual_seed(0)

if name == "swin":
    import timm

    model = timm.create_model("swin_tiny_patch4_window7_224", depths=(2, 2), num_heads=(3, 6), drop_path_rate=0.0)
    images = torch.randn(8, 3, 224, 224, device="cuda", dtype=torch.bfloat16)
    labels = torch.randint(1000, (8,), device="cuda")
    loss_of = lambda: nn.functional.cross_entropy(model(images).float(), labels)
else:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    BATCH, LENGTH, HEADS, WIDTH, WINDOW = 2, 4096, 8, 64, 512
    model = nn.ModuleList([nn.Linear(HEADS * WIDTH, 3 * HEADS * WIDTH), nn.Linear(HEADS * WIDTH, HEADS * WIDTH)])
    tokens = torch.randn(BATCH, LENGTH, HEADS * WIDTH, device="cuda", dtype=torch.bfloat16)
    documents = torch.arange(LENGTH, device="cuda") // 1500
    is_seen = lambda batch, head, query, key: (query >= key) & (query - key < WINDOW) & (documents[query] == documents[key])
    mask = create_block_mask(is_seen, None, None, LENGTH, LENGTH, device="cuda")

    def loss_of():
        query, key, value = model[0](tokens).view(BATCH, LENGTH, 3, HEADS, WIDTH).permute(2, 0, 3, 1, 4)
        mixed = flex_attention(query, key, value, block_mask=mask).transpose(1, 2).flatten(2)
        return nn.functional.mse_loss(model[1](mixed).float(), tokens.float())

model = model.cuda().bfloat16()
loss_of = torch.compile(loss_of)
optimizer = torch.optim.SGD(model.parameters(), 1e-3)


def step():
    loss = loss_of()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


first = step().item()
for _ in range(20):
    step()
print(f"MODEL {name} first loss {first!r}")
