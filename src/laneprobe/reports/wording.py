"""The words and layout that reports share."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from laneprobe.errors import printable
from laneprobe.profiles import amounts
from laneprobe.profiles.cpp_names import short_name
from laneprobe.profiles.groups import grouped
from laneprobe.profiles.names import PERFORMANCE
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Kernel, Omission, Place
from laneprobe.reports.screen import Style, TextTable, styled

_MOST_ADDRESSES = 8
INDENT = "    "
_SEPARATORS = re.compile('[,;"\t\n]')
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# With the full-width forms, which Excel takes for them in East Asia.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def heading(name: str) -> tuple[str, str]:
    return "", styled(f"=== {name} ===", "strong")


def labelled(label: str, lines: Iterable[str], style: Style = "") -> Iterator[str]:
    for at, line in enumerate(lines):
        yield " " * 8 + styled(line, style, 0) if at else styled(f"{label + ':':<8}{line}", style, 8)


def settings_of(kernel: Kernel) -> str:
    """What tells a kernel from the others of its name."""
    home = [kernel.defined_at.rpartition("/")[2]] if kernel.defined_at else []
    return ", ".join([*home, *(f"{name}={value}" for name, value in kernel.specialization)])


def title(kernel: Kernel) -> str:
    return f"{kernel.short_name} [{settings}]" if (settings := settings_of(kernel)) else kernel.short_name


class Figure(str):
    """A number that is already spelled, for a table."""


def duration(microseconds: float) -> Figure:
    return Figure(amounts.scaled(microseconds, ("us", "ms", "s")))


def size(amount: int) -> Figure:
    return Figure(amounts.size(amount) if amount else "0")


def table(columns: Sequence[str], rows: Sequence[Sequence[object]], cuts_names: bool = False) -> Iterator[str]:
    """Aligned columns, with numbers to the right. No rows give no lines."""
    cells = [[printable(_cell(value)) for value in row] for row in (columns, *rows)]
    numeric = [any(isinstance(row[at], int | float | Figure) for row in rows) for at in range(len(columns))]
    yield from TextTable(cells, numeric, cuts_names).lines() if rows else ()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 0.1 or not value else f"{value:.2g}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def inert(text: str) -> str:
    """Text made safe for a CSV cell. A spreadsheet would run a formula, and CSV goes to terminals too."""
    if not text.isprintable():
        text = _CONTROLS.sub(lambda found: printable(found[0]), text)
    return f"'{text}" if text.startswith(("\t", "\n")) or text.lstrip().startswith(_FORMULA_STARTS) else text


def csv_line(values: Iterable[object]) -> str:
    return (
        ",".join([_quoted(cell) if isinstance(cell, str) else "" if cell is None else str(cell) for cell in values])
        + "\n"
    )


@lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    """A CSV cell. Unlike the csv module, this quotes semicolons and tabs too, at which a spreadsheet may split."""
    cell = inert(text)
    return '"' + cell.replace('"', '""') + '"' if _SEPARATORS.search(cell) else cell


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def counted_kernels(kernels: Iterable[Kernel]) -> str:
    """How many kernels there are, in words. The specializations of one count once."""
    return counted(len({kernel.definition for kernel in kernels}), "kernel")


def counted_dispatches(counts: Mapping[Kernel, int]) -> str:
    return f"{counted(sum(counts.values()), 'dispatch', 'dispatches')} of {counted_kernels(counts)}"


def location(place: Place, with_column: bool = True) -> str:
    return place.frame.spelled(with_column and place.frame.column > 0) if place.stack else "(no line information)"


def omitted(omission: Omission) -> str:
    dispatches = counted(omission.dispatches, "dispatch", "dispatches") + ", measured in part" * omission.partial
    return f"{short_name(omission.kernel_name)}, {dispatches}: {omission.note}"


def not_measured(profile: Profile) -> list[str]:
    """A line for each thing that was not measured, so that no reader takes a missing number for zero."""
    lines = [f"{name}: {cause}" for name, cause in profile.failures.items()]
    lines += [*profile.losses, *profile.job.absence()]
    lines += map(omitted, profile.omissions())
    # Performance counts what goes to a thread's stack, and needs no addresses for it.
    needs_all = profile.analyzers != (PERFORMANCE,)
    needed = (gap for gap in profile.gaps if needs_all or gap.may_hide("global") or gap.may_hide("lds"))
    for (kernel, reason), gaps in grouped(needed, lambda gap: (gap.kernel.short_name, gap.reason)).items():
        lines.append(f"{kernel}: {reason}, at {_listed([gap.place for gap in gaps])}")
    return lines


def _listed(places: list[Place]) -> str:
    """Places as one text. Code without lines may have thousands of addresses, so those are cut short."""
    addresses = sorted({location(place) for place in places if place.stack and not place.frame.line})
    shown = sorted(set(map(location, places)) - set(addresses[_MOST_ADDRESSES:]))
    more = len(addresses) - _MOST_ADDRESSES
    return ", ".join(shown) + f" and {counted(more, 'more address', 'more addresses')}" * (more > 0)
