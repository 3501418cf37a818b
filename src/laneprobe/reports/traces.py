"""AddressLogger and BasicBlockLogger: the trace as CSV, JSON Lines or Parquet. Lines are built a column at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import IO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from laneprobe.errors import UsageError
from laneprobe.profiles import names, parquet, traces
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import TraceChunk
from laneprobe.reports.wording import inert

_CSV_HEADER = "timestamp,kernel,src_line,dispatch,exec_mask,xcc_id,se_id,cu_id"
_KINDS = {"read": "1", "write": "2", "readwrite": "3"}
_ROWS_AT_ONCE = 4096

AddedColumns = Callable[[pa.RecordBatch], dict[str, pa.Array]]


class ParquetTrace:
    """Writes the trace as one Parquet file, from a profile or chunk by chunk while the program runs."""

    def __init__(self, out: IO[bytes]) -> None:
        self._joiner, self._addresses = parquet.ParquetJoiner(out), 0

    def add_chunk(self, chunk: TraceChunk) -> None:
        self._joiner.add(chunk.parquet)
        self._addresses += chunk.addresses

    def finish(self, profile: Profile, loggers: Sequence[str]) -> int:
        """Adds the profile's rows and the footer. Gives the number of lane addresses."""
        chunks, size = profile.trace_chunks(), profile.trace_size()
        if any(rows and name not in loggers for name, rows in zip(names.LOGGERS, size, strict=False)):
            chunks = (traces.encode(_only(table, loggers[0])) for table in profile.trace())
        try:
            for chunk in chunks:
                self._joiner.add(chunk)
        except (ValueError, IndexError, KeyError) as error:
            raise error if isinstance(error, UsageError) else profile.damaged("its trace is not Parquet") from None
        about = {"engine": profile.engine, "architecture": profile.architecture, "filters": json.dumps(profile.filters)}
        self._joiner.finish(traces.empty(about))
        return self._addresses + size.addresses


def write_csv(profile: Profile, logger: str, out: TextIO) -> None:
    is_access = logger == names.ADDRESS_LOGGER
    mark = "ADDRESS_MESSAGE" if is_access else "WAVE_MESSAGE"
    print(f"{mark},{_CSV_HEADER}" + ",kind,address" * is_access, file=out)
    for rows in _slices(profile, [logger]):
        cells = [mark, _decimal(rows["timestamp"]), _each(rows["kernel_name"], _quoted)]
        cells += [_line_or_address(rows), _decimal(rows["dispatch_id"]), _hexadecimal(rows["exec"])]
        cells += [_decimal(rows[name]) for name in ("xcc_id", "se_id", "cu_id")]
        if is_access:
            cells += [_each(rows["op_type"], _KINDS.__getitem__), _listed(rows["addresses"], _hexadecimal, ",")]
        _write_lines(pc.binary_join_element_wise(*cells, ","), out)


def _line_or_address(rows: pa.RecordBatch) -> pa.Array:
    lines, files = rows["dwarf_line"], rows["source_file"]
    if not pc.any(unlined := pc.equal(lines, 0)).as_py():
        return _decimal(lines)
    is_address = pc.and_(unlined, pc.match_substring_regex(files, "^0x[0-9a-f]+$"))
    return pc.if_else(is_address, files, _decimal(lines))


def write_json(profile: Profile, loggers: Sequence[str], out: TextIO, added: AddedColumns = lambda rows: {}) -> None:
    """`added` gives more columns for some rows of one logger, or others in the place of theirs."""
    for rows in _slices(profile, loggers):
        is_access = rows["analyzer"][0].as_py() == names.ADDRESS_LOGGER
        dispatch = profile.dispatch(rows["dispatch_id"][0].as_py())
        gpu = dispatch and {name: getattr(dispatch.kernel, name) for name in ("architecture", "cache_line_size")}
        about = {
            "engine": profile.engine,
            "gpu_info": gpu,
            "rank": dispatch and dispatch.rank,
        }
        parts = ['{"kernel": ', _each(rows["kernel_name"], json.dumps)]
        for name, column in (dict(zip(rows.schema.names, rows.columns, strict=True)) | added(rows)).items():
            if name in traces.ACCESS_COLUMNS if not is_access else name == "bb_id":
                continue
            parts += [f', "{name}": ', *_json_value(column)]
        parts += [', "ranges": ', _ranges(profile, rows["dispatch_id"]) if profile.has_ranges else "[]"]
        parts.append(f', "dispatch_count": 1, "metadata": {json.dumps(about)}}}')
        _write_lines(pc.binary_join_element_wise(*parts, ""), out)


def _ranges(profile: Profile, dispatches: pa.Array) -> pa.Array:
    def spelled(number: str) -> str:
        return json.dumps(dispatch.ranges if (dispatch := profile.dispatch(int(number))) else ())

    return _each(_decimal(dispatches), spelled)


def _slices(profile: Profile, loggers: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The trace in small parts, each of one logger."""
    for table in profile.trace():
        for logger in loggers:
            yield from filter(len, _only(table, logger).combine_chunks().to_batches(_ROWS_AT_ONCE))


def _only(table: pa.Table, logger: str) -> pa.Table:
    return table.filter(pc.equal(table["analyzer"], logger))


def _json_value(column: pa.Array) -> list[object]:
    if pa.types.is_list(column.type):
        return ["[", _listed(column, _decimal, ", "), "]"]
    return [_each(column, json.dumps) if pa.types.is_string(column.type) else _decimal(column).fill_null("null")]


def _each(column: pa.Array, spell: Callable[[str], str]) -> pa.Array:
    coded = column.dictionary_encode()
    return pa.array(list(map(spell, coded.dictionary.to_pylist()))).take(coded.indices)


def _quoted(text: str) -> str:
    return '"' + inert(text).replace('"', '""') + '"'


def _decimal(column: pa.Array) -> pa.Array:
    return column.cast(pa.string())


def _hexadecimal(column: pa.Array) -> pa.Array:
    digits = np.frombuffer(column.to_numpy().astype(">u8").tobytes().hex().encode(), np.uint8).reshape(-1, 16)
    cells = np.empty((len(digits), 18), np.uint8)
    cells[:, :2], cells[:, 2:] = list(b"0x"), digits
    ends = np.arange(0, cells.size + 1, 18, dtype=np.int32)
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(ends), pa.py_buffer(cells))


def _listed(column: pa.Array, spell: Callable[[pa.Array], pa.Array], separator: str) -> pa.Array:
    ends = column.offsets.to_numpy()
    return pc.binary_join(pa.ListArray.from_arrays(ends - ends[0], spell(column.flatten())), separator)


def _write_lines(lines: pa.Array, out: TextIO) -> None:
    out.write("\n".join(lines.to_pylist()) + "\n")
