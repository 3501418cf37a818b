"""What all the tools say of an emulated GPU. It is always idle."""

from typing import NamedTuple
from uuid import UUID

from laneprobe.targets import amd_properties, nvidia_properties
from laneprobe.targets.model import Target

BUS = "0000:01:00.0"
CUDA_VERSION = 13, 0
_DRIVERS = {"amd": "6.14.14", "nvidia": "580.65.06"}
"""Those that came with ROCm 7.0 and CUDA 13.0."""


class Gpu(NamedTuple):
    target: Target
    name: str
    uuid: str
    memory_bytes: int
    megahertz: int
    memory_megahertz: int
    driver: str

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(nvidia_properties.MODELS[self.target.name].capability, 10)

    @property
    def isa(self) -> str:
        return str(amd_properties.properties(self.target)["gcnArchName"].decode())


def describe(target: Target) -> Gpu:
    vendor = amd_properties if target.vendor == "amd" else nvidia_properties
    if target.vendor == "amd":
        known = amd_properties.properties(target)
        name, uuid = known["name"].decode(), str(UUID(bytes=known["uuid"]))
    else:
        name, uuid = nvidia_properties.device_name(target), f"GPU-{UUID(bytes=nvidia_properties.device_uuid(target))}"
    model = vendor.MODELS[target.name]
    clocks = model.megahertz, model.memory_megahertz
    return Gpu(target, name, uuid, vendor.memory_size(target), *clocks, _DRIVERS[target.vendor])
