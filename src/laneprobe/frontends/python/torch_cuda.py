"""Stand-ins for `torch.cuda` that describe the emulated card. The emulator is synchronous, so streams do nothing."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch

from laneprobe.targets.model import Target

_HIP_VERSION = "7.0.0"


def called_by_torch(caller: FrameType) -> bool:
    return str(caller.f_globals.get("__name__")).partition(".")[0] == "torch"


def names_card(device: object) -> bool:
    return isinstance(device, int) or str(device).partition(":")[0] == "cuda"


def _on_cpu(device: object) -> object:
    return "cpu" if names_card(device) else device


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self._time = time.perf_counter()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return (end._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...

    def wait(self, stream: object = None) -> None: ...


class Stream:
    cuda_stream = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: object, **kwargs: object) -> None: ...

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None: ...

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...

    def wait_event(self, event: object) -> None: ...

    def wait_stream(self, stream: object) -> None: ...


def _answers(target: Target) -> dict[str, object]:
    """What each function of `torch.cuda` returns, whatever its arguments."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    name, capability = f"AMD Instinct {target.cards[0].upper()} (emulated)", (9, int(target.name[4]))
    properties = SimpleNamespace(
        name=name,
        gcnArchName=target.name,
        major=capability[0],
        minor=capability[1],
        total_memory=memory,
        multi_processor_count=target.compute_units,
        warp_size=target.wave_size,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes,
        L2_cache_size=4 << 20,
    )
    nothing = ("init", "synchronize", "set_device", "set_stream", "empty_cache", "reset_peak_memory_stats")
    zero = ("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
    return {
        **dict.fromkeys(nothing),
        **dict.fromkeys(zero, 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream"), Stream()),
        **dict.fromkeys(("stream", "device", "device_of"), nullcontext()),
        "device_count": 1,
        "is_current_stream_capturing": False,
        "get_device_name": name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "get_arch_list": [target.name],
        "mem_get_info": (memory, memory),
    }


def _replace(module: ModuleType, name: str, stand_in: object) -> None:
    """Show the program a stand-in, while PyTorch's own modules go on seeing the real attribute."""
    if not vars(type(module)).get("_has_stand_ins"):
        module.__class__ = type("module", (type(module),), {"_has_stand_ins": True})

    def get(module: ModuleType) -> object:
        return vars(module)[name] if called_by_torch(sys._getframe(1)) else stand_in

    def put(module: ModuleType, value: object) -> None:
        nonlocal stand_in
        if called_by_torch(sys._getframe(1)):
            vars(module)[name] = value
        else:
            stand_in = value

    setattr(type(module), name, property(get, put, lambda module: None))


def _returning(answer: object) -> Callable[..., object]:
    return lambda *args, **kwargs: answer


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    def __new__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator(_on_cpu(device))


def _load(file: object, map_location: object = None, *args: Any, **kwargs: Any) -> Any:
    return torch.serialization.load(file, _on_cpu(map_location or "cpu"), *args, **kwargs)


def install_stand_ins(target: Target) -> None:
    for name, answer in _answers(target).items():
        _replace(torch.cuda, name, _returning(answer))
    classes = {"Event": Event, "Stream": Stream, "ExternalStream": Stream}
    # Random numbers come from the CPU's generator.
    seeding = dict.fromkeys(("manual_seed", "manual_seed_all"), torch.default_generator.manual_seed)
    for name, stand_in in (classes | seeding).items():
        _replace(torch.cuda, name, stand_in)
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _returning(0))
    _replace(torch.version, "hip", _HIP_VERSION)
    _replace(torch.version, "cuda", None)
    _replace(torch, "Generator", Generator)
    _replace(torch, "load", _load)
    initialise = torch.autocast.__init__

    @wraps(initialise)
    def initialise_on_cpu(self: Any, device_type: str, dtype: object = None, *args: Any, **kwargs: Any) -> None:
        initialise(
            self, _on_cpu(device_type), dtype or (torch.float16 if names_card(device_type) else None), *args, **kwargs
        )

    torch.autocast.__init__ = initialise_on_cpu
