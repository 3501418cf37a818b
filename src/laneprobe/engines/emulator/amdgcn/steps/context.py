"""What binding an instruction needs to know beyond the instruction itself."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from laneprobe.engines.kernel_faults import Unsupported
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.isa.attribution.cpp_atomics import Atomicity
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Space


@dataclass(frozen=True)
class BindContext:
    program: Program
    target: Target
    site_numbers: Mapping[tuple[int, Space], int]
    """By the instruction's address and the space that it reaches."""
    block_marks: Mapping[int, int]
    """The number of each measured basic block, by the index of the instruction before which its visits count."""
    events: Collection[int] = ()
    """The kinds that are emitted."""
    atomicity: Callable[[int], Atomicity] = lambda index: "plain"
    """That of the access with this index, beside what its modifiers say."""

    @cached_property
    def polls(self) -> bool:
        """Whether the code has what it takes to wait for another block's store: a coherent load, or a lock."""
        instructions = self.program.instructions
        if any(
            "_load_" in each.mnemonic and each.modifiers.keys() & {"glc", "slc"} == {"glc"} for each in instructions
        ):
            return True
        names = " ".join({each.mnemonic for each in instructions})
        return "buffer_wbinvl1" in names and ("_atomic_cmpswap" in names or "_atomic_swap" in names)

    def site(self, instruction: Instruction, space: Space) -> int | None:
        return self.site_numbers.get((instruction.address, space))


def allow_modifiers(instruction: Instruction, *understood: str) -> None:
    """Refuse an instruction with any other modifier, since ignoring one would compute something else."""
    for name in instruction.modifiers:
        if name not in understood:
            raise Unsupported(f"the modifier {name}")
