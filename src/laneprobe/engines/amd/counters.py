"""The counters of one launch, as probes write them and the host reads them.

Each counter has `ROWS` rows, picked by block so that waves seldom contend. Each field of a row but the first is a
difference that is 0 for a full wave's clean access, which saves its atomic. After the fields comes the highest rank.
"""

from collections.abc import Mapping

from laneprobe.arrays import Array
from laneprobe.engines.amd import costs, header, samples
from laneprobe.engines.amd.builder import Builder, Value
from laneprobe.engines.amd.header import IrField
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.sites import Site
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation

_ROWS, _FIELDS, _ROW_WORDS = 16, 4, 8
COUNTER_WORDS = _ROWS * _ROW_WORDS


def add_lines(code: Builder, at: Value, target: Target, counter: Value, width: Value, address: Value) -> None:
    """Count the access of the lanes that are here. `at` is the header."""
    used, ideal, bytes_used = costs.lines(code, target.line_size, width, address)
    usual = width * target.wave_size + (target.line_size - 1) >> target.line_size.bit_length() - 1
    row = _add(code, at, counter, used - usual, used - ideal, used * target.line_size - bytes_used)
    samples.keep_if_worst(code, at, counter, row + 8 * _FIELDS, samples.rank_of(used, ideal), address)


def add_passes(code: Builder, at: Value, target: Target, counter: Value, operation: Operation, address: Value) -> None:
    rule = target.bank_rules[operation.bank_class]
    used, ideal, misaligned = costs.passes(code, target, rule, operation.width, address.to("i32"))
    row = _add(code, at, counter, used - costs.usual_passes(target, rule), used - ideal, misaligned)
    samples.keep_if_worst(code, at, counter, row + 8 * _FIELDS, samples.rank_of(used, ideal, misaligned), address)


def _add(code: Builder, at: Value, counter: Value, *differences: Value) -> Value:
    """Gives the place of the wave's row."""
    x, y, z = header.block_ids(code)
    row = counter * _ROWS + (x + y * 5 + z * 3 & _ROWS - 1)
    place = header.read(code, at, IrField.COUNTERS) + row.to("i64") * (8 * _ROW_WORDS)
    with code.when(code.rank(code.ballot()).equals(0)):
        code.atomic("add", place, code.constant("i64", 1))
        for field, value in enumerate(differences, 1):
            with code.when(value.differs(0)):
                code.atomic("add", place + 8 * field, value.to("i64", signed=True))
    return place


def ranks(words: Array) -> list[int]:
    """The rank of each counter's worst execution."""
    highest: list[int] = words.reshape(-1, _ROWS, _ROW_WORDS)[:, :, _FIELDS].max(axis=1).tolist()
    return highest


def decode(words: Array, sites: Mapping[int, Site], counted_as: Mapping[int, int], target: Target) -> dict[int, Counts]:
    """The counts of each site that ran."""
    sums, counts = words.view("i8").reshape(-1, _ROWS, _ROW_WORDS)[:, :, :_FIELDS].sum(axis=1).tolist(), {}
    for number, site in sites.items():
        executions, unusual, excess, detail = sums[counted_as[number]]
        if site.operation.space == "global":
            used = executions * -(-target.wave_size * site.operation.width // target.line_size) + unusual
            rest = used * target.line_size - detail, 0
        else:
            used = executions * costs.usual_passes(target, target.bank_rules[site.operation.bank_class]) + unusual
            rest = 0, detail
        if executions:
            counts[number] = Counts(executions, used, used - excess, *rest)
    return counts
