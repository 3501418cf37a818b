"""Stubs for `torch.cuda` and `torch.accelerator` that describe the emulated GPU.

The emulator is synchronous, so streams do nothing.
"""

import time
from types import SimpleNamespace
from typing import Any

import torch

from laneprobe.frontends.patches import patch
from laneprobe.frontends.ranges.torch_ranges import stub_nvtx
from laneprobe.frontends.torch import graphs, random_state
from laneprobe.frontends.torch.capture import captured
from laneprobe.frontends.torch.memory import memory_use
from laneprobe.frontends.torch.placement import on_cpu
from laneprobe.frontends.torch.properties import VERSIONS, device_properties
from laneprobe.frontends.torch.stubs import Constant, Scope, replace, replace_in_torch
from laneprobe.targets.model import Target

_DOING_NOTHING = """
    init _sleep set_device set_device_index set_stream set_sync_debug_mode empty_cache ipc_collect
    set_per_process_memory_fraction reset_accumulated_memory_stats _lazy_init set_device_idx empty_host_cache
    reset_accumulated_host_memory_stats reset_peak_host_memory_stats _set_stream_by_id _set_allocator_settings
    _record_memory_history
"""
_ZERO = """
    current_device current_device_index current_device_idx _exchange_device _maybe_exchange_device get_sync_debug_mode
    utilization memory_usage temperature power_draw
"""
_TENSOR_TYPES = "Float Double Half BFloat16 Byte Char Short Int Long Bool"


class Event:
    """Reads the host's clock when it is recorded, since all earlier work is done by then."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._time: float | None = None

    def record(self, stream: object = None) -> None:
        if not captured(self.record):
            self._time = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._time - self._time) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...

    def wait(self, stream: object = None) -> None: ...


class Stream:
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: object, **kwargs: object) -> None: ...

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return 0

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    def is_capturing(self) -> bool:
        return graphs.is_capturing()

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


class _TensorType(type):
    """An old constructor such as `torch.cuda.FloatTensor`, which also serves as a type."""

    is_cuda = True

    @property
    def dtype(cls) -> Any:
        return getattr(torch, cls.__name__).dtype

    def __call__(cls, *args: Any, device: object = None) -> Any:
        if (args and all(isinstance(size, int) for size in args)) or isinstance(next(iter(args), None), torch.Size):
            return torch.empty(*args, dtype=cls.dtype, device="cuda")
        return torch.tensor(*args or [[]], dtype=cls.dtype, device="cuda")

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def _answers(target: Target, described: SimpleNamespace) -> dict[str, object]:
    """What each function returns, whatever its arguments."""
    return {
        **dict.fromkeys(_DOING_NOTHING.split()),
        **dict.fromkeys(_ZERO.split(), 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("current_stream", "default_stream"), Stream()),
        "current_accelerator": torch.device("cuda"),
        "device_count": 1,
        "clock_rate": described.clock_rate // 1000,
        "get_allocator_backend": "native",
        "get_per_process_memory_fraction": 1.0,
        "memory_snapshot": [],
        "can_device_access_peer": False,
        "is_tf32_supported": target.name != "gfx90a",
        "get_device_name": described.name,
        "get_device_capability": (described.major, described.minor),
        "get_device_properties": described,
        "get_arch_list": [target.name],
    }


def _load(f: object, map_location: object = None, *args: Any, **kwargs: Any) -> Any:
    return torch.serialization.load(f, on_cpu(map_location or "cpu"), *args, **kwargs)


def _device_module(device: object = None, find: Any = torch.get_device_module) -> Any:
    return find("cuda" if device is None else device)


def _empty_strided(size: Any, stride: Any, dtype: Any) -> Any:
    """The allocation in code that `torch.compile` has generated, which people also save and run."""
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def install_stubs(target: Target) -> None:
    described = device_properties(target)
    stubs: dict[str, object] = {
        **{name: Constant(answer) for name, answer in _answers(target, described).items()},
        **memory_use.functions(described.total_memory),
        **dict.fromkeys(
            (
                "device",
                "device_of",
                "_DeviceGuard",
                "device_index",
                "stream",
                "StreamContext",
                "MemPool",
                "use_mem_pool",
            ),
            Scope,
        ),
        **dict.fromkeys(("Stream", "ExternalStream", "get_stream_from_external"), Stream),
        **dict.fromkeys(("CUDAGraph", "Graph"), graphs.Graph),
        "graph": graphs.Capturing,
        "is_current_stream_capturing": graphs.is_capturing,
        "graph_pool_handle": graphs.pool_handle,
        "synchronize": lambda device=None: graphs.refuse("synchronize()"),
        "Event": Event,
        **{f"{kind}Tensor": _TensorType(f"{kind}Tensor", (), {}) for kind in _TENSOR_TYPES.split()},
    }
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.streams, torch.cuda.graphs, torch.accelerator):
        for name, stub in stubs.items():
            replace(module, name, stub)
    stub_nvtx()
    for name in ("start", "stop"):
        patch(torch.cuda.profiler, name, Constant(None))
    random_state.install()
    graphs.install()
    for name, version in VERSIONS[target.vendor].items():
        replace(torch.version, name, version)
    replace(torch.backends.cuda, "is_built", Constant(True))
    replace_in_torch(
        {
            "Generator": random_state.Generator,
            "Event": Event,
            "Stream": Stream,
            "load": _load,
            "get_device_module": _device_module,
        }
    )
    for name, answer in {
        "getCurrentRawStream": Stream.cuda_stream,
        "getDevice": 0,
        "clearCublasWorkspaces": None,
    }.items():
        patch(torch._C, f"_cuda_{name}", Constant(answer))
    patch(torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided)
