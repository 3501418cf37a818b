"""How the profile describes the sites and blocks that all analyzers refer to."""

from laneprobe.measurements.sites import Block, Location, Site
from laneprobe.profiles import records
from laneprobe.targets.model import Target


def place_of(location: Location) -> records.Place:
    stack = tuple(records.SourceFrame(*frame) for frame in location.stack)
    return records.Place(stack, location.user_depth, location.approximate)


def describe_site(site: Site, target: Target, made_by: str | None = None) -> records.Site:
    operation = site.operation
    assert operation.space != "local", "only faults have sites in local memory"
    evidence = target.bank_rules[operation.bank_class].evidence.value if operation.space == "lds" else None
    moved = operation.width * operation.addresses
    place = place_of(site.location)
    access = site.instruction, operation.space, operation.direction, moved
    return records.Site(place, *access, evidence, site.second_offset, made_by, site.may_differ)


def describe_block(number: int, block: Block) -> records.Block:
    """A basic block's record.

    Each line once, in the order of the code. Borrowed lines count only if the block has no others. A block with no
    lines at all has the address of its first instruction, if that is known.
    """
    placed = [location for location in block.locations if location.stack]
    known = [location for location in placed if location.stack[0].line] or placed[:1]
    lines: dict[tuple[str, int], records.SourceFrame] = {}
    for location in [location for location in known if not location.approximate] or known:
        frame = place_of(location).frame
        lines.setdefault(frame[:2], frame)
    return records.Block(number, tuple(lines.values()), block.instructions)
