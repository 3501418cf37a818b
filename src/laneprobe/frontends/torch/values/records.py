"""The records that `c/records.h` gives of operations and launches whose tensors hold a NaN or an infinity."""

import json
from collections.abc import Iterator
from enum import IntEnum
from math import prod
from typing import NamedTuple

from laneprobe.frontends.torch.values.operators import works_on_lists
from laneprobe.measurements.faults import ValueKind

KINDS: tuple[ValueKind, ...] = ("nan", "inf")
_READ = 1
_ALL_ONES = (1 << 64) - 1
_FLOATS = {"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64"}
_FLOATS |= {"ComplexHalf": "complex32", "ComplexFloat": "complex64", "ComplexDouble": "complex128"}
_OTHERS = {"Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"}


class Tally(NamedTuple):
    """What a scan found. `c/scan.h` says how the places are stored."""

    nans: int
    positive: int
    negative: int
    ones: int
    first_nan: int
    last_nan: int
    first_inf: int
    last_inf: int


class Tensor(NamedTuple):
    argument: str
    """Empty for a result."""
    position: int
    """In a list or among the results, or -1."""
    scalar_type: str
    maker: str
    """The operator that last wrote to its storage, if one did."""
    shape: list[int]
    strides: list[int]
    tally: Tally
    storage: int
    """A number that no other storage gets. It is 0 on the host."""
    storage_start: int
    offset: int
    """From there, in bytes."""
    element_size: int
    is_whole: int
    """It covers its storage."""
    use: int
    writer: int
    """The dispatch that last wrote to an input's storage, or that wrote an output within the operation, or 0."""
    was_empty: int
    may_be_unwritten: int
    is_scanned: int

    @property
    def dtype(self) -> str:
        return (_FLOATS | _OTHERS).get(self.scalar_type) or self.scalar_type.lower()

    @property
    def has_floats(self) -> bool:
        return bool(prod(self.shape)) and self.dtype.startswith(("float", "bfloat", "complex"))

    @property
    def is_updated(self) -> bool:
        """It is both read and written."""
        return self.use > _READ and bool(self.use & _READ)

    def count(self, kind: ValueKind) -> int:
        return self.tally.nans if kind == "nan" else self.tally.positive + self.tally.negative

    def ends(self, kind: ValueKind) -> tuple[int, int]:
        """Where the first and the last such value lie in the storage, in bytes."""
        first, last = self.tally[4:6] if kind == "nan" else self.tally[6:8]
        return self.offset + (first ^ _ALL_ONES) - 1, self.offset + last - 1

    def index_of(self, place: int) -> tuple[int, ...] | None:
        """The index of the element at this byte of the storage. None if the tensor leaves that out."""
        rest, index = (place - self.offset) // self.element_size, [0] * len(self.shape)
        if rest < 0 or not prod(self.shape):
            return None
        for stride, axis in sorted(
            ((stride, axis) for axis, stride in enumerate(self.strides) if stride), reverse=True
        ):
            index[axis] = min(rest // stride, self.shape[axis] - 1)
            rest -= index[axis] * stride
        return None if rest else tuple(index)


class Event(IntEnum):
    OPERATION = 0
    LAUNCH = 1
    RELEASE = 2


class Record(NamedTuple):
    event: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    operator: str
    node: str
    """The node of the backward pass that called it, if one did."""
    stack: list[int]
    forward_stack: list[int]
    """That of the operation which made the node. `stacks.py` reads both."""
    number: int
    """An operation's place in the order of all, a launch's dispatch, or the storage that was freed."""
    time_ns: int
    ranges: int
    is_given_nan: int
    is_given_infinity: int
    """With `is_given_nan`: as a Python number."""

    def parts(self) -> Iterator["Record"]:
        """The operation, or a foreach operation's work on each position of its lists."""
        if not works_on_lists(self.operator) or all(tensor.position < 0 for tensor in self.inputs):
            yield self
            return
        positions: dict[int, tuple[list[Tensor], list[Tensor]]] = {}
        for side, tensors in enumerate((self.inputs, self.outputs)):
            for tensor in tensors:
                positions.setdefault(tensor.position, ([], []))[side].append(tensor)
        shared, _ = positions.pop(-1, ([], []))
        for inputs, outputs in positions.values():
            yield self._replace(inputs=inputs + shared, outputs=outputs)


def parsed(text: bytes) -> Record:
    record = Record(*json.loads(text.decode(errors="replace")))
    for tensors in (record.inputs, record.outputs):
        tensors[:] = (tensor._replace(tally=Tally(*tensor.tally)) for tensor in map(Tensor._make, tensors))
    return record
