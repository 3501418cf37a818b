"""What the check has to know of PyTorch's operators, by name. In-place and foreach forms count as the plain one."""

import re
from enum import IntFlag, auto
from functools import cache


class Rule(IntFlag):
    """How `c/observer.cpp` treats an operator."""

    SKIPPED = auto()
    """It changes no value."""
    ALLOCATES = auto()
    """Its result is unwritten memory."""
    FILLED_ELSEWHERE = auto()
    """Its tensors get their values from outside the stream, as in a collective or in `torch.tensor`."""
    OVERWRITES = auto()
    """It does not read what it writes in place."""
    READS_NONE = auto()
    READS_FIRST = auto()
    """With `READS_NONE`: it takes only a shape or a dtype from its other tensors."""
    COPIES = auto()
    GIVES_FIRST = auto()
    """Its later results, such as attention's logsumexp, hold infinities or padding by design."""
    TO_HOST = auto()
    COUNTS_ONES = auto()
    """The logarithm of a mask is a mask, so the scan counts the ones of its input."""
    ALWAYS_TOLD = auto()
    CUSTOM = auto()
    """It is no operator of ATen's, so the operations inside it are checked too."""
    FILTERED_OUT = auto()
    ORDERS = auto()
    """If its result is no float, that may well be right for an input such as `log(0)`."""


_RULES = {
    Rule.SKIPPED: r"set|detach|requires_grad|record_stream|as_strided|t|transpose|(un)?squeeze|swap(axes|dims)|rename"
    r"|view|select|slice|expand|permute|retain_grad|is_pinned|_?pin_memory|_backward|_assert_\w+",
    Rule.ALLOCATES | Rule.READS_NONE: r"(new_)?empty(_like|_strided|_permuted)?|resize(_as)?",
    Rule.FILLED_ELSEWHERE: r"lift_fresh",
    Rule.OVERWRITES: r"copy|fill|zero|normal|uniform|bernoulli|random|exponential|cauchy|geometric|log_normal",
    Rule.READS_NONE: r"(zeros|ones|full|rand|randn|randint)_like|new_(zeros|ones|full)",
    Rule.READS_FIRST: r"to|type_as|(view|expand|reshape)_as",
    Rule.COPIES: r"to|_to_copy|type_as|copy|clone|contiguous|reshape(_as)?|flatten|cat|concat|stack|repeat|\w+_copy",
    Rule.GIVES_FIRST: r"\w*(attention|ctc_loss|batch_norm|_rnn|embedding_bag)(?!\w*backward)\w*",
    Rule.TO_HOST: r"item|_local_scalar_dense|is_nonzero",
    Rule.COUNTS_ONES: r"log(2|10)?",
    Rule.ORDERS: r"arg(max|min|sort)|eq|ne|[gl][te]|searchsorted|bucketize|to|_to_copy|type_as",
    Rule.ALWAYS_TOLD: r"_amp_\w+",
}
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "symm_mem", "_dtensor")
_BOOKKEEPING = ("profiler", "inductor", "prim", "streams", "fsdp")

SELECTING = re.compile(
    r"where|masked_\w+|nan_to_num|_?index\w*|gather|take\w*|embedding|scatter|tri[ul]|(constant_)?pad(_nd)?|flip|roll"
)
"""They pick among values, and compute none."""
SATURATING = re.compile(r"clamp\w*|clip|[af]?(min|max)(imum)?|hardtanh|relu6|sigmoid|tanh|exp|erf|atan|topk")
"""They give the right result for an input that overflowed."""
POLES = re.compile(r"div|true_divide|reciprocal|r?sqrt|log(2|10|1p)?|logit")
"""They give a NaN or an infinity for a small argument, and seldom by an overflow."""
PROBABILITIES = re.compile(r"_?softmax|sigmoid|exp")
"""Their zeros and ones come of rounding, and are no mask."""


@cache
def plain_name(operator: str) -> str:
    """`add` for `aten::add_` and for `aten::_foreach_add`."""
    return operator.partition("::")[2].removeprefix("_foreach_").removesuffix("_")


@cache
def rules_of(operator: str) -> Rule:
    namespace = operator.partition("::")[0]
    if namespace in _COLLECTIVES:
        return Rule.FILLED_ELSEWHERE | Rule.CUSTOM
    if namespace != "aten":
        return Rule.CUSTOM | (Rule.SKIPPED if namespace in _BOOKKEEPING else Rule.GIVES_FIRST)
    rules = Rule(sum(rule for rule, names in _RULES.items() if re.fullmatch(names, plain_name(operator))))
    # These write to a part of their tensor, and keep the rest.
    return rules & ~Rule.COPIES if plain_name(operator) == "index_copy" else rules


def works_on_lists(operator: str) -> bool:
    """Whether the tensors at each position of its lists have nothing to do with the others."""
    return operator.startswith(("aten::_foreach_", "aten::_fused_", "aten::_amp_foreach_"))
