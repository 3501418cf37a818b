"""A kernel's machine code with what a launch needs to know about it, whichever reader produced it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from laneprobe.isa.amd.code_object import Kernarg
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.attribution.cpp_atomics import Atomicity
from laneprobe.isa.attribution.cpp_atomics import atomicity as cpp_atomicity
from laneprobe.measurements.arrays import KernelArrays
from laneprobe.measurements.sites import Location

# The emulator's own memory lies above every host address, and below the 48 bits that a buffer descriptor holds.
CODE_BASE = 0x9000_0000_0000
DATA_BASE = CODE_BASE + (1 << 30)
RUNTIME_BASE = CODE_BASE + (1 << 32)

# Fields of the MODE register.
KEEP_F32_DENORMAL_INPUTS, KEEP_F32_DENORMAL_OUTPUTS, CLAMP_F16_OVERFLOW = 1 << 4, 1 << 5, 1 << 23
_MODE_FIELDS = (
    ("float_round_mode_32", 0, 0),
    ("float_round_mode_16_64", 2, 0),
    ("float_denorm_mode_32", 4, 3),
    ("float_denorm_mode_16_64", 6, 3),
    ("dx10_clamp", 8, 1),
    ("ieee_mode", 9, 1),
    ("fp16_overflow", 23, 0),
)


@dataclass(frozen=True)
class Program:
    name: str
    instructions: tuple[Instruction, ...]
    entry: int
    """The index of the kernel's first instruction."""
    descriptor: Mapping[str, int]
    """The kernel descriptor, by the names of its `.amdhsa_` directives."""
    arguments: tuple[Kernarg, ...]
    data: bytes = b""
    """Constants and variables, loaded at `DATA_BASE`."""
    image: tuple[int, int] = (0, 0)
    """In their place, the address and size of the loaded code object that the program is part of."""
    variables: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The address and size of each in that image, by symbol."""
    copies: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """By the address of a call: that of a function, and of the copy of it to which this call goes instead."""
    arrays: Callable[[], KernelArrays] = KernelArrays
    """Those that its source declares. Only Sanitize asks."""
    atomicity: Callable[[Location], Atomicity] = cpp_atomicity
    """What the source says of the access at a place."""
    spill_count: int | None = None
    """The vector registers that the compiler says it spilled, not counting those of the functions that it calls."""

    @property
    def has_image(self) -> bool:
        """It is part of a loaded code object, as in a HIP program, and was not read from a compiler's text."""
        return bool(self.image[1])

    @property
    def argument_bytes(self) -> int:
        return max((kernarg.offset + kernarg.size for kernarg in self.arguments), default=0)

    @cached_property
    def index_at(self) -> dict[int, int]:
        return {instruction.address: index for index, instruction in enumerate(self.instructions)}

    @cached_property
    def explicit_arguments(self) -> list[Kernarg]:
        """The arguments that a launch gives."""
        return [argument for argument in self.arguments if not argument.kind.startswith("hidden_")]

    @cached_property
    def vector_registers(self) -> list[int]:
        """The vector registers that the code names."""
        operands = {o for instruction in self.instructions for o in instruction.operands if o.kind == "vector"}
        return sorted({0} | {operand.index + i for operand in operands for i in range(operand.count)})

    @cached_property
    def marks_fp8_casts(self) -> bool:
        """Then only the marks tell of a cast's range, since a packed conversion may have a side that is undefined."""
        return any(instruction.mnemonic.startswith("v_range_") for instruction in self.instructions)

    @cached_property
    def initial_mode(self) -> int:
        return sum(self.descriptor.get(name, default) << shift for name, shift, default in _MODE_FIELDS)

    def may_set_mode(self, bits: int, to: int) -> bool:
        """Whether these bits of MODE can ever differ from `to`."""
        return self._writes_mode or self.initial_mode & bits != to

    @cached_property
    def _writes_mode(self) -> bool:
        return any(instruction.mnemonic.startswith("s_setreg") for instruction in self.instructions)
