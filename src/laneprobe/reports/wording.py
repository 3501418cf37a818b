"""The words and layout that reports share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Kernel, Omission, Place

_MOST_ADDRESSES = 8
INDENT = "    "


class _OfKernel(Protocol):
    @property
    def kernel(self) -> Kernel: ...


_Record = TypeVar("_Record", bound=_OfKernel)


def by_kernel(records: Iterable[_Record]) -> dict[Kernel, list[_Record]]:
    groups: dict[Kernel, list[_Record]] = {}
    for record in records:
        groups.setdefault(record.kernel, []).append(record)
    return groups


def heading(name: str) -> tuple[str, str]:
    return "", f"=== {name} ==="


def title(kernel: Kernel) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in kernel.specialization)
    return f"{kernel.name} [{settings}]" if settings else kernel.name


def table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Aligned columns, with numbers to the right. No rows give no lines."""
    cells = [list(columns), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(row[at], int | float) for row in rows) for at in range(len(columns))]
    for row in cells if rows else ():
        aligned = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
        yield "  ".join(aligned).rstrip()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 0.1 or not value else f"{value:.2g}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def inert(text: str) -> str:
    """For a CSV cell. A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def location(place: Place) -> str:
    return place.frame.spelled() if place.stack else "(no line information)"


def omitted(one: Omission) -> str:
    dispatches = counted(one.dispatches, "dispatch", "dispatches") + ", measured in part" * one.partial
    return f"{one.kernel_name}, {dispatches}: {one.note}"


def not_measured(profile: Profile) -> list[str]:
    """No report may leave a reader to take a missing number for zero."""
    lines = [f"{name}: {cause}" for name, cause in profile.failures.items()]
    lines += map(omitted, profile.omissions())
    gaps: dict[tuple[str, str], list[Place]] = {}
    for gap in profile.gaps:
        gaps.setdefault((gap.kernel.name, gap.reason), []).append(gap.place)
    lines += [f"{kernel}: {reason}, at {_listed(places)}" for (kernel, reason), places in gaps.items()]
    return lines


def _listed(places: list[Place]) -> str:
    """Code without lines has an address for each instruction, and those may be thousands."""
    addresses = sorted({location(place) for place in places if place.stack and not place.frame.line})
    shown = sorted(set(map(location, places)) - set(addresses[_MOST_ADDRESSES:]))
    more = len(addresses) - _MOST_ADDRESSES
    return ", ".join(shown) + f" and {counted(more, 'more address', 'more addresses')}" * (more > 0)
