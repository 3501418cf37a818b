"""An emulated AMD GPU, as Triton's driver and launcher."""

from dataclasses import replace
from functools import partial
from typing import Any

from triton.backends.compiler import GPUTarget

from laneprobe.engines.kernel_code import AmdgcnCode
from laneprobe.frontends.triton.checked_code import checked_code
from laneprobe.frontends.triton.emulator_driver import EmulatorDriver, EmulatorLauncher
from laneprobe.frontends.triton.ir_text import moves_own_data
from laneprobe.frontends.triton.load_uses import LoadUses
from laneprobe.frontends.triton.ptx_code import source_of
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.amd.code_object import METADATA_NOTE
from laneprobe.isa.attribution.llvm import ir_source
from laneprobe.isa.elf import Elf
from laneprobe.isa.llvm.ir import IrModule
from laneprobe.targets.amd_properties import properties

_PROPERTIES = {
    "max_shared_mem": "sharedMemPerBlock",
    "max_num_regs": "regsPerBlock",
    "multiprocessor_count": "multiProcessorCount",
    "sm_clock_rate": "clockRate",
    "mem_clock_rate": "memoryClockRate",
    "mem_bus_width": "memoryBusWidth",
    "warpSize": "warpSize",
    "max_threads_per_sm": "maxThreadsPerMultiProcessor",
    "cooperativeLaunch": "cooperativeLaunch",
}
"""HIP's name for each number that Triton's AMD driver passes on."""


class EmulatedAmdLauncher(EmulatorLauncher):
    def _describe_code(self, kernel: Any, files: SourceFiles) -> AmdgcnCode:
        return amdgcn_code(kernel, files)


def amdgcn_code(kernel: Any, files: SourceFiles) -> AmdgcnCode:
    source = partial(ir_source, IrModule(kernel.asm.get("llir", ""), files))
    uses = LoadUses(source_of(kernel), files)
    program = replace(read_assembly(kernel.asm["amdgcn"], kernel.name, files, source), atomicity=uses.atomicity)
    checked = partial(checked_code, kernel, program, source)
    return AmdgcnCode(program, checked, uses=uses, moves_own_data=moves_own_data(kernel))


class EmulatedAmdDriver(EmulatorDriver):
    backend, launcher = "amd", EmulatedAmdLauncher

    def get_current_target(self) -> Any:
        return GPUTarget("hip", self._target.name, self._target.wave_size)

    def get_device_properties(self, device: int) -> dict[str, object]:
        known = properties(self._target)
        return {"arch": known["gcnArchName"].decode()} | {name: known[hips] for name, hips in _PROPERTIES.items()}

    def _resources(self, name: str, binary: bytes) -> tuple[int, ...]:
        keys = b".vgpr_count", b".private_segment_fixed_size", b".max_flat_workgroup_size"
        return tuple(_metadata_number(binary, key) for key in keys)


def _metadata_number(binary: bytes, key: bytes) -> int:
    """A count in the MessagePack metadata of a one-kernel code object. Triton's users need not have `msgpack`."""
    (note,) = Elf(binary).notes(b"AMDGPU", METADATA_NOTE)
    value = bytes(note).partition(bytes([0xA0 + len(key)]) + key)[2]
    return value[0] if value[0] < 0x80 else int.from_bytes(value[1 : 1 + (1 << value[0] - 0xCC)], "big")
