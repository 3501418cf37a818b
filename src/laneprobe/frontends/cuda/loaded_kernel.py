"""A CUDA kernel in one context: its PTX, its variables, and the loading of its instrumented copies."""

import re
import struct
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from laneprobe.analyzers.sources import read_lines
from laneprobe.drivers import cuda
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_code import BuildCache, HostPtx, LoadedFunction, PtxCode, PtxFacts
from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.cuda.arguments import Word, pointer_words
from laneprobe.frontends.cuda.assembler import Assembler
from laneprobe.frontends.cuda.images import CudaImage
from laneprobe.frontends.cuda.rounding import with_fixed_rounding
from laneprobe.isa.nvidia.excerpt import ADDRESSES, Excerpt, excerpt
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.sites import Location
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.session import Session

_MOST_THREADS, _STATIC_SHARED, _REGISTERS, _PTX_VERSION = 0, 1, 4, 5
_SETTABLE = (8, 9, 11, 12, 13, 14, 15)
"""The most dynamic shared memory, its carve-out, and the size and scheduling of clusters."""
_HAS_A_POLE = re.compile(
    r"\b(log(?:2|10|1p|b)?|pow|atanh|[lt]gamma|erfc?inv|normcdfinv|exp(?:2|10|m1)?|sinh|cosh)f?\s*\("
)
_SPELLS_INFINITY = re.compile(r"inf(?!o)|huge", re.IGNORECASE)
say_once = cache(say)


class Variable(NamedTuple):
    symbol: str
    address: int
    size: int


