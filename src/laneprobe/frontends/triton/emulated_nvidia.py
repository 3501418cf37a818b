"""An emulated NVIDIA GPU, as Triton's driver and launcher."""

from collections.abc import Sequence
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation

from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.engines.sink import Grid
from laneprobe.frontends.triton.arguments import TritonArguments
from laneprobe.frontends.triton.emulator_driver import EmulatorDriver, EmulatorLauncher
from laneprobe.frontends.triton.ir_text import moves_own_data
from laneprobe.frontends.triton.ptx_code import ptx_fields
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.tensor_maps import MapEncoder, map_encoders
from laneprobe.isa.nvidia.cubin import resources
from laneprobe.targets.nvidia_properties import MODELS, attributes

_PROPERTIES = {
    "max_shared_mem": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "max_num_regs": "MAX_REGISTERS_PER_BLOCK",
    "multiprocessor_count": "MULTIPROCESSOR_COUNT",
    "warpSize": "WARP_SIZE",
    "sm_clock_rate": "CLOCK_RATE",
    "mem_clock_rate": "MEMORY_CLOCK_RATE",
    "mem_bus_width": "GLOBAL_MEMORY_BUS_WIDTH",
}
"""CUDA's name for each number that Triton's NVIDIA driver passes on."""


class EmulatedNvidiaLauncher(EmulatorLauncher):
    def _describe_code(self, kernel: Any, files: SourceFiles) -> HostPtx:
        fields = ptx_fields(kernel, self._pointers, files, self._session.settings)
        return HostPtx(name=kernel.name, text=kernel.asm["ptx"], moves_own_data=moves_own_data(kernel), **fields)

    def _arguments(self, values: Sequence[Any], grid: Grid, stream: int) -> TritonArguments:
        metadata, most = self._metadata, attributes(self._session.engine.target)["MAX_GRID_DIM_Y"]
        if max(grid[1:]) > most and all(grid):
            raise KernelFault(f"{metadata.name} has the grid {grid}, and CUDA allows {most:,} blocks along y and z")
        if size := metadata.global_scratch_size * grid[0] * grid[1] * grid[2]:
            # As on a GPU, the program must have set an allocator. Its memory would lack a tensor map's alignment here.
            _allocation._allocator.get()(size, metadata.global_scratch_align, stream)
        return TritonArguments(self._signature, values, map_encoders(metadata))


class EmulatedNvidiaDriver(EmulatorDriver, MapEncoder):
    backend, launcher = "nvidia", EmulatedNvidiaLauncher

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", MODELS[self._target.name].capability, self._target.wave_size)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(MODELS[self._target.name].capability, 10)

    def get_device_properties(self, device: int) -> dict[str, object]:
        known = attributes(self._target)
        return {name: known[attribute] for name, attribute in _PROPERTIES.items()}

    def _resources(self, name: str, binary: bytes) -> tuple[int, int, int]:
        return resources(binary, name)

    def set_printf_fifo_size(self, size: int) -> None:
        """The emulator prints at once, so it has no buffer to fill."""
