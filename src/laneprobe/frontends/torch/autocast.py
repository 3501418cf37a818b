"""Mixed precision for the emulated GPU, built on the CPU's. It decides the types that kernels are given."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.amp import autocast_mode

from laneprobe.frontends.patches import patch, replacing
from laneprobe.frontends.torch.placement import names_gpu, on_cpu
from laneprobe.frontends.torch.precision import widen
from laneprobe.frontends.torch.stubs import called_by_torch

# What a GPU runs in float32 (ATen/autocast_mode.h), and the CPU does not. The CPU has the losses already.
_NAMES_IN_FLOAT32 = """
    acos asin cosh sinh tan erfinv exp expm1 log log2 log10 log1p reciprocal rsqrt pow __pow__ __rpow__ __rdiv__
    softplus softmax softmin log_softmax logsumexp layer_norm rms_norm group_norm cosine_similarity
    sum prod cumsum cumprod norm normalize linalg_vector_norm renorm dist pdist interpolate
"""
_IN_FLOAT32 = frozenset(_NAMES_IN_FLOAT32.split())


def widened(name: object, args: Any, kwargs: dict[str, Any], widen: Callable[[Any], Any] = widen) -> Any:
    """A function's arguments, after any cast to float32 that a GPU would make. Changes `kwargs` in place."""
    if name not in _IN_FLOAT32 or not torch.is_autocast_enabled("cuda"):
        return args
    if kwargs.get("dtype") is not None or kwargs.get("out") is not None:
        return args
    kwargs.update({key: widen(value) for key, value in kwargs.items()})
    return tuple(map(widen, args))


def _mirror_autocast() -> None:
    """A region for the GPU is one for the CPU, and also sets the GPU's state, which libraries ask for."""
    initialise, enter, leave = torch.autocast.__init__, torch.autocast.__enter__, torch.autocast.__exit__

    @replacing(torch.autocast, "__init__")
    def initialise_on_cpu(self: Any, device_type: str, dtype: object = None, *args: Any, **kwargs: Any) -> None:
        # PyTorch's own code sees CPU tensors, and names the CPU to restore a region, as `checkpoint` does.
        self._for_gpu = names_gpu(device_type) or (device_type == "cpu" and called_by_torch(sys._getframe(1)))
        if names_gpu(device_type) and dtype is None:
            dtype = torch.get_autocast_dtype("cuda")
        initialise(self, on_cpu(device_type), dtype, *args, **kwargs)

    def set_state(enabled: bool, dtype: object) -> None:
        torch.set_autocast_enabled("cuda", enabled)
        torch.set_autocast_dtype("cuda", dtype)

    @replacing(torch.autocast, "__enter__")
    def enter_on_both(self: Any) -> Any:
        self._outer_state = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        if vars(self).get("_for_gpu"):
            set_state(self._enabled, self.fast_dtype)
        return enter(self)

    @replacing(torch.autocast, "__exit__")
    def leave_on_both(self: Any, *error: object) -> Any:
        set_state(*self._outer_state)
        return leave(self, *error)


def install() -> None:
    _mirror_autocast()
    cast, initialise = autocast_mode._cast, torch.amp.GradScaler.__init__
    # `custom_fwd(cast_inputs=...)` casts only the tensors on the device that it names.
    patch(autocast_mode, "_cast", lambda value, device_type, dtype: cast(value, on_cpu(device_type), dtype))

    @replacing(torch.amp.GradScaler, "__init__")
    def initialise_on_cpu(self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        initialise(self, on_cpu(device), *args, **kwargs)
