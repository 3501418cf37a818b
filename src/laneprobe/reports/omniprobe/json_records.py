"""Omniprobe's JSON: laneprobe's own objects, with the fields that Omniprobe's readers expect added to them."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from laneprobe.profiles import names
from laneprobe.profiles.reader import Profile
from laneprobe.reports.omniprobe.numbering import numbered_dispatches
from laneprobe.reports.rows import dispatch_records

if TYPE_CHECKING:
    import pyarrow

Record = dict[str, Any]

_ADDRESS_MESSAGE, _BLOCK_MESSAGE = 0, 2
"""The values of `user_type`."""
_CYCLES = {
    "min_cycles": "duration_min", "p25": None, "p50": "duration_median", "p75": None, "p95": None,
    "p99": "duration_p99", "max_cycles": "duration_max",
}  # fmt: skip
"""By Omniprobe's name, that of laneprobe. What is not measured is null, as its API reads a missing field as 0."""


def write(profile: Profile, analyzers: Sequence[str], out: TextIO, version: str) -> None:
    """Writes one array. With a logger, or with Heatmap alone, it writes an object to a line, as Omniprobe does."""
    loggers = [name for name in analyzers if name in names.LOGGERS]
    records = map(json.dumps, _records(profile, [name for name in analyzers if name not in loggers], version))
    if loggers or list(analyzers) == [names.HEATMAP]:
        out.writelines(f"{record}\n" for record in records)
        write_logs(profile, loggers, out)
    else:
        out.write("[")
        out.writelines(f"{',' * bool(at)}\n{record}" for at, record in enumerate(records))
        out.write("\n]\n")


def _records(profile: Profile, analyzers: Sequence[str], version: str) -> Iterator[Record]:
    for dispatch, number in numbered_dispatches(profile) if analyzers else ():
        submitted = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(dispatch.submitted_ns // 10**9))
        for record in dispatch_records(profile, dispatch, analyzers):
            record["kernel_dispatch"] = number
            record["metadata"] |= {"version": version, "timestamp": submitted}
            if add := _ADDITIONS.get(record["analyzer"]):
                add(record)
            yield record


def _add_to_memory(record: Record) -> None:
    """Omniprobe's newer versions read the flat list `accesses`, and its older ones the nested `kernel_analysis`."""
    nested: dict[str, list[Record]] = {"global": [], "lds": []}
    for access in record["accesses"]:
        access["ir_bytes"], access["serialized_lanes"] = access["isa_bytes"], None
        nested[access["memory_space"]].append(_nested(access))
    record["kernel_analysis"] = {
        "kernel_info": {"name": record["kernel"], "dispatch_id": record["dispatch_id"]},
        "cache_analysis": {"accesses": nested["global"]},
        "bank_conflicts": {"accesses": nested["lds"]},
    }


def _nested(access: Record) -> Record:
    info = {"type": access["access_type"]}
    info |= {name: access[name] for name in ("execution_count", "ir_bytes", "isa_bytes", "isa_instruction")}
    if access["memory_space"] == "global":
        info["cache_lines"] = {"needed": access["cache_lines_needed"], "used": access["cache_lines_used"]}
    else:
        info["total_conflicts"] = access["bank_conflicts"]
    place = {"file": access["source_file"], "line": access["line"], "column": access["column"]}
    return {"source_location": place, "code_context": access["source_line"], "access_info": info}


def _add_to_heatmap(record: Record) -> None:
    record["page_size"] = next((page["end_address"] - page["start_address"] + 1 for page in record["pages"]), None)


def _add_to_blocks(record: Record) -> None:
    for block in record["basic_blocks"]:
        block["basic_block_id"], block["wave_count"] = block["bb_id"], block["wave_visits"]
        has_cycles = block["duration_unit"] == "cycles"
        block |= {theirs: block[ours] if ours and has_cycles else None for theirs, ours in _CYCLES.items()}


_ADDITIONS = {
    names.MEMORY_ANALYSIS: _add_to_memory,
    names.HEATMAP: _add_to_heatmap,
    names.BLOCK_ANALYSIS: _add_to_blocks,
}


def write_logs(profile: Profile, loggers: Sequence[str], out: TextIO) -> None:
    if not loggers:
        return
    import pyarrow as pa
    import pyarrow.compute as pc

    from laneprobe.reports import traces

    numbers = {dispatch.id: number for dispatch, number in numbered_dispatches(profile) if dispatch.measured}

    def added(rows: "pyarrow.RecordBatch") -> "dict[str, pyarrow.Array]":
        is_access = rows["analyzer"][0].as_py() == names.ADDRESS_LOGGER
        columns = {
            "kernel_dispatch": pa.array(map(numbers.get, rows["dispatch_id"].to_pylist()), pa.int64()),
            "user_type": pa.repeat(_ADDRESS_MESSAGE if is_access else _BLOCK_MESSAGE, len(rows)),
        }
        if not is_access:
            return columns | dict.fromkeys(("basic_block_id", "user_data"), rows["bb_id"])
        spaces = pc.replace_substring(rows["memory_space"], "lds", "shared")
        return columns | {"access_size": rows["isa_bytes"], "memory_space": spaces}

    traces.write_json(profile, loggers, out, added)
