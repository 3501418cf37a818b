"""The program's own HIP runtime, called from its helper on the thread that is being served."""

import mmap

from laneprobe.arrays import Array
from laneprobe.drivers.hip import TO_DEVICE, TO_HOST, Argument, Runtime
from laneprobe.errors import DriverError
from laneprobe.frontends.native.process import WORD_MASK, Process, window

_CAPTURE_IMPLICIT = 906
_PROPERTIES_SIZE, _ARCHITECTURE_AT = 1472, 1160


class RemoteRuntime(Runtime):
    def __init__(self, program: Process) -> None:
        self.program, self._functions = program, dict[str, int]()
        self._targets: dict[int, str] = {}

    def function(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = self.program.call("laneprobe_runtime_function", name.encode())
        if not self._functions[name]:
            raise DriverError(f"the program's HIP runtime has no {name}")
        return self._functions[name]

    def status(self, name: str, *arguments: Argument) -> int:
        status = self.program.call(self.function(name), *arguments) & 0xFFFFFFFF
        if status:
            self.program.call(self.function("hipGetLastError"))
        return status

    def error_name(self, status: int) -> str:
        return self.program.string(self.program.call(self.function("hipGetErrorName"), status))

    def event_status(self, event: int) -> int:
        """HIP does not keep hipErrorNotReady as the last error, so the program's own stays."""
        return self.program.call(self.function("hipEventElapsedTime"), bytes(4), event, event) & 0xFFFFFFFF

    def copy_in(self, address: int, data: bytes, stream: int) -> None:
        window(stage := self.program.stage(len(data)), len(data))[:] = data
        self.complete("hipMemcpyAsync", address, stage, len(data), TO_DEVICE, stream)

    def copy_out(self, address: int, size: int, stream: int) -> bytes:
        self.complete("hipMemcpyAsync", stage := self.program.stage(size), address, size, TO_HOST, stream)
        return bytes(window(stage, size))

    def host_address(self, mapped: Array) -> int:
        """The program maps the file too, since only its own memory can be registered."""
        return self.program.map_too(mapped)

    def thread(self) -> int:
        return self.program.call("pthread_self")

    def load_module(self, image: bytes) -> int:
        """The image gets anonymous pages, as ROCm 6 opens any file behind them. HIP may read them until the unload."""
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        if (address := self.program.call("mmap", 0, len(image), access, flags, -1, 0)) == WORD_MASK:
            raise DriverError(f"the program has no memory for {len(image):,} bytes of instrumented code")
        self.program.write(address, image)
        return self.get("hipModuleLoadData", address)

    def target_of(self, device: int) -> str:
        """A device's target with its features, as in `gfx942:sramecc+:xnack-`."""
        if device not in self._targets:
            self.call("hipGetDevicePropertiesR0600", properties := bytearray(_PROPERTIES_SIZE), device)
            self._targets[device] = properties[_ARCHITECTURE_AT:].partition(b"\0")[0].decode()
        return self._targets[device]

    @property
    def has_xnack(self) -> bool:
        """Whether any device that `target_of` was asked about can reach all of the host's memory."""
        return any("xnack+" in target for target in self._targets.values())

    def knows(self, address: int) -> bool:
        """The first field is `hipMemoryTypeUnregistered`, which is 0, for memory that is not HIP's."""
        return not self.status("hipPointerGetAttributes", about := bytearray(64), address) and any(about[:4])

    def is_capturing(self, stream: int) -> bool:
        """The call fails for the null stream while another is being captured, and so would a launch there."""
        status = self.status("hipStreamIsCapturing", stream, state := bytearray(4))
        self.check("hipStreamIsCapturing", status * (status != _CAPTURE_IMPLICIT))
        return bool(status or any(state))
