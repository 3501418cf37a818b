"""What a program can ask about the GPU, and the settings that mean nothing to an emulator."""

from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Int, Ordinal, Part, Unsigned, api
from laneprobe.frontends.native.stub.status import Status, require
from laneprobe.targets.amd_properties import LARGEST_INT, properties
from laneprobe.targets.caches import caches_of
from laneprobe.targets.model import Target

CONTEXT = 0xC0
_LARGEST_STACK = 128 << 10
_BUS = b"0000:01:00.0"
_ATTRIBUTE, _LIMIT = CONSTANTS["hipDeviceAttribute"], CONSTANTS["hipLimit"]


def _attributes(target: Target) -> dict[int, int]:
    """Most are named as a property is. Those that are left out are 0."""
    known = properties(target)
    values = known | {
        "ComputeCapabilityMajor": known["major"],
        "ComputeCapabilityMinor": known["minor"],
        "MaxPitch": known["memPitch"],
        "MaxRegistersPerBlock": known["regsPerBlock"],
        "MaxRegistersPerMultiprocessor": known["regsPerMultiprocessor"],
        "MaxSharedMemoryPerBlock": target.shared_bytes,
        "TotalConstantMemory": known["totalConstMem"],
        "PhysicalMultiProcessorCount": target.compute_units,
        "FineGrainSupport": 1,
        "WallClockRate": 100_000,
        "NumberOfXccs": caches_of(target).l2_count,
        "MaxAvailableVgprsPerThread": 512,
    }
    for axis, block, grid in zip("XYZ", known["maxThreadsDim"], known["maxGridSize"], strict=True):
        values |= {f"MaxBlockDim{axis}": block, f"MaxGridDim{axis}": grid}
    lowered = {name.lower(): value for name, value in values.items()}
    return {number: min(lowered.get(name.lower(), 0), LARGEST_INT) for name, number in _ATTRIBUTE.items()}


class DeviceCalls(Part):
    def __init__(self, process: Process, target: Target) -> None:
        super().__init__(process)
        self.target = target
        self._properties, self._attributes, self._flags = properties(target), _attributes(target), 0
        self._limits = {_LIMIT["StackSize"]: 1024, _LIMIT["PrintfFifoSize"]: 1 << 20, _LIMIT["MallocHeapSize"]: 8 << 20}

    @property
    def stack(self) -> int:
        return self._limits[_LIMIT["StackSize"]]

    @api(
        "hipInit", "hipDeviceSynchronize", "hipProfilerStart", "hipProfilerStop", "hipSetValidDevices",
        "hipDeviceSetCacheConfig", "hipDeviceSetSharedMemConfig", "hipFuncSetCacheConfig", "hipFuncSetSharedMemConfig",
        "hipCtxDestroy", "hipCtxSetCurrent", "hipCtxPushCurrent", "hipCtxSynchronize", "hipDevicePrimaryCtxRelease",
    )  # fmt: skip
    def nothing(self) -> None: ...

    @api("hipGetDeviceCount")
    def count(self, out: int) -> None:
        self._give(out, "i", 1)

    @api(
        "hipGetDevice", "hipCtxGetDevice", "hipChooseDevice", "hipChooseDeviceR0000", "hipChooseDeviceR0600",
        "hipDeviceGetCacheConfig",
    )  # fmt: skip
    def zero(self, out: int) -> None:
        self._give(out, "i", 0)

    @api("hipSetDevice")
    def choose(self, device: Ordinal) -> None: ...

    @api("hipDeviceGet")
    def get(self, out: int, device: Ordinal) -> None:
        self.zero(out)

    @api("hipGetDevicePropertiesR0600")
    def describe(self, out: int, device: Int) -> None:
        self._describe(out, device, "hipDeviceProp_tR0600")

    @api("hipGetDeviceProperties", "hipGetDevicePropertiesR0000")
    def describe_as_rocm_5(self, out: int, device: Int) -> None:
        self._describe(out, device, "hipDeviceProp_tR0000")

    def _describe(self, out: int, device: int, structure: str) -> None:
        require(out)
        require(device == 0, Status.InvalidDevice)
        # Only ROCm 5 has gcnArch, in which gfx90a is 910.
        number = 100 * self._properties["major"] + 10 * self._properties["minor"] + int(self.target.name[-1], 16)
        self._process.write(out, STRUCTURES[structure].pack(self._properties | {"gcnArch": number}))

    @api("hipDeviceGetAttribute")
    def attribute(self, out: int, attribute: Int, device: Ordinal) -> None:
        is_amds = _ATTRIBUTE["ClockInstructionRate"] <= attribute <= _ATTRIBUTE["PciChipId"]
        require(is_amds or 0 <= attribute <= _ATTRIBUTE["MemoryPoolSupportedHandleTypes"])
        self._give(out, "i", self._attributes.get(attribute, 0))

    @api("hipDeviceGetName")
    def name(self, out: int, room: Int, device: Ordinal) -> None:
        self._give_text(out, room, self._properties["name"])

    @api("hipDeviceGetPCIBusId")
    def bus(self, out: int, room: Int, device: Ordinal) -> None:
        self._give_text(out, room, _BUS)

    @api("hipDeviceGetByPCIBusId")
    def by_bus(self, out: int, bus: int) -> None:
        require(bus and self._process.string(bus) == _BUS.decode())
        self.zero(out)

    @api("hipDeviceGetUuid")
    def uuid(self, out: int, device: Ordinal) -> None:
        self._give(out, "16s", self._properties["uuid"])

    @api("hipDeviceTotalMem")
    def total_memory(self, out: int, device: Ordinal) -> None:
        self._give(out, "Q", self._properties["totalGlobalMem"])

    @api("hipDeviceComputeCapability")
    def capability(self, major: int, minor: int, device: Ordinal) -> None:
        self._give(major, "i", self._properties["major"])
        self._give(minor, "i", self._properties["minor"])

    @api("hipDeviceCanAccessPeer")
    def can_access_peer(self, out: int, device: Ordinal, peer: Ordinal) -> None:
        self.zero(out)

    @api("hipDeviceEnablePeerAccess", "hipDeviceDisablePeerAccess")
    def use_peer(self) -> int:
        return Status.InvalidDevice

    @api("hipDeviceGetSharedMemConfig")
    def bank_size(self, out: int) -> None:
        self._give(out, "i", 1)

    @api("hipSetDeviceFlags")
    def set_flags(self, flags: Unsigned) -> None:
        self._flags = flags

    @api("hipGetDeviceFlags")
    def flags(self, out: int) -> None:
        self._give(out, "I", self._flags)

    @api("hipDeviceGetLimit")
    def limit(self, out: int, limit: Int) -> None:
        require(limit in self._limits, Status.UnsupportedLimit)
        self._give(out, "Q", self._limits[limit])

    @api("hipDeviceSetLimit")
    def set_limit(self, limit: Int, value: int) -> None:
        require(limit in self._limits, Status.UnsupportedLimit)
        require(limit != _LIMIT["StackSize"] or value <= _LARGEST_STACK)
        self._limits[limit] = value

    @api("hipCtxCreate", "hipCtxGetCurrent", "hipDevicePrimaryCtxRetain")
    def context(self, out: int) -> None:
        self._give(out, "Q", CONTEXT)

    @api("hipCtxPopCurrent")
    def pop_context(self, out: int) -> None:
        self._give_wanted("Q", (out, CONTEXT))
