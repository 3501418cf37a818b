"""The facts of an output that a kernel left partly unwritten."""

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.unwritten import Elements, Runs, UnwrittenOutput
from laneprobe.profiles.fault_messages import at_line
from laneprobe.profiles.faults import FaultFacts, RelatedPlace

_SHOWN_RUNS = 3
_ADVICE = "check the grid and the store's mask, or allocate it with torch.zeros"


@describe.register
def _describe(fault: UnwrittenOutput) -> FaultFacts:
    argument, elements = fault.argument, fault.elements
    place, reader = place_of(fault.writer.store), place_of(fault.reader)
    tensor = f"{argument.name} ({argument.dtype}, shape {list(argument.shape)})"
    if elements.runs:
        left = f"{_named(elements, len(argument.shape))} of {tensor} unwritten"
    else:
        left = f"the storage around {tensor} unwritten, at {_listed('element', ((elements.first, elements.last),))}"
    read = "it" if elements.total == 1 else f"from those {elements.total:,} elements"
    return FaultFacts(
        kind="unwritten",
        place=place,
        what=f"{fault.writer.kernel} left {left}, and {fault.operation} read {read}{at_line(reader, place)}",
        advice=_ADVICE,
        unit="element",
        memory_space="global",
        element_range=(elements.first, elements.last),
        operation=fault.operation,
        related=(RelatedPlace("read", reader),) if reader.stack else (),
        **common_facts(elements.total, argument=argument),
    )


def _named(elements: Elements, dimensions: int) -> str:
    if not elements.boxes:
        return _listed("element", elements.runs)
    return " and ".join(_box(box) if dimensions == 2 else _slices(box) for box in elements.boxes)


def _box(box: tuple[Runs | None, ...]) -> str:
    rows, columns = box
    return " of ".join(_listed(noun, runs) for noun, runs in (("column", columns), ("row", rows)) if runs)


def _slices(box: tuple[Runs | None, ...]) -> str:
    """As an index in Python, where a dimension with several runs has them in braces."""

    def index(runs: Runs | None) -> str:
        parts = [str(first) if first == last else f"{first}:{last + 1}" for first, last in runs or ()]
        shown = [*parts[:_SHOWN_RUNS], *["..."] * (len(parts) > _SHOWN_RUNS)]
        return "{" + ", ".join(shown) + "}" if len(parts) > 1 else parts[0] if parts else ":"

    return f"elements [{', '.join(map(index, box))}]"


def _listed(noun: str, runs: Runs) -> str:
    parts = [str(first) if first == last else f"{first} to {last}" for first, last in runs[:_SHOWN_RUNS]]
    *others, final = parts + ["more"] * (len(runs) > _SHOWN_RUNS)
    is_single = len(runs) == 1 and runs[0][0] == runs[0][1]
    return f"{noun}{'s' * (not is_single)} {', '.join(others)}{' and ' * bool(others)}{final}"
