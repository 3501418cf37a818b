"""The calls that need no context: what a program can ask about the GPU, and about an error."""

import os
import struct

from laneprobe.frontends.cuda.driver import handshake
from laneprobe.frontends.cuda.driver.layouts import CONSTANTS
from laneprobe.frontends.cuda.images import PREBUILT_LIBRARY
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Int, Ordinal, Part, Unsigned, api
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.targets.model import Target
from laneprobe.targets.nvidia_properties import attributes, device_name, device_uuid

_ERRORS = {0: "CUDA_SUCCESS"} | {number: f"CUDA_ERROR_{name}" for name, number in CONSTANTS["CUDA_ERROR_"].items()}


def error_name(status: int) -> str:
    return _ERRORS[status]


def needs_gpu(paths: list[str]) -> str | None:
    """What to tell the user of this file, if it is one of NVIDIA's libraries of kernels."""
    name = os.path.basename(paths[0]) if paths else ""
    if not PREBUILT_LIBRARY.match(name):
        return None
    return (
        f"{name} needs a real GPU, as its kernels are machine code; run this program on one, or leave those calls out"
    )


class DeviceCalls(Part):
    def __init__(self, process: Process, heap: Heap, target: Target) -> None:
        super().__init__(process)
        self._heap, self._target, self._named = heap, target, attributes(target)
        self._attributes = {
            number: self._named.get(name, 0) for name, number in CONSTANTS["CU_DEVICE_ATTRIBUTE_"].items()
        }
        self._bus = f"0000:{self._named['PCI_BUS_ID']:02x}:00.0"

    @api("cuInit")
    def initialize(self, flags: Unsigned) -> None:
        require(not flags)

    @api("identify")
    def identify(self, version: Unsigned, seconds: int, out: int, thread: int, tables: int) -> None:
        device = struct.pack("16s3i", device_uuid(self._target), 0, self._named["PCI_BUS_ID"], 0)
        addresses = self._process.read(tables, 24)
        self._give(out, "16s", handshake.answer(version, seconds, self._process.pid, thread, addresses, device))

    @api("export_table")
    def check_asker(self, caller: int) -> None:
        """NVIDIA's libraries call much that the tables lack, and would crash. Without any, they fail to start."""
        if why := needs_gpu(self._process.file_names([caller])):
            raise Refusal(Status.NotSupported, why)

    @api("private_call")
    def refuse_private_call(self, caller: int) -> None:
        name = os.path.basename(next(iter(self._process.file_names([caller])), "the program"))
        raise Refusal(Status.NotSupported, f"{name} needs an undocumented call, which the emulator's CUDA driver lacks")

    @api("cuDeviceGetCount")
    def count(self, out: int) -> None:
        self._give(out, "i", 1)

    @api("cuDeviceGet")
    def get(self, out: int, device: Ordinal) -> None:
        self._give(out, "i", 0)

    @api("cuDeviceGetAttribute")
    def attribute(self, out: int, attribute: Int, device: Ordinal) -> None:
        require(attribute > 0)
        self._give(out, "i", self._attributes.get(attribute, 0))

    @api("cuDeviceGetName")
    def name(self, out: int, room: Int, device: Ordinal) -> None:
        self._give_text(out, room, device_name(self._target).encode())

    @api("cuDeviceGetPCIBusId")
    def bus(self, out: int, room: Int, device: Ordinal) -> None:
        self._give_text(out, room, self._bus.encode())

    @api("cuDeviceGetByPCIBusId")
    def by_bus(self, out: int, bus: int) -> None:
        require(bus and self._process.string(bus) == self._bus, Status.InvalidDevice)
        self.get(out, 0)

    @api("cuDeviceGetUuid")
    def uuid(self, out: int, device: Ordinal) -> None:
        self._give(out, "16s", device_uuid(self._target))

    @api("cuDeviceGetLuid")
    def luid(self) -> int:
        """Only Windows has one."""
        return Status.NotSupported

    @api("cuDeviceTotalMem")
    def total_memory(self, out: int, device: Ordinal) -> None:
        self._give(out, "Q", self._heap.capacity)

    @api("cuDeviceComputeCapability")
    def capability(self, major: int, minor: int, device: Ordinal) -> None:
        self._give(major, "i", self._named["COMPUTE_CAPABILITY_MAJOR"])
        self._give(minor, "i", self._named["COMPUTE_CAPABILITY_MINOR"])

    @api("cuDeviceCanAccessPeer")
    def can_access_peer(self, out: int, device: Ordinal, peer: Ordinal) -> None:
        self._give(out, "i", 0)

    @api("cuGetErrorName")
    def give_error_name(self, number: Int, out: int) -> None:
        self._give(out, "Q", self._heap.text(_ERRORS[number]) if number in _ERRORS else 0)
        require(number in _ERRORS)

    @api("cuGetErrorString")
    def give_error_text(self, number: Int, out: int) -> None:
        text = _ERRORS.get(number, "").removeprefix("CUDA_ERROR_").replace("_", " ").lower() if number else "no error"
        self._give(out, "Q", self._heap.text(text) if text else 0)
        require(text)
