"""Keeps what `torch.compile` makes for an emulated GPU from every plain run, and from other targets."""

import sys
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from laneprobe.frontends.patches import is_temporary, on_leaving, patch, set_variable
from laneprobe.session.settings import Settings

_REMEMBERING = "torch._inductor", "torch.utils._triton"


def force(config: Any, **values: object) -> None:
    """Sets options of one of PyTorch's configuration modules, for all threads and whatever the program sets."""
    for name, value in values.items():
        if entry := config._config.get(name):
            patch(entry, "env_value_force", value)


def keep_apart(settings: Settings) -> None:
    """The folder would do, but a program may choose another, or export its entries. So the keys differ too."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    tag = f"laneprobe-{settings.target}-{sha256(sources).hexdigest()[:12]}"
    force(torch.compiler.config, cache_key_tag=tag)
    set_variable("TORCHINDUCTOR_CACHE_DIR", str(settings.cache_folder("triton") / f"inductor-{settings.target}"))
    if is_temporary():
        _forget()
        on_leaving(_forget)


def _forget() -> None:
    """Drops what this process has compiled, and what Inductor has learned of the GPU. It is number 0 on any target."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
        dynamo.device_interface.caching_worker_device_properties.pop("cuda", None)
    if utils := sys.modules.get("torch._inductor.utils"):
        utils.clear_caches()
    if hints := sys.modules.get("torch._inductor.runtime.hints"):
        hints.DeviceProperties.create.cache_clear()
    for name, module in list(sys.modules.items()):
        if name.startswith(_REMEMBERING):
            _clear_answers(module)


def _clear_answers(module: ModuleType) -> None:
    """Inductor also caches functions that register things, which must not run twice."""
    for name, function in vars(module).items():
        if name.startswith(("has_", "is_", "_is_", "get_gpu", "triton_", "get_max_")) and hasattr(
            function, "cache_clear"
        ):
            function.cache_clear()
