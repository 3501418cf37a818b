"""The emulated GPU's properties, by the names of `hipDeviceProp_t`.

HIP's runtime, Triton's driver and `torch.cuda` all answer from these, as they do on a real GPU. The figures are those
of AMD's data sheets, combined as ROCm 7's runtime combines them.
"""

from typing import Any, NamedTuple

from laneprobe.targets.caches import caches_of
from laneprobe.targets.model import Target, within_host_memory

MOST_THREADS, LARGEST_INT = 1024, 2**31 - 1
SIMDS, WAVES_PER_SIMD = 4, 8
VECTOR_REGISTERS, SCALAR_REGISTERS = 512, 800
"""Of one SIMD, shared among its waves."""
TEXTURE_SIZES = 16384, 16384, 8192
_ARCH_FEATURES = 0b0_1001_0111_1111_1111
"""The bits of `hipDeviceArch_t`: atomics, doubles, votes, shuffles, system fences and 3D grids."""
_SUPPORTED = (
    "deviceOverlap", "canMapHostMemory", "concurrentKernels", "unifiedAddressing", "streamPrioritiesSupported",
    "globalL1CacheSupported", "localL1CacheSupported", "managedMemory", "concurrentManagedAccess", "cooperativeLaunch",
    "canUseHostPointerForRegisteredMem", "hostRegisterSupported", "memoryPoolsSupported", "isLargeBar",
)  # fmt: skip
_TEXTURES = {
    "imageSupport": 1, "maxTexture1D": TEXTURE_SIZES[0], "maxTexture1DLinear": LARGEST_INT,
    "maxTexture2D": TEXTURE_SIZES[:2], "maxTexture3D": TEXTURE_SIZES,
}  # fmt: skip


class Model(NamedTuple):
    """The product that stands for a target."""

    name: str
    minor: int
    gibibytes: int
    megahertz: int
    memory_megahertz: int
    bus_bits: int


MODELS = {
    "gfx90a": Model("MI210", 0, 64, 1700, 1600, 4096),
    "gfx942": Model("MI300X", 4, 192, 2100, 1300, 8192),
    "gfx950": Model("MI355X", 5, 288, 2400, 2000, 8192),
}


def memory_size(target: Target) -> int:
    return within_host_memory(MODELS[target.name].gibibytes << 30)


def has_textures(target: Target) -> bool:
    return target.name == "gfx90a"


def properties(target: Target) -> dict[str, Any]:
    model, shared = MODELS[target.name], target.shared_bytes
    return {
        **dict.fromkeys(_SUPPORTED, 1),
        **dict.fromkeys(("sharedMemPerBlock", "sharedMemPerBlockOptin", "sharedMemPerMultiprocessor"), shared),
        **dict.fromkeys(("regsPerBlock", "regsPerMultiprocessor"), SIMDS * VECTOR_REGISTERS * target.wave_size),
        **dict.fromkeys(("memPitch", "totalConstMem"), LARGEST_INT),
        **dict.fromkeys(("textureAlignment", "texturePitchAlignment"), 256),
        "name": f"AMD Instinct {model.name} (emulated)".encode(),
        "uuid": b"laneprobe-" + target.name.encode(),
        "gcnArchName": f"{target.name}:sramecc+:xnack-".encode(),
        "major": 9,
        "minor": model.minor,
        "arch": _ARCH_FEATURES,
        "totalGlobalMem": memory_size(target),
        "maxSharedMemoryPerMultiProcessor": shared,
        "warpSize": target.wave_size,
        "multiProcessorCount": target.compute_units,
        "maxThreadsPerBlock": MOST_THREADS,
        "maxThreadsDim": (MOST_THREADS,) * 3,
        "maxGridSize": (LARGEST_INT, 65536, 65536),
        "maxThreadsPerMultiProcessor": SIMDS * WAVES_PER_SIMD * target.wave_size,
        "maxBlocksPerMultiProcessor": SIMDS * WAVES_PER_SIMD,
        "clockRate": 1000 * model.megahertz,
        "clockInstructionRate": 1_000_000,
        "memoryClockRate": 1000 * model.memory_megahertz,
        "memoryBusWidth": model.bus_bits,
        "l2CacheSize": caches_of(target).l2_bytes,
        "asyncEngineCount": 2,
        "pciBusID": 1,
        **(_TEXTURES if has_textures(target) else {}),
    }
