"""The device function that checks an access against the view that its pointer was passed as."""

from collections.abc import Sequence

from laneprobe.engines.amd import header
from laneprobe.engines.amd.builder import Builder, Value
from laneprobe.engines.amd.checks import memory
from laneprobe.engines.amd.checks.device_functions import add_stray
from laneprobe.measurements import views


def check_view(
    code: Builder, head: Value, happens: Value, row: Value, place: Value, address: Value, width: Value, unit: Value
) -> None:
    """Reports each `unit` bytes that are outside. `place` is that of the view's words among the bounds."""
    with code.when(happens):
        first = header.read(code, head, header.IrField.CHECKS) + place + memory.BOUNDS
        view = [code.load(first + 8 * at) for at in range(views.WORDS)]

        def try_unit(part: Value) -> Sequence[Value]:
            after = part + unit
            add_stray(code, head, _is_outside(code, view, part, unit), row, unit, part, after - 1)
            return after < address + width, after

        with code.when(_is_outside(code, view, address, width)):
            code.loop(try_unit, address)


def _is_outside(code: Builder, view: Sequence[Value], address: Value, width: Value) -> Value:
    """`View.excludes`."""
    start, size, *levels = view
    offset = address - start
    outside = (address < start) | (offset + width > size)
    for period, extent, reciprocal in zip(levels[::3], levels[1::3], levels[2::3], strict=True):
        periods = (offset.to("i128") * reciprocal.to("i128") >> 64).to("i64")
        offset -= periods * period
        offset = code.least(offset, offset - period)
        outside |= offset + width > extent
    return outside
