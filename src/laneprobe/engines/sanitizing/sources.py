"""A value's *source*: what is known before the launch of where it began, should it not be finite."""

from typing import NamedTuple

from laneprobe.engines.sanitizing.ledger import Origin


class Source(NamedTuple):
    origin: Origin | None = None
    """With none, it is a constant infinity."""
    is_in_cells: bool = False
    """Then `origin` is only for a value of which they know nothing."""

    @property
    def needs_cells(self) -> bool:
        """Whether they have yet to learn of such a value."""
        return not (self.is_in_cells and self.origin)


TRACED = Source(None, is_in_cells=True)
"""Only the running code can tell, by a tag beside the value."""


def joined(first: Source | None, second: Source | None) -> Source | None:
    """None is for what is always finite."""
    if first is None or second is None or first == second:
        return first or second
    if TRACED in (first, second) or first.is_in_cells != second.is_in_cells:
        return TRACED
    return first if first.is_in_cells or not second.origin else second if not first.origin else TRACED
