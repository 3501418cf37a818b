"""Checks an access against the view that its pointer was passed as. One that leaves the view still happens."""

from collections.abc import Sequence
from typing import NamedTuple

from laneprobe.engines.ptx.accesses import PtxAccess
from laneprobe.isa.nvidia.ptx import PtxFunction, literal
from laneprobe.isa.nvidia.ptx_writer import Code


class Span(NamedTuple):
    """The bytes of one lane's access that are outside."""

    size: str
    lowest: str
    highest: str


def is_outside(code: Code, view: Sequence[str], address: str, width: int) -> str:
    """`View.excludes`, for registers that hold the view's `words`."""
    start, size, *levels = view
    offset = code.wide("sub.s64", address, start)
    outside = code.flag("setp.lt.s64", offset, 0)
    outside = code.flag("setp.gt.or.s64", code.wide("add.s64", offset, width), size, outside)
    for period, extent, reciprocal in zip(levels[::3], levels[1::3], levels[2::3], strict=True):
        periods = code.wide("mul.hi.u64", offset, reciprocal)
        offset = code.wide("sub.s64", offset, code.wide("mul.lo.u64", periods, period))
        offset = code.wide("min.u64", offset, code.wide("sub.s64", offset, period))
        outside = code.flag("setp.gt.or.s64", code.wide("add.s64", offset, width), extent, outside)
    return outside


def outside_span(code: Code, view: Sequence[str], address: str, width: int, unit: int) -> Span:
    """Tries each `unit` bytes of the access, in a loop."""
    count, lowest, highest, place = (code.wide("mov.u64", value) for value in (0, address, address, address))
    again, end = code.new_label(), code.wide("add.s64", address, width)
    code.place(again)
    outside = is_outside(code, view, place, unit)
    code.line("mov.u64", lowest, place, when=code.flag("setp.eq.and.u64", count, 0, outside))
    code.line("add.s64", count, count, unit, when=outside)
    code.line("add.s64", highest, place, unit - 1, when=outside)
    code.line("add.s64", place, place, unit)
    code.line("bra", again, when=code.flag("setp.lt.s64", place, end))
    return Span(count, lowest, highest)


def is_whole_word(function: PtxFunction, access: PtxAccess) -> bool:
    """Whether the address was rounded down to a word, as LLVM does for an atomic on a part of one."""
    makers = function.writers.get(access.base, ())
    return any(maker.verb == "and" and literal(maker.operands[2]) in (-4, (1 << 64) - 4) for maker in makers)
