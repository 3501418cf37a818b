"""Operations of flash-linear-attention against plain PyTorch in float64. The last chunk of each sequence is partial.

python fla_operations.py [NAME ...]
"""

import sys

import torch
import torch.nn.functional as F
from comparing import compare
from fla.ops.attn import parallel_attn
from fla.ops.delta_rule import fused_recurrent_delta_rule
from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gla import chunk_gla, fused_recurrent_gla
from fla.ops.hgrn import chunk_hgrn
from fla.ops.retention import chunk_retention
from fla.ops.rwkv6 import fused_recurrent_rwkv6
from fla.ops.simple_gla import chunk_simple_gla

BATCH, TIME, HEADS, KEYS, VALUES = 2, 75, 2, 32, 24
TOKENS = (BATCH, TIME, HEADS)
# Sequences of 9, 70 and 71 tokens, packed into one row.
STARTS = [0, 9, 79, BATCH * TIME]


def normal(*shape):
    return torch.randn(shape, device="cuda")


def tokens(dtype):
    q, k = F.normalize(normal(2, *TOKENS, KEYS), dim=-1)
    return q.to(dtype), k.to(dtype), normal(*TOKENS, VALUES).to(dtype)


def gates(*shape):
    return F.logsigmoid(normal(*shape)) / 8


def state():
    return normal(BATCH, HEADS, KEYS, VALUES)


def recurrence(q, k, v, memory=None, decay=None, beta=None, bonus=None):
    """Linear attention, a token at a time. `beta` makes it the delta rule, and `bonus` RWKV's."""
    memory = v.new_zeros(len(v), HEADS, KEYS, VALUES) if memory is None else memory
    outputs = []
    for t in range(q.shape[1]):
        query, key, value, before = q[:, t, :, :, None], k[:, t, :, :, None], v[:, t, :, None], memory
        if decay is not None:
            memory = memory * decay[:, t].exp().reshape(len(v), HEADS, -1, 1)
        if beta is not None:
            value = beta[:, t, :, None, None] * (value - (key * memory).sum(2, keepdim=True))
        memory = memory + key * value
        seen = memory if bonus is None else before + bonus[..., None] * key * value
        outputs.append((query * seen).sum(2) * KEYS**-0.5)
    return torch.stack(outputs, 1), memory


def packed_recurrence(*inputs):
    lengths = torch.tensor(STARTS).diff().tolist()
    parts = zip(*(x.split(lengths, 1) for x in inputs), strict=True)
    return torch.cat([recurrence(q, k, v, decay=g)[0] for q, k, v, g in parts], 1)


def retention(q, k, v):
    decay = (1 - 2.0 ** (-5 - torch.arange(HEADS, device="cuda", dtype=q.dtype))).log()
    return recurrence(q, k, v, decay=decay.expand(TOKENS))[0]


def gated_sum(x, g):
    sums = [x[:, 0]]
    for t in range(1, x.shape[1]):
        sums.append(sums[-1] * g[:, t].exp() + x[:, t])
    return torch.stack(sums, 1)


def attention(*inputs):
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in inputs), is_causal=True).transpose(1, 2)


def with_state(operation):
    return lambda *inputs: operation(*inputs[:-1], initial_state=inputs[-1], output_final_state=True)


def gated(q, k, v, g, memory):
    return recurrence(q, k, v, memory, g)


# Each name has what makes its inputs, the operation, and the reference.
OPERATIONS = {
    "chunk_gated_delta_rule": (
        lambda: (*tokens(torch.bfloat16), gates(*TOKENS), normal(*TOKENS).sigmoid(), state()),
        with_state(chunk_gated_delta_rule),
        lambda q, k, v, g, beta, memory: recurrence(q, k, v, memory, g, beta),
    ),
    "chunk_gla": (lambda: (*tokens(torch.float16), gates(*TOKENS, KEYS), state()), with_state(chunk_gla), gated),
    "chunk_simple_gla": (
        lambda: [x.flatten(0, 1)[None] for x in (*tokens(torch.float16), gates(*TOKENS))],
        lambda *inputs: chunk_simple_gla(*inputs, cu_seqlens=torch.tensor(STARTS, device="cuda")),
        packed_recurrence,
    ),
    "chunk_retention": (lambda: tokens(torch.bfloat16), chunk_retention, retention),
    "chunk_hgrn": (lambda: (normal(BATCH, 4 * TIME, 70), gates(BATCH, 4 * TIME, 70)), chunk_hgrn, gated_sum),
    "parallel_attn": (lambda: tokens(torch.float16), parallel_attn, attention),
    "fused_recurrent_gla": (
        lambda: (*tokens(torch.float32), gates(*TOKENS, KEYS), state()),
        with_state(fused_recurrent_gla),
        gated,
    ),
    "fused_recurrent_delta_rule": (
        lambda: (*tokens(torch.float32), normal(*TOKENS).sigmoid(), state()),
        with_state(fused_recurrent_delta_rule),
        lambda q, k, v, beta, memory: recurrence(q, k, v, memory, beta=beta),
    ),
    "fused_recurrent_rwkv6": (
        lambda: (*tokens(torch.float32), gates(*TOKENS, KEYS), normal(HEADS, KEYS)),
        fused_recurrent_rwkv6,
        lambda q, k, v, g, bonus: recurrence(q, k, v, decay=g, bonus=bonus)[0],
    ),
}

for name in sys.argv[1:] or OPERATIONS:
    torch.manual_seed(0)
    make_inputs, operation, reference = OPERATIONS[name]
    compare(name, operation, reference, [x.detach().requires_grad_() for x in make_inputs()])