class LoadedKernel:
    def __init__(self, session: Session, info: KernelInfo, symbol: str, image: CudaImage, function: c_void_p) -> None:
        self._session, self._symbol, self._original = session, symbol, function
        capability = int(info.target.name.removeprefix("sm_"))
        if capability < cuda.OLDEST_CAPABILITY:
            raise LaneprobeError("probes need compute capability 8.0 or later")
        self.code = excerpt(image.files(self._attribute(_PTX_VERSION), capability), symbol)
        self._assembler = Assembler(info.target.name, self.code.source, session.settings.cache_folder("probed"))
        note_missing_lines(self.code)
        self.words = pointer_words(self.code, info.name)
        self.most_threads = self._attribute(_MOST_THREADS)
        self._module = cuda.create("cuFuncGetModule", function)
        self.variables = [_variable(self._module, name) for name in self.code.linked]
        self.addresses = struct.pack(f"<{len(self.variables)}Q", *(variable.address for variable in self.variables))
        self._codes = BuildCache()
        self._constants: dict[int, list[tuple[Variable, int]]] = {}
        """By instrumented function: the program's constants, each with the address of its copy."""
        self._changes: dict[int, int] = {}
        """By instrumented function: the count of the program's changes to attributes, when they were last copied."""

    def code_for(self, pointers: Sequence[Word], is_cooperative: bool) -> PtxCode:
        """Sanitize needs a copy for each set of words that hold pointers."""
        key = is_cooperative, *(pointers if Metrics.FAULTS in self._session.metrics else ())
        return self._codes.built(key, partial(self._describe, pointers, is_cooperative))

    def _describe(self, pointers: Sequence[Word], is_cooperative: bool) -> PtxCode:
        with cuda.beside_captures():
            return PtxCode(
                text=self._ptx,
                assemble=self._assembler.as_built,
                may_differ=self._assembler.why_not_as_built(),
                to_image=str.encode,
                load=self._load,
                facts=partial(ptx_facts, pointers, self._session.settings.uninitialized),
                name_tensors=lambda _: {word.place: word.name for word in pointers},
                registers=self._attribute(_REGISTERS),
                shared_bytes=self._attribute(_STATIC_SHARED),
                is_cooperative=is_cooperative,
                diverges=True,
            )

    def on_host(self) -> tuple[HostPtx, list[Region]]:
        """The kernel for the emulator, and the array in which that finds the addresses of the program's variables."""
        table = np.frombuffer(bytearray(self.addresses), np.uint8)
        variables = {name: _variable(self._module, name).address for name in self.code.constants}
        variables[ADDRESSES] = table.ctypes.data
        facts = partial(ptx_facts, (), False)
        code = HostPtx(name=self._symbol, text=self._ptx, assemble=None, facts=facts, variables=variables)
        return code, [Region("", table.ctypes.data, table, counted=False)]

    def update(self, function: int, stream: int, changes: int) -> None:
        """Copies the original's attributes and constants to an instrumented function."""
        if self._changes.get(function) != changes:
            for attribute in _SETTABLE:
                self._copy_attribute(attribute, c_void_p(function))
            self._changes[function] = changes
        for name, words in self.constant_copies(function, stream):
            cuda.call(name, *map(c_void_p, words))

    def constant_copies(self, function: int, stream: int) -> list[tuple[str, tuple[int, ...]]]:
        """The calls that give an instrumented function the program's constants, each with its words."""
        return [
            ("cuMemcpyDtoDAsync_v2", (copy, original.address, original.size, stream))
            for original, copy in self._constants[function]
        ]

    def _load(self, ptx: str) -> LoadedFunction:
        metrics = self._session.metrics
        counts_at_once = Metrics.COUNTS in metrics and not metrics & (Metrics.PAGES | Metrics.LOGS)
        module = self._assembler.load(ptx, self._ptx if counts_at_once else None)
        function = cuda.create("cuModuleGetFunction", module, self._symbol.encode())
        if self.addresses:
            cuda.copy_in(_variable(module, ADDRESSES).address, self.addresses)
        constants = [(_variable(self._module, name), _variable(module, name).address) for name in self.code.constants]
        self._constants[handle := function.value or 0] = constants
        return LoadedFunction(module.value or 0, handle, cuda.number("cuFuncGetAttribute", _MOST_THREADS, function))

    @cached_property
    def _ptx(self) -> str:
        return with_fixed_rounding(self.code.ptx, self._assembler.nearly_as_built)

    def _attribute(self, which: int) -> int:
        return cuda.number("cuFuncGetAttribute", which, self._original)

    def _copy_attribute(self, which: int, copy: c_void_p) -> None:
        if (value := self._attribute(which)) != cuda.number("cuFuncGetAttribute", which, copy):
            cuda.call("cuFuncSetAttribute", copy, which, value)


def note_missing_lines(code: Excerpt) -> None:
    """Generated code, such as XLA's, has no lines even when it is built with them."""
    if ".loc" not in code.ptx and "-lineinfo" not in code.source.options:
        say_once("some CUDA kernels have no line information; build them with -lineinfo, or with `laneprobe cc`")


def ptx_facts(pointers: Sequence[Word], finds_poison: bool) -> PtxFacts:
    places = {word.place: slot for slot, word in enumerate(pointers)}
    return PtxFacts([word.pointer for word in pointers], lambda location: None, (), finds_poison, places, _maker_at)


def _maker_at(location: Location) -> str | None:
    """nvcc gives a math function's code the line of its call, so only the source tells whose infinity it is."""
    frame = location.stack[location.user_depth] if location.stack else None
    text = "".join(read_lines(frame.file)[frame.line - 1 : frame.line]).partition("//")[0] if frame else ""
    names = {*_HAS_A_POLE.findall(text)}
    return " or ".join(sorted(names)) if names and not _SPELLS_INFINITY.search(text) else None


def _variable(module: c_void_p, symbol: str) -> Variable:
    address, size = c_void_p(), c_size_t()
    if cuda.status_of("cuModuleGetGlobal_v2", byref(address), byref(size), module, symbol.encode()):
        raise LaneprobeError(f"the driver does not say where its variable {symbol} is")
    return Variable(symbol, address.value or 0, size.value)
