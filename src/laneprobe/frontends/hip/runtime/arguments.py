"""The allocations that a launch's arguments point to, with the names and types under which they are reported."""

from collections.abc import Sequence

from laneprobe.engines.demangling import demangled
from laneprobe.frontends.checking import CheckedArguments
from laneprobe.frontends.hip.parameters import Parameter
from laneprobe.frontends.hip.runtime.heap import Allocation, Heap
from laneprobe.frontends.hip.runtime.modules import Modules
from laneprobe.measurements.faults import Argument, Writer
from laneprobe.measurements.pages import Tensor


class Arguments:
    def __init__(self, heap: Heap, modules: Modules, parameters: Sequence[Parameter], values: Sequence[bytes]) -> None:
        self._heap, self._modules, self._parameters = heap, modules, parameters
        self._pointers: dict[int, tuple[int, Allocation]] = {}
        """By position, for the arguments that are pointers themselves."""
        self._reached: list[tuple[str, int, Allocation]] = []
        for position, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
            for offset, allocation in heap.pointed_to(value):
                address = int.from_bytes(value[offset : offset + 8], "little")
                self._reached.append((parameter.member(offset), address, allocation))
                if parameter.is_pointer:
                    self._pointers[position] = address, allocation
        self.named = {one: name * (one.kind != "module") for name, _, one in reversed(self._reached)}

    def _bounds(self, address: int, allocation: Allocation) -> tuple[int, int]:
        if allocation.kind == "module" and not allocation.is_freed:
            for start, size in self._modules.binary_at(allocation.start).module.variables.values():
                if start <= address < start + size:
                    return start, start + size
        return allocation.start, allocation.end

    def tensors(self, variables: Sequence[tuple[str, int, int]]) -> list[Tensor]:
        """Whole allocations, since a pointer has no length, and the variables that the kernel may use."""
        found = [(name, *self._bounds(address, one)) for name, address, one in self._reached if not one.is_freed]
        own = [Tensor(demangled(symbol), start, size) for symbol, start, size in variables]
        return [Tensor(name, start, end - start) for name, start, end in found] + own

    def checked(self) -> CheckedArguments:
        pointers = {}
        for position, (address, allocation) in self._pointers.items():
            parameter, (start, end) = self._parameters[position], self._bounds(address, allocation)
            about = parameter.dtype, ((end - address) // parameter.element_size,), parameter.element_size, address
            if allocation.is_freed:
                pointers[position] = Argument(f"freed {parameter.name}", *about, address, address)
            else:
                pointers[position] = Argument(
                    parameter.name, *about, start, end, allocation.writer, allocation.previous
                )
        return CheckedArguments(pointers, self._note_writes)

    def _note_writes(self, positions: set[int], writer: Writer | None) -> None:
        # What is written through a structure's pointer, or by the host, cannot be told.
        for _, _, allocation in self._reached:
            allocation.previous = writer
            if all(allocation is not one for _, one in self._pointers.values()):
                allocation.writer = None
        for position in positions:
            if (allocation := self._pointers[position][1]).kind == "device":
                allocation.writer = writer
