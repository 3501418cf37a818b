"""The program's fat binaries and modules, and their instrumented code. A fat binary is read at its first launch."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_code import AmdgcnCode, BuildCache
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.hip.cc.instrumented_code import (
    NOT_INSTRUMENTED,
    InstrumentedCode,
    bound,
    instrumented_code_of,
)
from laneprobe.frontends.hip.device_code import INSTRUMENTED_SECTION, image_at
from laneprobe.frontends.hip.interposer.runtime import RemoteRuntime
from laneprobe.frontends.hip.runtime.binary import Module
from laneprobe.frontends.native.binary_files import BinaryFile, Build, Place
from laneprobe.isa.amd.bundles import choose, code_objects
from laneprobe.isa.amd.code_object import CodeObject, DeviceVariable
from laneprobe.isa.amd.dwarf import lines_of
from laneprobe.isa.elf import OBJECT, Elf


class LoadedCode(NamedTuple):
    """An instrumented code object on one GPU."""

    code: CodeObject
    """The original."""
    instrumented: InstrumentedCode
    module: int
    variables: dict[str, DeviceVariable]
    """The original's, at their addresses on the GPU."""


class GpuBinary(BinaryFile):
    def __init__(self, runtime: RemoteRuntime, handle: int, place: Place, is_module: bool) -> None:
        """Its image is the file that `place` names, or lies at the first of those addresses."""
        super().__init__(runtime.program, place)
        self._runtime, self._handle, self._is_module = runtime, handle, is_module
        self.loaded: dict[int, LoadedCode] = {}
        """By device."""
        self._builds = BuildCache()
        self._shadows: dict[str, int] = {}
        self._images: list[Array] = []

    def build_of(self, symbol: str) -> Build:
        def checksums() -> dict[str, bytes]:
            codes = (loaded.code for loaded in self.loaded.values())
            return next((lines_of(code).checksums(code.kernel(symbol).address) for code in codes), {})

        return Build(self.path, checksums)

    def _read(self) -> dict[str, bytes]:
        """Code objects by target. Uninstrumented ones, which may be a library's hundreds of megabytes, are dropped."""
        try:
            place = self._place
            image = place.read_bytes() if isinstance(place, Path) else image_at(self._program, place[0])
            found = {target: bytes(data) for target, data in code_objects(image).items() if "gfx" in target}
            return {
                target: data * (Elf(data).section(INSTRUMENTED_SECTION) is not None) for target, data in found.items()
            }
        except (LaneprobeError, OSError, ValueError) as error:
            raise LaneprobeError(f"its code could not be read: {error}") from None

    def is_instrumented(self) -> bool:
        """Whether `laneprobe cc` built it. Raises if it cannot be read."""
        return any(self._builds.built("objects", self._read).values())

    def on(self, device: int, target: str) -> LoadedCode:
        """Its instrumented code, loaded on the current device. The error says why there is none."""
        self.loaded[device] = self._builds.built(device, lambda: self._load(target))
        return self.loaded[device]

    def on_host(self, device: int, symbol: str) -> tuple[AmdgcnCode, list[Region]]:
        """A loaded kernel for the emulator, and its code object as on the GPU, with gaps where the variables are."""
        loaded, module = self.loaded[device], self._builds.built((Module, device), partial(self._link, device))
        gaps = sorted(loaded.variables[name] for name in loaded.instrumented.shared)
        edges = [module.base, *(edge for start, size in gaps for edge in (start, start + size)), module.region.end]
        image = [
            Region("", start, module.region.data[start - module.base : end - module.base].copy(), placed_at=start)
            for start, end in zip(edges[::2], edges[1::2], strict=True)
        ]
        return AmdgcnCode(replace(module.program(symbol), image=(0, 0))), image

    def _link(self, device: int) -> Module:
        code, instrumented, _, variables = self.loaded[device]
        for name in set(instrumented.shared).intersection(_exported(code)):
            # The runtime knows a variable's memory only once it has been asked for its address.
            self._address(name, code.variables[name].size)
        bases = (variable.address - code.variables[name].address for name, variable in variables.items())
        return Module(code, self._allocate, next(bases, None))

    def _allocate(self, size: int) -> int:
        self._images.append(np.empty(size, np.uint8))
        return int(self._images[-1].ctypes.data)

    def _load(self, target: str) -> LoadedCode:
        objects = self._builds.built("objects", self._read)
        if not (image := objects.get(choose(objects, target) or "")):
            raise LaneprobeError(NOT_INSTRUMENTED)
        code = CodeObject(image)
        instrumented = instrumented_code_of(code)
        if instrumented.obstacle:
            raise LaneprobeError(instrumented.obstacle)
        variables = self._variables(code)
        if missing := [name for name in instrumented.shared if name not in variables]:
            raise LaneprobeError(f"its code object exports no symbol from which to find the variable {missing[0]}")
        image = bound(instrumented.image, {name: variables[name].address for name in instrumented.shared})
        return LoadedCode(code, instrumented, self._runtime.load_module(image), variables)

    def _variables(self, code: CodeObject) -> dict[str, DeviceVariable]:
        """A code object is loaded in one piece, so a variable that the runtime can find shows where the rest are."""
        if not (names := _exported(code)):
            return {}
        # That which clang adds to every module is never a managed or a texture variable.
        name = min(names, key=lambda name: not name.startswith("__hip_cuid_"))
        base = self._address(name, code.variables[name].size) - code.variables[name].address
        return {name: DeviceVariable(base + address, size) for name, (address, size) in code.variables.items()}

    def _address(self, name: str, size: int) -> int:
        runtime = self._runtime
        if self._is_module:
            return runtime.get("hipModuleGetGlobal", bytearray(8), self._handle, name.encode())
        if name not in self._shadows:
            # Its own name serves as the host's shadow of the variable, of which only the address counts. It is
            # not on the program's heap, where LeakSanitizer would take it for a leak.
            shadow = self._shadows[name] = runtime.program.share(len(text := name.encode()) + 1)
            runtime.program.write(shadow, text)
            runtime.program.call(
                runtime.function("__hipRegisterVar"), self._handle, shadow, shadow, shadow, 0, size, 0, 0
            )
        return runtime.get("hipGetSymbolAddress", self._shadows[name])


def _exported(code: CodeObject) -> list[str]:
    """The variables whose address the runtime can give."""
    names = (symbol.name for symbol in code.symbols if symbol.kind == OBJECT and symbol.is_global and symbol.size)
    return [name for name in names if name in code.variables and f"{name}.managed" not in code.variables]
