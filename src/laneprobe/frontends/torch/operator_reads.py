"""What each of PyTorch's operators does with the elements of its arguments."""

from functools import cache
from typing import NamedTuple

import torch

_NO_READ = {"set", "resize", "resize_as", "detach", "as_strided", "squeeze", "unsqueeze", "t", "transpose"}
_OVERWRITE = {
    "copy", "fill", "zero", "normal", "uniform", "random", "bernoulli", "exponential", "geometric", "cauchy",
    "log_normal", "_foreach_zero", "_foreach_copy",
}  # fmt: skip
"""In place, these do not read their first argument, and those above only change its shape."""
_ACCUMULATE = {"index_put", "_index_put_impl", "put", "index_add", "index_reduce", "scatter_add", "scatter_reduce"}
_MOVE = _ACCUMULATE | {
    "clone", "copy", "_to_copy", "type_as", "_unsafe_view", "cat", "concat", "concatenate", "stack", "hstack", "vstack",
    "index", "_unsafe_index", "index_select", "gather", "take", "take_along_dim", "embedding", "masked_select", "where",
    "index_copy", "index_fill", "masked_fill", "masked_scatter", "scatter", "fill_diagonal", "tril", "triu", "diag",
    "diag_embed", "flip", "roll", "repeat", "repeat_interleave", "tile", "pad", "constant_pad_nd", "slice_scatter",
    "select_scatter", "as_strided_scatter", "diagonal_scatter", "slice_backward", "select_backward",
}  # fmt: skip
_DECIDING = {"index", "indices", "mask", "condition", "repeats"}
_TO_NUMBERS = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose", "_assert_async"}
"""Of the operators that give no tensor, these alone read elements."""
_HIDE_NAN = {
    "nan_to_num", "nansum", "nanmean", "nanmedian", "fmax", "fmin", "sign", "sgn", "heaviside", "histc", "topk",
    "kthvalue", "eq", "ne", "lt", "le", "gt", "ge",
}  # fmt: skip
_PRODUCTS = {"mul", "bitwise_and", "logical_and", "__and__", "__iand__"}


class Reads(NamedTuple):
    """The lists have the positions of arguments."""

    name: str
    deciding: list[int]
    """Indices and masks."""
    moved: list[int]
    """Those whose elements are only viewed, copied, converted or left out."""
    computed: list[int]
    written: list[int]
    may_accumulate: bool
    hides_nan: bool
    """A NaN may change its floats without showing in them."""
    masks: bool


@cache
def reads_of(operator: str, overload: str) -> Reads:
    """For a name such as `aten::add_`."""
    name, schema = operator.partition("::")[2], torch._C._get_schema(operator, overload)
    verb = name if name.endswith("__") else name.removesuffix("_")
    tensors = {at: parameter for at, parameter in enumerate(schema.arguments) if "Tensor" in str(parameter.type)}
    written = [at for at, parameter in tensors.items() if parameter.alias_info and parameter.alias_info.is_write]
    is_view = any(result.alias_info and not result.alias_info.is_write for result in schema.returns)
    reads = written or verb in _TO_NUMBERS or any("Tensor" in str(result.type) for result in schema.returns)
    read = [at for at, parameter in tensors.items() if reads and not parameter.is_out]
    if verb.endswith("_like") or verb.startswith("new_") or (verb in _NO_READ and written):
        read = []
    elif is_view or verb == "type_as":
        # A second tensor lends only its shape or its type.
        read = read[:1]
    elif verb in _OVERWRITE and 0 in written:
        read = read[1:]
    deciding = [at for at in read if tensors[at].name in _DECIDING and verb in _MOVE]
    rest = [at for at in read if at not in deciding]
    moved, computed = (rest, []) if is_view or verb in _MOVE else ([], rest)
    flags = verb in _ACCUMULATE, verb in _HIDE_NAN, verb in _PRODUCTS
    return Reads(f"aten.{name}", deciding, moved, computed, written, *flags)
