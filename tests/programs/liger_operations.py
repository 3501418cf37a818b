"""Operations of liger-kernel against plain PyTorch in float64, at sizes that fill no block.

python liger_operations.py DTYPE [NAME ...]
"""

import math
import sys

import torch
import torch.nn.functional as F
from comparing import compare
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.transformers import functional as liger

DTYPE = getattr(torch, sys.argv[1])
ROWS, WIDTH, WORDS = 21, 173, 523
EPSILON = 1e-6


def normal(*shape, scale=1.0):
    return (scale * torch.randn(shape, device="cuda")).to(DTYPE).requires_grad_()


def rows():
    return normal(3, ROWS // 3, WIDTH)


def labels():
    drawn = torch.randint(WORDS, (ROWS,), device="cuda")
    drawn[::5] = -100
    return drawn


def chances():
    return normal(ROWS, WORDS).detach().softmax(-1)


def log_chances():
    return chances().log().requires_grad_()


def angles(*shape):
    turns = torch.randn(shape, device="cuda").tile(2)
    return turns.cos().to(DTYPE), turns.sin().to(DTYPE)


def heads():
    return normal(2, 13, 5, 40).transpose(1, 2), normal(2, 13, 3, 40).transpose(1, 2)


def unit(x):
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def rotate(q, k, cos, sin):
    def turn(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return turn(q), turn(k)


def rotate_by_sections(q, k, *tables):
    mixed = (
        torch.cat([part[at % 3] for at, part in enumerate(table.split([4, 7, 9] * 2, -1))], -1) for table in tables
    )
    return rotate(q, k, *mixed)


def jensen_shannon(log_q, log_p):
    log_middle = torch.logaddexp(log_q, log_p) - math.log(2)
    return sum((log.exp() * (log - log_middle)).sum() for log in (log_q, log_p)) / 2 / len(log_q)


def sparsemax(x):
    sums = x.detach().sort(descending=True).values.cumsum(-1)
    kept = x > ((sums - 1) / torch.arange(1, x.shape[-1] + 1, device="cuda")).amax(-1, keepdim=True)
    return (x - ((x * kept).sum(-1, keepdim=True) - 1) / kept.sum(-1, keepdim=True)) * kept


def neighbourhood_attention(q, k, v):
    at = torch.arange(q.shape[2], device="cuda")
    return F.scaled_dot_product_attention(q, k, v, (at[:, None] - at).abs() <= 3)


def multi_token_attention(scores, weight):
    causal = torch.ones(scores.shape[-2:], dtype=torch.bool, device="cuda").tril()
    return F.conv2d(scores.masked_fill(~causal, -torch.inf).softmax(-1), weight) * causal


def attention_residual(values, query, weight):
    return ((unit(values) * weight @ query).softmax(0)[..., None] * values).sum(0)


# Each name has what makes its inputs, the operation, and the reference.
OPERATIONS = {
    "rms_norm": (
        lambda: (rows(), normal(WIDTH)),
        lambda x, w: liger.liger_rms_norm(x, w, EPSILON),
        lambda x, w: unit(x) * w,
    ),
    "fused_add_rms_norm": (
        lambda: (rows(), rows(), normal(WIDTH)),
        lambda x, r, w: liger.liger_fused_add_rms_norm(x, r, w, EPSILON, 1.0, "gemma"),
        lambda x, r, w: (unit(x + r) * (1 + w), x + r),
    ),
    "modulated_rms_norm": (
        lambda: (rows(), normal(WIDTH), rows(), rows()),
        liger.liger_modulated_rms_norm,
        lambda x, w, scale, shift: unit(x) * w * (1 + scale) + shift,
    ),
    "layer_norm": (
        lambda: (rows(), normal(WIDTH), normal(WIDTH)),
        lambda x, w, b: liger.liger_layer_norm(x, w, b, EPSILON),
        lambda x, w, b: F.layer_norm(x, (WIDTH,), w, b, EPSILON),
    ),
    "group_norm": (
        lambda: (normal(3, 6, WIDTH), normal(6), normal(6)),
        lambda x, w, b: liger.liger_group_norm(x, w, b, 6, 2, EPSILON),
        lambda x, w, b: F.group_norm(x, 2, w, b, EPSILON),
    ),
    "poly_norm": (
        lambda: (rows(), normal(3), normal()),
        liger.liger_poly_norm,
        lambda x, w, b: w[0] * unit(x**3) + w[1] * unit(x**2) + w[2] * unit(x) + b,
    ),
    "dyt": (
        lambda: (rows(), normal(1), normal(WIDTH), normal(WIDTH)),
        liger.liger_dyt,
        lambda x, alpha, gamma, beta: gamma * (alpha * x).tanh() + beta,
    ),
    "swiglu": (lambda: (rows(), rows()), liger.liger_swiglu, lambda a, b: F.silu(a) * b),
    "geglu": (lambda: (rows(), rows()), liger.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b),
    "relu_squared": (lambda: (rows(),), liger.liger_relu_squared, lambda x: x.relu().square()),
    "softmax": (lambda: (rows(),), liger.liger_softmax, lambda x: x.softmax(-1)),
    "sparsemax": (lambda: (rows(),), liger.liger_sparsemax, sparsemax),
    "rope": (lambda: (*heads(), *angles(1, 13, 20)), liger.liger_rope, rotate),
    "qwen2vl_mrope": (
        lambda: (*heads(), *angles(3, 2, 13, 20)),
        lambda *inputs: liger.liger_qwen2vl_mrope(*inputs, [4, 7, 9]),
        rotate_by_sections,
    ),
    "embedding": (
        lambda: (normal(31, 23), torch.randint(31, (3, 15), device="cuda")),
        LigerEmbeddingFunction.apply,
        lambda table, at: table[at],
    ),
    "cross_entropy": (
        lambda: (normal(ROWS, WORDS), labels()),
        lambda x, y: liger.liger_cross_entropy(x, y, label_smoothing=0.1, softcap=5.0),
        lambda x, y: F.cross_entropy(5 * (x / 5).tanh(), y, label_smoothing=0.1),
    ),
    "fused_linear_cross_entropy": (
        lambda: (normal(ROWS, WIDTH), normal(WORDS, WIDTH, scale=0.1), labels(), normal(WORDS)),
        liger.liger_fused_linear_cross_entropy,
        lambda x, w, y, b: F.cross_entropy(F.linear(x, w, b), y),
    ),
    "kl_div": (
        lambda: (log_chances(), chances()),
        lambda x, y: liger.liger_kl_div(x, y, reduction="batchmean"),
        lambda x, y: F.kl_div(x, y, reduction="batchmean"),
    ),
    "jsd": (lambda: (log_chances(), log_chances().detach()), liger.liger_jsd, jensen_shannon),
    "fused_linear_jsd": (
        lambda: (
            *(normal(ROWS, WIDTH), normal(WORDS, WIDTH, scale=0.05)),
            *(normal(ROWS, 37).detach(), normal(WORDS, 37, scale=0.1).detach()),
        ),
        liger.liger_fused_linear_jsd,
        lambda x, w, y, v: jensen_shannon((x @ w.T).log_softmax(-1), (y @ v.T).log_softmax(-1)),
    ),
    "tvd": (
        lambda: (chances().requires_grad_(), chances()),
        lambda p, q: liger.liger_tvd(p, q, reduction="batchmean"),
        lambda p, q: (p - q).abs().sum() / 2 / ROWS,
    ),
    "multi_token_attention": (
        lambda: (normal(2, 3, 19, 19), normal(2, 3, 1, 1)),
        liger.liger_multi_token_attention,
        multi_token_attention,
    ),
    "neighborhood_attention": (
        lambda: [normal(1, 2, 37, 24) for _ in range(3)],
        liger.liger_fused_neighborhood_attention,
        neighbourhood_attention,
    ),
    "attn_res": (
        lambda: (normal(3, 2, 5, WIDTH), normal(WIDTH, scale=0.1), normal(WIDTH)),
        liger.liger_attn_res,
        attention_residual,
    ),
}

for name in sys.argv[2:] or OPERATIONS:
    torch.manual_seed(0)
    make_inputs, operation, reference = OPERATIONS[name]
    compare(name, operation, reference, make_inputs())
