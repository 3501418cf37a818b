"""The memory that the program has from HIP, and which of it a launch's arguments point to."""

import struct
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from laneprobe.engines.demangling import demangled
from laneprobe.engines.objects.code_object import Variable
from laneprobe.frontends.amd.checking import Allocation
from laneprobe.frontends.hip.parameters import Parameter
from laneprobe.measurements.pages import Tensor

_FREED_KEPT = 4096


class Memory:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._allocations: dict[int, Allocation] = {}
        self._identities = count()
        self._freed: deque[Allocation] = deque(maxlen=_FREED_KEPT)

    def add(self, start: int, size: int) -> None:
        if start not in self._allocations:
            insort(self._starts, start)
        self._allocations[start] = Allocation(start, start + size, next(self._identities))

    def remove(self, start: int) -> None:
        if allocation := self._allocations.pop(start, None):
            self._freed.append(allocation)
            del self._starts[bisect_right(self._starts, start) - 1]

    def around(self, address: int, variables: Mapping[str, Variable]) -> Allocation | None:
        if (at := bisect_right(self._starts, address)) and address < self._allocations[self._starts[at - 1]].end:
            return self._allocations[self._starts[at - 1]]
        spans = (Allocation(start, start + size) for start, size in variables.values())
        return next((span for span in spans if span.start <= address < span.end), None)

    def was_freed(self, address: int) -> bool:
        return any(one.start <= address < one.end for one in self._freed)

    def tensors(
        self, parameters: Sequence[Parameter], values: Sequence[bytes], variables: Mapping[str, Variable]
    ) -> Iterator[Tensor]:
        """Whole allocations, since a pointer has no length, and the variables that the program declared."""
        for parameter, value in zip(parameters, values, strict=True):
            for at, (word,) in enumerate(struct.iter_unpack("<Q", value[: len(value) & -8])):
                if span := self.around(word, variables):
                    yield Tensor(parameter.member(8 * at), span.start, span.end - span.start)
        for symbol, (start, size) in variables.items():
            if not symbol.startswith(("__", ".", "_ZT")) and "." not in symbol:
                yield Tensor(demangled(symbol), start, size)
