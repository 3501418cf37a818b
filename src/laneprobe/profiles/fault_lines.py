"""One line is one fault: the records of a kind at a source line count once, whatever kernel or call they are in."""

from collections.abc import Iterable
from dataclasses import dataclass

from laneprobe.profiles.faults import Fault
from laneprobe.profiles.groups import grouped
from laneprobe.profiles.records import Kernel, Place, SourceFrame


@dataclass(frozen=True)
class FaultLine:
    """A kind of fault at one source line."""

    faults: tuple[Fault, ...]
    """Its records. The first speaks for all: the earliest, but not of a trial or a loaded value if there is another."""

    @property
    def kind(self) -> str:
        return self.faults[0].kind

    @property
    def place(self) -> Place:
        return self.faults[0].place

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(fault.kernel for fault in self.faults))

    @property
    def callers(self) -> list[SourceFrame]:
        """The lines that it was reached through, each once."""
        return list({frame[:2]: frame for fault in self.faults for frame in fault.place.called_from}.values())

    @property
    def variants(self) -> list[Fault]:
        """The first record of each thing that went wrong here, such as the read and the write of a `+=`."""
        return [group[0] for group in grouped(self.faults, _variant).values()]


def by_line(faults: Iterable[Fault]) -> list[FaultLine]:
    """The lines in the order of their first records."""
    groups = grouped(faults, _line).values()
    return [FaultLine(tuple(sorted(own, key=lambda fault: (fault.is_loaded, fault.kernel.is_trial)))) for own in groups]


def _line(fault: Fault) -> tuple[object, ...]:
    file, line, _ = fault.place.frame
    # Without line information, only the same instruction of the same kernel is known to be the same.
    return (fault.kind, file, line) if line else (fault.kernel.definition, fault.site)


def _variant(fault: Fault) -> tuple[object, ...]:
    others = tuple(other.place.frame[:2] for other in fault.other_places)
    return fault.access_type, fault.memory_space, fault.argument, fault.operation, fault.loaded_from, others
