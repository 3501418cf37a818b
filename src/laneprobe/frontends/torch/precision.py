"""Runs PyTorch's fp16 and bf16 operators in float32 and rounds each result once, as their GPU kernels do.

Many of the CPU's kernels keep a running sum in 16 bits, and tests take these operators as the reference for a kernel.
They are replaced in the dispatcher, where a backward pass and the parts of a composite operator also arrive.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey

from laneprobe.frontends.torch import overrides
from laneprobe.frontends.torch.operators import aten_library

_NARROW = (torch.float16, torch.bfloat16)
_KEEPING_STATISTICS = """
    native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit _weight_norm_interface
    _batch_norm_with_update _scaled_dot_product_flash_attention_for_cpu
"""
"""Their results after the first, such as the mean, stay in float32, and their backward operators take them so."""
_OTHERS = """
    sum nansum mean prod cumprod trace linalg_vector_norm norm renorm _cdist_forward _cdist_backward
    mm addmm addmm_ bmm baddbmm baddbmm_ addbmm addbmm_ mv addmv addmv_ dot vdot
    _softmax _softmax_backward_data _log_softmax _log_softmax_backward_data
    convolution convolution_backward col2im unfold_backward
    avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d
    _adaptive_avg_pool3d_backward grid_sampler_2d grid_sampler_2d_backward grid_sampler_3d grid_sampler_3d_backward
    upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa
    _upsample_bicubic2d_aa_backward multi_margin_loss multi_margin_loss_backward
    embedding_dense_backward _embedding_bag _embedding_bag_forward_only _embedding_bag_dense_backward _index_put_impl_
    nll_loss_forward nll_loss2d_forward mse_loss smooth_l1_loss huber_loss binary_cross_entropy
"""
_KEY = DispatchKey.BackendSelect
"""Every call passes it just before the CPU's kernel, and only factory functions have a kernel of their own there."""
_BELOW = torch._C._dispatch_keyset_full_after(_KEY)


class _Widened:
    """The kernel of one overload."""

    def __init__(self, operator: Any, has_statistics: bool, on_host: Callable[[Any], bool]) -> None:
        self._operator, self._has_statistics, self._on_host = operator, has_statistics, on_host
        parameters = operator._schema.arguments
        self._names = [parameter.name for parameter in parameters]
        # Batch norm's schema does not say that it updates its running statistics.
        self._written = {each.name for each in parameters if each.is_write or each.name.startswith("running_")}
        self._is_backward = "backward" in operator.name()

    def __call__(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
        keys &= _BELOW
        given = dict(zip(self._names, args, strict=False)) | kwargs
        is_cpus = keys.highestPriorityTypeId() == DispatchKey.CPU and not overrides.find(self._operator)
        with torch._C.DisableTorchFunction():
            narrow = self._narrow_type(given) if is_cpus else None
            if narrow is None:
                return self._operator.redispatch(keys, *args, **kwargs)
            wide = {name: torch.float32 if isinstance(own, torch.dtype) else widen(own) for name, own in given.items()}
            results = self._operator.redispatch(keys, **wide)
            written = {id(wide[name]): given[name] for name in self._written if given.get(name) is not None}
            for name in self._written & given.keys():
                if wide[name] is not given[name]:
                    _copy_back(wide[name], given[name])
            if not isinstance(results, tuple):
                return written[id(results)] if id(results) in written else _round(results, narrow)
            later = self._later_type(given, narrow)
            return tuple(
                written[id(result)] if id(result) in written else _round(result, later if index else narrow)
                for index, result in enumerate(results)
            )

    def _narrow_type(self, given: dict[str, Any]) -> Any:
        """None if the call is left alone: a plain store, the host's, in wider types, or a mixture that may be wrong."""
        if "accumulate" in self._names and not given.get("accumulate"):
            return None
        tensors = [value for value in given.values() if isinstance(value, torch.Tensor) and value.is_floating_point()]
        if not tensors or (narrow := tensors[0].dtype) not in _NARROW or any(map(self._on_host, tensors)):
            return None
        types = {tensor.dtype for tensor in tensors} | {
            each for each in given.values() if isinstance(each, torch.dtype)
        }
        return narrow if types <= {narrow, torch.float32 if self._has_statistics else narrow} else None

    def _later_type(self, given: dict[str, Any], narrow: Any) -> Any:
        """Of the results after the first: statistics, or the gradients of parameters."""
        if self._is_backward:
            return getattr(given.get("weight"), "dtype", narrow)
        return torch.float32 if self._has_statistics else narrow


def widen(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _NARROW else value


def _round(result: Any, dtype: Any) -> Any:
    return result.to(dtype) if result is not None and result.is_floating_point() else result


def _copy_back(wide: Any, tensor: Any) -> None:
    (tensor if tensor.shape == wide.shape else tensor.resize_(wide.shape)).copy_(wide)


def install(on_host: Callable[[Any], bool]) -> None:
    library = aten_library()
    with_statistics = [name + suffix for name in _KEEPING_STATISTICS.split() for suffix in ("", "_backward")]
    for name in (*with_statistics, *_OTHERS.split()):
        overloads = getattr(torch.ops.aten, name, None)
        for operator in (getattr(overloads, overload) for overload in (overloads.overloads() if overloads else ())):
            if torch._C._dispatch_has_kernel(operator.name()):
                library.impl(
                    operator, _Widened(operator, name in with_statistics, on_host), _KEY.name, with_keyset=True
                )
