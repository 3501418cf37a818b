"""The whole checks of a long kernel, which may *follow* a screen. `screened.py` has the other terms.

A second body of such a kernel would take `ptxas` up to a minute. So its first body is a kernel of its own, and the one
with the whole checks is launched behind it. The word at `TURN` tells that to end at once, or to run with no effects.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from laneprobe.engines.gpu.sanitizer.fault_table import COUNT, UNTRACED, FaultTable
from laneprobe.engines.ptx.checks.steps import DOT
from laneprobe.engines.ptx.checks.writer import TURN, Writer
from laneprobe.engines.ptx.registers import CHECKS
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement

_LONG_STATEMENTS, _PRODUCT_WEIGHT = 6000, 4
"""A follower costs a microsecond for each wave of blocks. That shows least in a kernel with matrix products."""


class Turn(IntEnum):
    WHOLE = 0
    """No screen has run ahead."""
    NONE = 1
    AGAIN = 2


class SuspectWriter(Writer):
    """Gathers in a predicate whether its thread is suspect."""

    screens = True

    def __init__(self) -> None:
        super().__init__()
        self.is_suspect = self.opening.flag("setp.ne.u32", 0, 0)

    def suspect(self, condition: str) -> None:
        self.code.line("or.pred", self.is_suspect, self.is_suspect, condition)


def is_long(functions: Sequence[PtxFunction]) -> bool:
    """Whether a module's screen is a kernel of its own. Its whole checks then come from a `FollowerWriter`."""
    kernel, *others = (function for function in functions if function.body_end)
    has_products = any(DOT.match(statement.opcode) for statement in kernel.statements)
    return not others and len(kernel.statements) * (_PRODUCT_WEIGHT if has_products else 1) >= _LONG_STATEMENTS


class FollowerWriter(SuspectWriter):
    """Writes whole checks that may follow a screen."""

    def begin(self) -> None:
        turn = self.opening.word("ld.global.u32", f"[{CHECKS}+{TURN}]")
        self.opening.line("ret", when=self.opening.flag("setp.eq.u32", turn, Turn.NONE.value))
        self.is_muted = self.opening.flag("setp.eq.u32", turn, Turn.AGAIN.value)

    def finish(self, function: PtxFunction, table: FaultTable) -> None:
        """The screen has counted its suspects as untraced."""
        for end in ends_of(function):
            self.when(self.is_suspect, self.row(table.row(UNTRACED)), [("st.global.u64", COUNT, 0)])
            self.insert(end.start)


def ends_of(function: PtxFunction) -> Iterator[Statement]:
    return (statement for statement in function.statements if statement.verb in ("ret", "exit"))
