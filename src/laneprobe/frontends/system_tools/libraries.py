"""NVML and AMD SMI for an emulated GPU, as Python's programs reach them. vLLM chooses its platform by them."""

import sys
from enum import IntEnum
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.system_tools.commands import asic_info
from laneprobe.frontends.system_tools.description import BUS, CUDA_VERSION, Gpu, describe
from laneprobe.targets.model import Target

_INVALID_ARGUMENT, _NOT_SUPPORTED, _DRIVER_NOT_LOADED = 2, 3, 9
"""Values of `nvmlReturn_t`."""


class _Nvml:
    """Stands for the library that `pynvml` loads. Its functions are given ctypes' buffers and references."""

    def __init__(self, gpu: Gpu) -> None:
        memory = {"total": gpu.memory_bytes, "free": gpu.memory_bytes}
        self._gpu = gpu
        self._results: dict[str, tuple[Any, ...]] = {
            **dict.fromkeys(("InitWithFlags", "Shutdown", "DeviceGetHandleByIndex", "DeviceGetHandleByUUID"), ()),
            "DeviceGetUtilizationRates": (),
            "SystemGetDriverVersion": (gpu.driver.encode(),),
            "SystemGetCudaDriverVersion": (1000 * CUDA_VERSION[0] + 10 * CUDA_VERSION[1],),
            "DeviceGetCount": (1,),
            "DeviceGetIndex": (0,),
            "DeviceGetName": (gpu.name.encode(),),
            "DeviceGetUUID": (gpu.uuid.encode(),),
            "DeviceGetCudaComputeCapability": gpu.capability,
            "DeviceGetMemoryInfo": (memory,),
            "DeviceGetPciInfo": ({"bus": 1, "busId": f"0000{BUS}".encode()},),
        }

    def __getattr__(self, symbol: str) -> Any:
        return lambda *arguments: self._call(symbol.removeprefix("nvml").partition("_v")[0], arguments)

    def _call(self, name: str, arguments: tuple[Any, ...]) -> int:
        if name not in self._results:
            return _NOT_SUPPORTED
        if name.startswith("DeviceGetHandleBy") and arguments[0].value not in (0, self._gpu.uuid.encode()):
            return _INVALID_ARGUMENT
        outputs = [
            getattr(given, "_obj", given) for given in arguments if hasattr(given, "_obj") or hasattr(given, "raw")
        ]
        for output, result in zip(outputs, self._results[name], strict=False):
            for field, value in (result if isinstance(result, dict) else {"value": result}).items():
                setattr(output, field, value)
        return 0


def attach_nvml(pynvml: ModuleType, target: Target) -> None:
    absent = SimpleNamespace(nvmlInitWithFlags=lambda flags: _DRIVER_NOT_LOADED)
    patch(pynvml, "nvmlLib", _Nvml(describe(target)) if target.vendor == "nvidia" else absent)
    patch(pynvml, "_nvmlGetFunctionPointer_cache", {})


def add_amdsmi(target: Target) -> None:
    """The real package needs ROCm's library. PyTorch has been imported, so it goes on finding no GPU."""
    if target.vendor != "amd":
        return
    gpu, module = describe(target), ModuleType("amdsmi")
    error = type("AmdSmiException", (Exception,), {})

    def unsupported(*arguments: object) -> None:
        raise error("laneprobe's emulated GPU does not answer this")

    def other(name: str) -> Any:
        if name.startswith("amdsmi_"):
            return unsupported
        raise AttributeError(f"module 'amdsmi' has no attribute {name!r} on laneprobe's emulator")

    answers = {
        "init": None,
        "shut_down": None,
        "get_processor_handles": [0],
        "get_gpu_asic_info": asic_info(gpu),
        "get_gpu_device_uuid": gpu.uuid,
        "get_gpu_device_bdf": BUS,
        "get_gpu_memory_total": gpu.memory_bytes,
        "get_gpu_memory_usage": 0,
        "topo_get_numa_node_number": 0,
    }
    vars(module).update({f"amdsmi_{name}": lambda *_, answer=answer: answer for name, answer in answers.items()})
    vars(module).update(AmdSmiException=error, AmdSmiLibraryException=error, AmdSmiMemoryType=_MemoryType)
    vars(module).update(__getattr__=other, __spec__=ModuleSpec("amdsmi", None))
    real, sys.modules["amdsmi"] = sys.modules.get("amdsmi"), module
    on_leaving(lambda: sys.modules.update(amdsmi=real) if real else sys.modules.pop("amdsmi", None))


class _MemoryType(IntEnum):
    VRAM = 0
