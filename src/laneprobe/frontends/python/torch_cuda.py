"""Stand-ins for `torch.cuda` and `torch.accelerator` that describe the emulated card.

The emulator is synchronous, so streams do nothing.
"""

import os
import time
import uuid
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from laneprobe.frontends.patches import patch
from laneprobe.frontends.python.torch_stand_ins import on_cpu, replace, returning
from laneprobe.frontends.ranges.torch_ranges import stand_in_for_nvtx
from laneprobe.targets.model import Target

_HIP_VERSION = "7.0.0"
_DOING_NOTHING = """
    init synchronize _sleep set_device set_device_index set_stream set_sync_debug_mode empty_cache ipc_collect
    set_per_process_memory_fraction reset_peak_memory_stats reset_accumulated_memory_stats reset_max_memory_allocated
    reset_max_memory_cached
"""
_GIVING_ZERO = """
    current_device current_device_index memory_allocated max_memory_allocated memory_reserved max_memory_reserved
"""


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self._time = time.perf_counter()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...

    def wait(self, stream: object = None) -> None: ...


class Stream:
    cuda_stream = stream_id = device_index = priority = 0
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


class Scope(nullcontext[None]):
    """Selects a device or a stream, of which there is only one."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


class Graph:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise RuntimeError("CUDA graphs are not available on laneprobe's emulator: launch the kernels directly")


def _answers(target: Target) -> dict[str, object]:
    """What each function returns, whatever its arguments."""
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
        shared_memory_per_block_optin=target.shared_bytes,
        max_threads_per_block=1024,
        L2_cache_size=4 << 20,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid=uuid.UUID(int=0),
    )
    return {
        **dict.fromkeys(_DOING_NOTHING.split()),
        **dict.fromkeys(_GIVING_ZERO.split(), 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream"), Stream()),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (memory, memory)),
        "current_accelerator": torch.device("cuda"),
        "memory_stats": defaultdict(int),
        "memory_summary": "The emulator keeps no statistics of memory.",
        "device_count": 1,
        "is_current_stream_capturing": False,
        "get_device_name": name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "get_arch_list": [target.name],
    }


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    def __new__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator(on_cpu(device))


def _load(f: object, map_location: object = None, *args: Any, **kwargs: Any) -> Any:
    return torch.serialization.load(f, on_cpu(map_location or "cpu"), *args, **kwargs)


def _share_random_numbers() -> None:
    """The card's generator is the CPU's. PyTorch's own code is told so too, since `fork_rng` saves its state."""
    generator = torch.default_generator
    replace(torch.cuda, "default_generators", (generator,))
    replace(torch.cuda, "initial_seed", generator.initial_seed)
    for name in ("manual_seed", "manual_seed_all"):
        replace(torch.cuda, name, lambda seed: generator.manual_seed(int(seed)))
    replace(torch.cuda, "get_rng_state_all", lambda: [generator.get_state()])
    replace(torch.cuda, "set_rng_state_all", lambda new_states: generator.set_state(next(iter(new_states))))
    patch(torch.cuda, "get_rng_state", lambda device=None: generator.get_state())
    patch(torch.cuda, "set_rng_state", lambda new_state, device=None: generator.set_state(new_state))


def install_stand_ins(target: Target) -> None:
    stand_ins: dict[str, object] = {
        **{name: returning(answer) for name, answer in _answers(target).items()},
        **dict.fromkeys(("device", "device_of", "device_index", "stream", "StreamContext"), Scope),
        **dict.fromkeys(("Stream", "ExternalStream"), Stream),
        **dict.fromkeys(("CUDAGraph", "Graph", "graph", "graph_pool_handle", "make_graphed_callables"), Graph),
        "Event": Event,
    }
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.streams, torch.cuda.graphs, torch.accelerator):
        for name, stand_in in stand_ins.items():
            replace(module, name, stand_in)
    stand_in_for_nvtx()
    for name in ("start", "stop"):
        patch(torch.cuda.profiler, name, returning(None))
    _share_random_numbers()
    replace(torch.version, "hip", _HIP_VERSION)
    replace(torch.version, "cuda", None)
    replace(torch.backends.cuda, "is_built", returning(True))
    for name, stand_in in {"Generator": Generator, "Event": Event, "Stream": Stream, "load": _load}.items():
        replace(torch, name, stand_in)
    device_module = torch.get_device_module
    replace(torch, "get_device_module", lambda device=None: device_module("cuda" if device is None else device))
    patch(torch._C, "_cuda_getCurrentRawStream", returning(Stream.cuda_stream))
