"""Builds the kernel of `c/scan.h` for a GPU, with the run-time compiler that PyTorch itself depends on."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from laneprobe.drivers import cuda
from laneprobe.drivers.hip import LocalRuntime
from laneprobe.errors import LaneprobeError

_SOURCE = Path(__file__).parent / "c" / "scan.h"
_KERNEL = b"laneprobe_scan"
_PORTABLE_AND_MAPPED = 3
_COHERENT = 0x40000000


class Gpu(ctypes.Structure):
    """As in `c/scanner.h`."""

    _fields_ = [
        (name, c_void_p)
        for name in (
            "launch", "is_capturing", "current_stream", "enter_context", "context", "function", "posted",
            "posted_on_device",
        )
    ]  # fmt: skip


def prepared(device: int, posted_bytes: int) -> Gpu:
    """Loads the kernel, and pins memory for its results. Both last as long as the process."""
    gpu = (_on_amd if torch.version.hip else _on_nvidia)(device, posted_bytes)
    ctypes.memset(gpu.posted, 0, posted_bytes)
    gpu.current_stream = _address(_torch_library(), "aoti_torch_get_current_cuda_stream")
    return gpu


def _on_nvidia(device: int, posted_bytes: int) -> Gpu:
    driver, context, module, posted = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
    code = _compiled(f"--gpu-architecture={architecture}")
    cuda.call("cuDevicePrimaryCtxRetain", byref(context), cuda.number("cuDeviceGet", device))
    with cuda.within(context), cuda.beside_captures():
        cuda.call("cuModuleLoadData", byref(module), code)
        function = cuda.create("cuModuleGetFunction", module, _KERNEL)
        cuda.call("cuMemHostAlloc", byref(posted), c_size_t(posted_bytes), _PORTABLE_AND_MAPPED)
        on_device = cuda.create("cuMemHostGetDevicePointer_v2", posted, 0)
    launch, is_capturing, enter = (
        _address(driver, name) for name in ("cuLaunchKernel", "cuStreamIsCapturing", "cuCtxSetCurrent")
    )
    return Gpu(launch, is_capturing, None, enter, context, function, posted, on_device)


def _on_amd(device: int, posted_bytes: int) -> Gpu:
    # A library's handle also finds the functions of those that it links to.
    library = _torch_library()
    runtime, architecture = LocalRuntime(library._name), torch.cuda.get_device_properties(device).gcnArchName
    code = _compiled(f"--offload-arch={architecture}")
    with runtime.on(device):
        function = runtime.get("hipModuleGetFunction", runtime.get("hipModuleLoadData", code), _KERNEL)
        posted = runtime.get("hipHostMalloc", posted_bytes, _PORTABLE_AND_MAPPED | _COHERENT)
        on_device = runtime.get("hipHostGetDevicePointer", posted, 0)
    launch, is_capturing = (_address(library, name) for name in ("hipModuleLaunchKernel", "hipStreamIsCapturing"))
    return Gpu(launch, is_capturing, None, None, None, function, posted, on_device)


def _torch_library() -> ctypes.CDLL:
    return ctypes.CDLL("libtorch_hip.so" if torch.version.hip else "libtorch_cuda.so")


def _address(library: ctypes.CDLL, function: str) -> int | None:
    return ctypes.cast(getattr(library, function), c_void_p).value


@cache
def _compiled(option: str) -> bytes:
    """The kernel's machine code. PyTorch gives hipRTC's functions the names of NVRTC's."""
    from torch.cuda._utils import _get_gpu_rtc_library

    compiler, program, size = _get_gpu_rtc_library(), c_void_p(), c_size_t()

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(compiler, name)(*arguments):
            raise LaneprobeError(f"{name} failed with status {status}")

    call("nvrtcCreateProgram", byref(program), _SOURCE.read_bytes(), b"scan.cu", 0, None, None)
    try:
        call("nvrtcCompileProgram", program, 2, (c_char_p * 2)(option.encode(), b"-DLANEPROBE_OWN"))
        call("nvrtcGetCUBINSize", program, byref(size))
        call("nvrtcGetCUBIN", program, code := ctypes.create_string_buffer(size.value))
    finally:
        call("nvrtcDestroyProgram", byref(program))
    return code.raw
