"""The lists and ranges of `--dispatches`, which choose launches by their number among those of their kernel."""

import math
import re
from dataclasses import dataclass

from laneprobe.errors import UsageError

NEVER = 1 << 63
"""A number that no launch has."""
_NUMBER = "[0-9]{1,19}"
_RANGE = rf"{_NUMBER}(?:-(?:{_NUMBER})?)?"
_CHOICE = re.compile(rf"({_RANGE}(?:,{_RANGE})*)(?:(:)({_NUMBER})?(?::({_NUMBER})?)?)?")


@dataclass(frozen=True)
class LaunchNumbers:
    """A list of ranges, and copies of it that lie a stride apart. The first launch has the number 1."""

    ranges: tuple[tuple[int, int | None], ...]
    """The first and the last number of each. None means that it has no end."""
    copies: float
    """How often the list is taken, the first time included. It may be infinite."""
    stride: int

    @classmethod
    def parse(cls, text: str) -> "LaunchNumbers":
        """Reads `LIST[:COPIES[:STRIDE]]`. Raises `UsageError`."""
        where = f"--dispatches {text!r}"
        if not (parts := _CHOICE.fullmatch(text)):
            raise UsageError(f"{where}: expected all, random, or launches such as 1, 2,5, 1-10, 10- or 1::100")
        listed, is_repeated, copies, stride = parts.groups()
        ranges = tuple(map(_range, listed.split(",")))
        lowest, highest = min(first for first, _ in ranges), max(last or first for first, last in ranges)
        chosen = cls(
            ranges, int(copies) if copies else math.inf if is_repeated else 1, int(stride or highest - lowest + 1)
        )
        if lowest == 0:
            raise UsageError(f"{where}: a kernel's launches count from 1")
        if any(last is not None and last < first for first, last in ranges):
            raise UsageError(f"{where}: a range ends before it starts")
        if not (chosen.copies and chosen.stride):
            raise UsageError(f"{where}: the copies and the stride must be at least 1")
        if chosen.copies > 1 and any(last is None for _, last in ranges):
            raise UsageError(f"{where}: a range with no end cannot be repeated")
        return chosen

    def __contains__(self, number: int) -> bool:
        # Of a range's copies, the latest that starts at or before the number reaches furthest.
        return any(
            last is None or number <= last + self.stride * min((number - first) // self.stride, self.copies - 1)
            for first, last in self.ranges
            if first <= number
        )

    def next_change(self, number: int) -> int:
        """The numbers from this one up to that are all listed, or none is."""
        edges = [edge for first, last in self.ranges for edge in (first, last and last + 1) if edge]
        copies = {edge: max((number - edge) // self.stride + 1, 0) for edge in edges}
        return min((edge + self.stride * copy for edge, copy in copies.items() if copy < self.copies), default=NEVER)


def _range(text: str) -> tuple[int, int | None]:
    first, dash, last = text.partition("-")
    return int(first), int(last) if last else None if dash else int(first)


def launch_numbers(choice: str) -> LaunchNumbers | None:
    """The launches that a value of `--dispatches` lists. None for `all` and `random`."""
    return None if choice in ("all", "random") else LaunchNumbers.parse(choice)
