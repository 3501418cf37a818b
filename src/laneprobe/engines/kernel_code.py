"""The forms in which a frontend hands a kernel's code to an engine, with what it knows that the code does not say."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from laneprobe.errors import LaneprobeError
from laneprobe.isa.amd.program import Program
from laneprobe.isa.attribution.arithmetic import Written
from laneprobe.isa.line_directives import FindFile
from laneprobe.measurements.faults import Pointer
from laneprobe.measurements.selection import BuildScope
from laneprobe.measurements.sites import Location, SourceOperation, Unmeasured, Uses
from laneprobe.measurements.undefined import UndefinedSource

CHOICE_BITS = 60
ANCHOR_MARK = "; laneprobe anchor"
"""The text of the inline assembly with which a frontend keeps a value in place while LLVM optimises."""
_Built = TypeVar("_Built")


@dataclass(eq=False)
class BuildCache:
    _builds: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def built(self, key: Hashable, build: Callable[[], _Built]) -> _Built:
        """The result of `build`, or its failure, which is tried only once for each key."""
        result: _Built | Exception | None = self._builds.get(key)
        if result is None:
            try:
                result = build()
            except (LaneprobeError, RuntimeError) as error:
                # A copy has no traceback, whose frames would keep the launch's tensors alive.
                result = copy(error)
            self._builds[key] = result
        if isinstance(result, Exception):
            raise copy(result)
        return result


@dataclass(eq=False)
class KernelCode(BuildCache):
    """A kernel on one device. It keeps what the engine builds from it, so both go when the program drops the kernel."""

    find_undefined: "Callable[[], UndefinedSources | None]" = field(default=lambda: None, kw_only=True)
    """For Sanitize on the emulator. Raises `LaneprobeError` if they cannot be found."""
    moves_own_data: bool = field(default=True, kw_only=True)
    """False if all its shuffles and its shared memory are the compiler's."""
    uses: Uses | None = field(default=None, kw_only=True)
    """For a Triton kernel, whose waves may each load the same elements."""
    build_scope: BuildScope = field(default_factory=BuildScope, kw_only=True)
    """For the emulator, which then measures the lines that have probes on a GPU."""


class EditedCode(NamedTuple):
    """A copy of a kernel for the emulator's reruns. One more argument, a first one of 64 bits, says what to perturb."""

    code: KernelCode
    shared_bytes: int


class Fill(IntEnum):
    """What a rerun puts in the place of an undefined value."""

    LIKELY = 1
    """The one that is likelier to show, as a high one in a maximum."""
    OPPOSITE = 2
    NEUTRAL = 3


class UndefinedSources(NamedTuple):
    """The places whose undefined values may matter."""

    sources: Sequence[UndefinedSource]
    compile: Callable[[], EditedCode]
    """The copy's first argument has a bit for each source that is perturbed, and from `CHOICE_BITS` on their `Fill`."""
    possible: Callable[[tuple[int, int, int], Sequence[bytes]], list[int]]
    """Given a launch's grid and arguments, the numbers of the sources that may have an undefined value in it."""


class CheckedAmdgcn(NamedTuple):
    """The machine code that Sanitize checks, which need not be the kernel's own."""

    program: Program
    operations: Mapping[int, SourceOperation]
    """By the index of the instruction, as far as they are known."""
    dynamic_lds: int | None = None
    """If it may differ from the launch's."""
    unmeasured: Sequence[Unmeasured] = ()


@dataclass(eq=False)
class AmdgcnCode(KernelCode):
    """AMD machine code, for the emulator."""

    program: Program
    checked: Callable[[], CheckedAmdgcn] | None = None
    """Asked once Sanitize needs it. Without it, Sanitize checks `program`."""


class PtxFacts(NamedTuple):
    """What Sanitize must know of a kernel that its PTX does not say."""

    pointers: Sequence[Pointer]
    name_call: Callable[[Location], str | None]
    operations: Sequence[Written] = ()
    finds_poison: bool = False
    places: Mapping[tuple[str, int], int] | None = None
    """Where the pointers are, unless they are the parameters that Triton declares as such."""
    name_maker: Callable[[Location], str | None] = lambda location: None
    """The function whose inlined code has a constant infinity at this place, for a result such as log(0)."""
    folded_reads: Mapping[object, Location] = {}
    """The true place of a read of shared memory, by the `place_of` the use whose line it may have been given."""


class LoadedFunction(NamedTuple):
    """An instrumented kernel on an NVIDIA GPU."""

    module: int
    handle: int
    most_threads: int
    """The largest block that its registers allow."""


@dataclass(eq=False, kw_only=True)
class PtxSource(KernelCode):
    """PTX, with what tells how `ptxas` assembles it."""

    text: str
    assemble: Callable[[str], bytes] | None
    """Gives the cubin that the original's options make of a text, with line information. None with no `ptxas`."""
    facts: Callable[[], PtxFacts]
    registers: int = 0
    cubin: bytes | None = None
    may_differ: str | None = None
    """Without a `cubin` to compare with, why `assemble` may not give the machine code that the GPU runs."""
    find_file: FindFile | None = None


@dataclass(eq=False, kw_only=True)
class HostPtx(PtxSource):
    """PTX, for the emulator. A launch's `arguments` are the bytes of each parameter."""

    name: str
    """That of the entry."""
    variables: Mapping[str, int] = field(default_factory=dict)
    """The addresses of the global and constant variables that the frontend has placed and initialised."""


@dataclass(eq=False, kw_only=True)
class PtxCode(PtxSource):
    """PTX for a GPU. The frontend assembles and loads an instrumented copy as it did the original."""

    assemble: Callable[[str], bytes]
    to_image: Callable[[str], bytes]
    """Turns the engine's own PTX into what the driver loads."""
    load: Callable[[str], LoadedFunction]
    name_tensors: Callable[[Sequence[str]], Mapping[tuple[str, int], str]]
    """Given the PTX's pointer parameters, names tensors by the symbol and offset that hold their address."""
    shared_bytes: int
    """Those of a block in every launch."""
    is_cooperative: bool
    diverges: bool = False
    """It may call a function with part of a warp."""


class CheckedLlvm(NamedTuple):
    """The LLVM IR that Sanitize's checks go into, which need not be the kernel's own."""

    text: str
    shared_bytes: int
    pointers: Sequence[Pointer]
    calls: Mapping[int, str]
    """The library functions and conversions, by their `DILocation`."""
    operations: Sequence[Written] = ()
    drops_buffers: bool = False


@dataclass(eq=False, kw_only=True)
class LlvmCode(KernelCode):
    """LLVM IR for an AMD GPU. The frontend compiles and loads an instrumented copy as it did the original."""

    name: str
    text: str
    assembly: str | None
    shared_bytes: int
    find_file: FindFile
    compile: Callable[[str], str]
    """Gives the assembly."""
    load: Callable[[str, int], int]
    """Gives the function, for a text and its bytes of LDS."""
    checked: Callable[[Callable[[str], str] | None], CheckedLlvm]
    """Given what removes anchors, it is compiled without buffer operations, which hide some stray offsets."""


@dataclass(eq=False)
class PrebuiltCode(KernelCode):
    """A kernel that `laneprobe cc` instrumented when the program was built, and that is loaded."""

    description: Any
    """The engine's own record of its probes."""
    function: int
    shared_bytes: int
    note: str | None = None
    """What a reader must know of its results."""
