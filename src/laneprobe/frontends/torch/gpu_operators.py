"""CPU kernels for those of PyTorch's operators, and those of their arguments, that only a GPU takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from laneprobe.frontends.torch import overrides

Function = Callable[..., Any]
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


def _wide_product(product: Function, *args: Any, out: Any = None, **factors: Any) -> Any:
    """A matrix product with `out_dtype`, which is the last argument."""
    *operands, dtype = args
    wide = torch.promote_types(dtype, torch.float32)
    with torch.autocast("cpu", enabled=False):
        result = product(*(operand.to(wide) for operand in operands), **factors).to(dtype)
    return _into(out, result)


def _into(out: Any, result: Any) -> Any:
    return result if out is None else out.resize_(result.shape).copy_(result)


def _scaled(operand: Any, scale: Any) -> Any:
    """An fp8 matrix in float32. There is one scale for all of it, or one for each of its equal blocks."""
    if scale.dtype != torch.float32 or (scale.numel() > 1 and scale.dim() != 2):
        raise NotImplementedError("laneprobe's emulator takes only float32 scales of a tensor, its rows or its blocks")
    if scale.numel() == 1:
        return operand.float() * scale.reshape(())
    for dimension, size in enumerate(operand.shape):
        scale = scale.repeat_interleave(-(-size // scale.shape[dimension]), dimension).narrow(dimension, 0, size)
    return operand.float() * scale


def _scaled_product(
    a: Any, b: Any, scale_a: Any, scale_b: Any, bias: Any = None, scale_result: Any = None, out_dtype: Any = None,
    use_fast_accum: bool = False, *, out: Any = None,
) -> Any:  # fmt: skip
    with torch.autocast("cpu", enabled=False):
        result = _scaled(a, scale_a) @ _scaled(b, scale_b) + (0 if bias is None else bias.float())
    dtype = out_dtype or a.dtype
    if dtype.itemsize == 1:
        limit = torch.finfo(dtype).max
        result = (result * (1 if scale_result is None else scale_result)).clamp(-limit, limit)
    return _into(out, result.to(dtype))


def _attend(query: Any, key: Any, value: Any, dropout: float, is_causal: bool, **options: Any) -> tuple[Any, Any]:
    """The output, and the logarithm of each row's sum."""
    if dropout:
        raise NotImplementedError("laneprobe's emulator has dropout only in scaled_dot_product_attention itself")
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    output, sums = attend(query, key, value, 0.0, is_causal, **options)
    return output, sums.contiguous()


def _flash_attention(
    query: Any, key: Any, value: Any, dropout_p: float = 0.0, is_causal: bool = False, debug: bool = False,
    *, scale: float | None = None,
) -> tuple[Any, ...]:  # fmt: skip
    rows, columns, mask = query.shape[2], key.shape[2], None
    if is_causal and rows != columns:
        # This operator alone aligns its diagonal with the last row.
        mask = torch.full((rows, columns), -torch.inf, dtype=query.dtype).triu(columns - rows + 1)
    results = _attend(query, key, value, dropout_p, is_causal and mask is None, attn_mask=mask, scale=scale)
    seed, unused = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    return *results, None, None, rows, columns, seed, unused, query.new_empty(0)


def _efficient_attention(
    query: Any, key: Any, value: Any, attn_bias: Any, compute_log_sumexp: bool, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None,
) -> tuple[Any, ...]:  # fmt: skip
    results = _attend(query, key, value, dropout_p, is_causal, attn_mask=attn_bias, scale=scale)
    return *results, torch.zeros((), dtype=torch.int64), torch.zeros((), dtype=torch.int64)


def _histogram(input: Any, *args: Any, **kwargs: Any) -> Any:
    if input.is_floating_point():
        return torch.histc(input, *args, **kwargs)
    return torch.histc(input.double(), *args, **kwargs).to(input.dtype)


def _attention(*args: Any, **kwargs: Any) -> Any:
    """Attention on the CPU. The program may have allowed only implementations that the CPU lacks."""
    allowed = torch.backends.cuda.math_sdp_enabled()
    torch.backends.cuda.enable_math_sdp(True)
    try:
        return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)
    finally:
        torch.backends.cuda.enable_math_sdp(allowed)


def _softmax(function: Function, input: Any, dim: int, half_to_float: bool) -> Any:
    return function(input.float() if half_to_float else input, dim, False)


def _one_hot(tensor: Any, num_classes: int = -1) -> Any:
    """The CPU's reads the values to check them, which a graph cannot."""
    if num_classes < 0 or not torch.cuda.is_current_stream_capturing():
        return torch.nn.functional.one_hot(tensor, num_classes)
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter_(-1, tensor[..., None], 1)


AS_ON_GPU: dict[Function, Function] = {
    torch.histc: _histogram,
    torch.Tensor.histc: _histogram,
    torch.nn.functional.scaled_dot_product_attention: _attention,
    torch.nn.functional.one_hot: _one_hot,
    **{function: partial(_softmax, function) for function in (torch._softmax, torch._log_softmax)},
}
"""Functions whose CPU versions refuse some arguments."""


def register(library: Any) -> None:
    kernels: dict[str, Function] = {
        f"{name}.{overload}": partial(_wide_product, getattr(torch, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in {"dtype", "dtype_out"} & set(getattr(torch.ops.aten, name).overloads())
    }
    kernels["_scaled_dot_product_flash_attention"] = _flash_attention
    kernels["_scaled_dot_product_efficient_attention"] = _efficient_attention
    for name, kernel in kernels.items():
        if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CPU"):
            library.impl(name, kernel, "CPU")
    # The CPU has it, but not for AMD's kinds of fp8 or for blocks. This key lies just above the CPU's.
    for name in ("_scaled_mm", "_scaled_mm.out"):
        library.impl(name, partial(_before_cpu, name, _scaled_product), "BackendSelect", with_keyset=True)


def _before_cpu(name: str, kernel: Function, keys: Any, *args: Any, **kwargs: Any) -> Any:
    operator, keys = overrides.operator_named(name), keys & _BELOW
    if keys.highestPriorityTypeId() != torch._C.DispatchKey.CPU or overrides.find(operator):
        return operator.redispatch(keys, *args, **kwargs)
    return kernel(*args, **kwargs)
