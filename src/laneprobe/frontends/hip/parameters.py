"""The names and types of a HIP kernel's parameters, for reports about the memory that they point to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from laneprobe.engines.objects.code_object import CodeObject, Kernel


@dataclass(frozen=True)
class Parameter:
    name: str
    is_pointer: bool
    dtype: str = "uint8"
    """Of what it points to, by PyTorch's name where that has one."""
    element_size: int = 1
    members: Mapping[int, str] = field(default_factory=dict)
    """For a structure: the names of its pointers, by their offsets."""

    def member(self, offset: int) -> str:
        return self.name if self.is_pointer else self.members.get(offset, f"{self.name}+{offset}")


def parameters(code: CodeObject, kernel: Kernel) -> list[Parameter]:
    return [
        Parameter(one.name or f"argument {at}", one.kind == "global_buffer")
        for at, one in enumerate(kernel.explicit_arguments)
    ]
