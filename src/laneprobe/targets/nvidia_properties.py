"""The emulated NVIDIA GPU's properties, by the names of the driver's `CU_DEVICE_ATTRIBUTE_*`.

The stub CUDA driver, Triton's driver and `torch.cuda` all answer from these, as they do on a real GPU. The figures are
those of the SXM boards, and of the table of compute capabilities in NVIDIA's programming guide.
"""

from typing import NamedTuple

from laneprobe.targets.caches import caches_of
from laneprobe.targets.model import Target, within_host_memory

RESERVED_SHARED_BYTES = 1024
"""What the driver keeps of each block's shared memory."""
_SUPPORTED = (
    "GPU_OVERLAP", "CAN_MAP_HOST_MEMORY", "CONCURRENT_KERNELS", "ECC_ENABLED", "UNIFIED_ADDRESSING",
    "STREAM_PRIORITIES_SUPPORTED", "GLOBAL_L1_CACHE_SUPPORTED", "LOCAL_L1_CACHE_SUPPORTED", "MANAGED_MEMORY",
    "CONCURRENT_MANAGED_ACCESS", "COMPUTE_PREEMPTION_SUPPORTED", "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM",
    "COOPERATIVE_LAUNCH", "HOST_REGISTER_SUPPORTED", "MEMORY_POOLS_SUPPORTED", "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED",
)  # fmt: skip
_SINCE_HOPPER = ("CLUSTER_LAUNCH", "TENSOR_MAP_ACCESS_SUPPORTED")
TEXTURE_SIZES = {
    "1D": {"WIDTH": 131072},
    "2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384},
    "1D_LAYERED": {"WIDTH": 32768, "LAYERS": 2048},
    "2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "2D_GATHER": {"WIDTH": 32768, "HEIGHT": 32768},
    "1D_LINEAR": {"WIDTH": 1 << 28},
    "2D_LINEAR": {"WIDTH": 131072, "HEIGHT": 65000, "PITCH": 2097120},
}
"""The largest texture of each shape."""


class Model(NamedTuple):
    """The product that stands for a target."""

    name: str
    capability: int
    gibibytes: int
    megahertz: int
    memory_megahertz: int
    bus_bits: int


MODELS = {
    "sm_80": Model("A100-SXM4-80GB", 80, 80, 1410, 1593, 5120),
    "sm_90": Model("H100 80GB HBM3", 90, 80, 1980, 2619, 5120),
}
"""The NVIDIA targets that can be emulated."""


def device_name(target: Target) -> str:
    return f"NVIDIA {MODELS[target.name].name} (emulated)"


def device_uuid(target: Target) -> bytes:
    return f"laneprobe-{target.name}".encode().ljust(16, b"\0")


def memory_size(target: Target) -> int:
    return within_host_memory(MODELS[target.name].gibibytes << 30)


def attributes(target: Target) -> dict[str, int]:
    """What `cuDeviceGetAttribute` gives. An attribute that is not listed is 0: the emulator lacks the feature."""
    model = MODELS[target.name]
    return {
        **dict.fromkeys(_SUPPORTED, 1),
        **dict.fromkeys(_SINCE_HOPPER, int(model.capability >= 90)),
        **dict.fromkeys(("MAX_THREADS_PER_BLOCK", "MAX_BLOCK_DIM_X", "MAX_BLOCK_DIM_Y"), 1024),
        **dict.fromkeys(("MAX_GRID_DIM_X", "MAX_PITCH"), 2**31 - 1),
        **dict.fromkeys(("MAX_GRID_DIM_Y", "MAX_GRID_DIM_Z"), 65535),
        **dict.fromkeys(("MAX_REGISTERS_PER_BLOCK", "MAX_REGISTERS_PER_MULTIPROCESSOR"), 65536),
        **dict.fromkeys(("TEXTURE_ALIGNMENT", "SURFACE_ALIGNMENT"), 512),
        **{
            f"MAXIMUM_TEXTURE{shape}_{axis}": most
            for shape, axes in TEXTURE_SIZES.items()
            for axis, most in axes.items()
        },
        "COMPUTE_CAPABILITY_MAJOR": model.capability // 10,
        "COMPUTE_CAPABILITY_MINOR": model.capability % 10,
        "WARP_SIZE": target.wave_size,
        "MULTIPROCESSOR_COUNT": target.compute_units,
        "MAX_BLOCK_DIM_Z": 64,
        "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
        "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": target.shared_bytes,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": target.shared_bytes + RESERVED_SHARED_BYTES,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": RESERVED_SHARED_BYTES,
        "TOTAL_CONSTANT_MEMORY": 64 * 1024,
        "TEXTURE_PITCH_ALIGNMENT": 32,
        "CLOCK_RATE": 1000 * model.megahertz,
        "MEMORY_CLOCK_RATE": 1000 * model.memory_megahertz,
        "GLOBAL_MEMORY_BUS_WIDTH": model.bus_bits,
        "L2_CACHE_SIZE": caches_of(target).l2_bytes,
        "MAX_PERSISTING_L2_CACHE_SIZE": caches_of(target).l2_bytes * 5 // 8,
        "MAX_ACCESS_POLICY_WINDOW_SIZE": 128 << 20,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
        "ASYNC_ENGINE_COUNT": 3,
        "PCI_BUS_ID": 1,
    }
