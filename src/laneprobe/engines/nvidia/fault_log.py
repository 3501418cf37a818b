"""The log in pinned memory to which screened kernels post their faults. `ptx/checks/screened.py` has its layout."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from laneprobe.drivers import cuda
from laneprobe.engines.gpu.sanitizer.fault_table import ROW_WORDS
from laneprobe.engines.ptx.checks.screened import LOG_RECORDS, RECORD_WORDS, SUMMARY_WORDS
from laneprobe.measurements.mapped import mapped_words


@dataclass
class PostedRows:
    """The rows of one launch's fault table, as far as they have arrived."""

    by_number: dict[int, list[int]] = field(default_factory=dict)
    has_lost: bool = False
    """Records before one of its own were overwritten."""

    def add(self, number: int, words: list[int]) -> None:
        row = self.by_number.setdefault(number, [0] * ROW_WORDS)
        row[0] += words[0]
        row[1:SUMMARY_WORDS] = map(max, row[1:SUMMARY_WORDS], words[1:SUMMARY_WORDS])
        row[SUMMARY_WORDS:] = words[SUMMARY_WORDS:]

    def table(self, rows: int) -> list[list[int]]:
        """A row whose parts have not all arrived is left empty."""
        posted = (self.by_number.get(number) for number in range(rows))
        return [row if row and all(row[:3]) else [0] * ROW_WORDS for row in posted]


class FaultLog:
    """For one GPU, which must be current while it is made. Reading it makes no call of the driver."""

    def __init__(self) -> None:
        cuda.pin(words := mapped_words(None, LOG_RECORDS * RECORD_WORDS))
        self.address, self._records = cuda.device_address(words), words.reshape(-1, RECORD_WORDS)
        self._next = 0

    def read_into(self, launches: dict[int, PostedRows]) -> Iterator[int]:
        """Adds each new record to the rows of its ticket, and gives that ticket."""
        has_lost = False
        while (mark := int((record := self._records[self._next % LOG_RECORDS])[0])) > self._next:
            _, ticket, number, *words = record.tolist()
            self._next += 1
            if mark != self._next or record[0] != mark:
                has_lost = True
                continue
            rows = launches.setdefault(ticket, PostedRows())
            rows.add(number, words)
            rows.has_lost, has_lost = rows.has_lost or has_lost, False
            yield ticket
