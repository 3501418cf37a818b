"""An operation that gave a NaN or an infinity which its inputs did not hold, and its record as a fault."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from laneprobe.frontends.torch.values import operators
from laneprobe.frontends.torch.values.operators import plain_name
from laneprobe.frontends.torch.values.records import Record, Tensor
from laneprobe.frontends.torch.values.stacks import call_stack
from laneprobe.measurements.faults import ValueKind
from laneprobe.measurements.operation_faults import BadResult, Call, Operand, Outcome, Sequel
from laneprobe.measurements.sites import Location


class Fate(NamedTuple):
    """What showed that a value matters."""

    outcome: Outcome
    record: Record | None = None
    """The last operation that it reached."""
    load: Location | None = None
    """Or where a kernel loaded it."""


@dataclass(eq=False)
class Origin:
    record: Record
    output: Tensor
    kind: ValueKind
    cause: "Origin | None" = None
    """For a NaN: the infinity that it was made from."""
    given: Tensor | None = None
    """The input that held it already, if that came from where nothing is checked."""
    is_reported: bool = False
    has_become_nan: bool = False

    @property
    def site(self) -> tuple[object, ...]:
        return self.record.operator, self.kind, *self.record.stack, *self.record.forward_stack

    @property
    def is_log_of_mask(self) -> bool:
        if self.kind != "inf" or not self.record.inputs:
            return False
        mask = self.record.inputs[0]
        is_binary = mask.tally.ones and mask.tally.ones + self.output.tally.negative >= _distinct_elements(mask)
        return bool(is_binary) and not operators.PROBABILITIES.fullmatch(plain_name(mask.maker))

    @property
    def is_upward_overflow(self) -> bool:
        """An overflow downwards is how many masks are made."""
        is_pole = operators.POLES.fullmatch(plain_name(self.record.operator))
        return self.kind == "inf" and bool(self.output.tally.positive) and not is_pole

    @property
    def is_narrow_overflow(self) -> bool:
        """Whether fp16 or fp8 overflowed, other than inside a sigmoid."""
        is_narrow = self.output.dtype.startswith(("float16", "float8"))
        return self.is_upward_overflow and is_narrow and plain_name(self.record.operator) != "exp"

    @property
    def may_be_scaled(self) -> bool:
        """Whether it may be one of the overflows by which `GradScaler` finds its scale."""
        if self.cause:
            return self.cause.may_be_scaled
        has_halves = any(tensor.dtype == "float16" for tensor in (self.output, *self.record.inputs))
        is_pole = self.kind == "nan" and operators.POLES.fullmatch(plain_name(self.record.operator))
        return bool(self.record.node) and has_halves and not (is_pole or self.given)

    def fault(self, fate: Fate) -> BadResult:
        output, kind = self.output, self.kind
        return BadResult(
            "overflow" if fate.outcome == "finite" else kind,
            _call(self.record),
            tuple(map(_operand, self.record.inputs)),
            _operand(output),
            min(output.count(kind), prod(output.shape)),
            output.index_of(output.ends(kind)[0]) or (),
            given=self.given and _operand(self.given),
            is_given_infinity=bool(self.record.is_given_infinity),
            sequel=self._sequel(fate),
        )

    def _sequel(self, fate: Fate) -> Sequel | None:
        if fate.record and fate.record.number == self.record.number:
            return None
        return Sequel(fate.outcome, fate.record and _call(fate.record), fate.load)


def _distinct_elements(tensor: Tensor) -> int:
    return prod(size for size, stride in zip(tensor.shape, tensor.strides, strict=True) if stride)


def _call(record: Record) -> Call:
    name = record.operator.replace("::", ".")
    return Call(name, call_stack(record.stack), record.node, call_stack(record.forward_stack))


def _operand(tensor: Tensor) -> Operand:
    name = tensor.argument + f"[{tensor.position}]" * (tensor.position >= 0)
    return Operand(name, tensor.dtype, tuple(tensor.shape), tensor.tally.positive, tensor.tally.negative)
