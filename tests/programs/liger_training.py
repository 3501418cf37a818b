"""A user's script: trains a small language model made of Liger's layers, and the same model in plain PyTorch."""

import torch
import torch.nn.functional as F
from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss, LigerRMSNorm
from liger_kernel.transformers.functional import liger_swiglu
from torch import nn

WORDS, WIDTH, HIDDEN = 300, 64, 256


class Model(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.fused = fused
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.norm = (LigerRMSNorm if fused else nn.RMSNorm)(WIDTH, eps=1e-6)
        self.up, self.down, self.head = nn.Linear(WIDTH, 2 * HIDDEN), nn.Linear(HIDDEN, WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens, labels):
        x = self.embed(tokens)
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        x = (x + self.down(liger_swiglu(gate, value) if self.fused else F.silu(gate) * value)).flatten(0, 1)
        if self.fused:
            return LigerFusedLinearCrossEntropyLoss()(self.head.weight, x, labels.flatten(), self.head.bias)
        return F.cross_entropy(self.head(x), labels.flatten())


assert torch.cuda.is_available()
for fused in (True, False):
    torch.manual_seed(0)
    model, tokens = Model(fused).to("cuda"), torch.randint(WORDS, (2, 17), device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
    losses = []
    for _ in range(3):
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = model(tokens[:, :-1], tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(*losses)
