"""Has Triton compile for an H100, and launch the PTX through the mock. Its tensors lie on the host."""

import ctypes
import struct
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel

from laneprobe.frontends.torch.device import present_cpu_as_cuda
from laneprobe.frontends.triton import ptx_code
from laneprobe.frontends.triton.emulator_driver import compile_apart
from laneprobe.session.settings import Settings
from simulated_gpu.driver import driver

FORMATS = {"i1": "?", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "fp32": "f", "fp64": "d"}
PTX_OF = {}
"""By the cubin of each of the program's own kernels."""


class Launcher:
    global_scratch_size = launch_cooperative_grid = launch_pdl = 0

    def __init__(self, source, metadata):
        self._kinds, self._metadata = list(source.signature.values()), metadata

    def __call__(self, x, y, z, stream, function, *rest):
        self.launch(x, y, z, stream, function, False, False, 0, 0, *rest)

    def launch(self, x, y, z, stream, function, cooperative, dependent, scratch, counters, *rest):
        if rest[2] is not None:
            rest[2](rest[1])
        given = [(kind, value) for kind, value in zip(self._kinds, rest[4:], strict=True) if kind != "constexpr"]
        given += [("u64", scratch or 0), ("u64", counters)]
        packed = [
            struct.pack("Q", value.data_ptr()) if kind[0] == "*" else struct.pack(FORMATS[kind], value)
            for kind, value in given
        ]
        sizes = x, y, z, 32 * self._metadata.num_warps, 1, 1, self._metadata.shared
        driver.cuLaunchKernel(ctypes.c_void_p(function), *sizes, None, (ctypes.c_char_p * len(packed))(*packed), None)


def assemble(ptx, real=ptx_code.assemble, **options):
    """Nothing reads the machine code of the probes, which is slow to assemble. So their PTX stands in for it."""
    return ptx.encode() if "%lp_" in ptx else real(ptx, **options)


def load_kernel(kernel, real=CompiledKernel._init_handles):
    PTX_OF[kernel.asm["cubin"]] = kernel.asm["ptx"].encode()
    real(kernel)


def load_binary(name, cubin, shared, device):
    ptx = PTX_OF.get(cubin, cubin)
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    # As a cubin's would, these calls go past laneprobe's frontend for CUDA C++.
    driver.mock_load(ctypes.byref(module), ctypes.byref(function), ptx, name.encode())
    return module.value, function.value, 32, 0, 1024


def install():
    present_cpu_as_cuda("sm_90")
    # The emulator's runs of the same kernels share this cache.
    compile_apart(Settings.from_environment())
    ptx_code.assemble, CompiledKernel._init_handles = assemble, load_kernel
    utilities = SimpleNamespace(load_binary=load_binary, unload_module=id)
    utilities.get_device_properties = lambda device: {"max_shared_mem": 227 << 10}
    card = SimpleNamespace(utils=utilities, launcher_cls=Launcher, get_current_device=int)
    card.get_current_target, card.get_current_stream = lambda: GPUTarget("cuda", 90, 32), lambda device: 0
    card.get_active_torch_device = lambda: torch.device("cuda", 0)
    triton.runtime.driver.set_active(card)
