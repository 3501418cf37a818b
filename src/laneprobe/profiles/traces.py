"""The trace of a profile: a row per logged event, kept as chunks that are each a small Parquet file."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from laneprobe.profiles.builder import Chunk

_TEXT = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema({
    "analyzer": _TEXT, "kernel_name": _TEXT, "dispatch_id": pa.int64(), "exec": pa.uint64(), "timestamp": pa.int64(),
    "source_file": _TEXT, "dwarf_line": pa.int32(), "dwarf_column": pa.int32(), "block_idx_x": pa.int32(),
    "block_idx_y": pa.int32(), "block_idx_z": pa.int32(), "wave_num": pa.int32(), "xcc_id": pa.int32(),
    "se_id": pa.int32(), "cu_id": pa.int32(), "active_lane_count": pa.int32(), "bb_id": pa.int32(), "site": pa.int32(),
    "memory_space": _TEXT, "isa_instruction": _TEXT, "isa_bytes": pa.int32(), "second_offset": pa.int32(),
    "op_type": _TEXT, "addresses": pa.list_(pa.int64()),
})  # fmt: skip
ACCESS_COLUMNS = tuple(SCHEMA.names[SCHEMA.names.index("site") :])
"""The columns that are empty for an entry into a block, as `bb_id` is for an access."""
SPANNED = ["dispatch_id", "timestamp"]
"""The columns whose lowest and highest value a chunk names, so that queries can skip it."""
_TEXTS = [field.name for field in SCHEMA if field.type == _TEXT]
# Splitting the bytes of neighbouring values lets them compress, and is faster than packing their differences.
_SPLIT = dict.fromkeys(("addresses.list.element", "timestamp", "block_idx_x", "cu_id"), "BYTE_STREAM_SPLIT")


def encode(table: pa.Table, about: Mapping[str, str] | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        use_dictionary=_TEXTS,
        column_encoding=_SPLIT,
        compression="lz4",
        write_statistics=SPANNED,
        write_batch_size=1 << 16,
        store_schema=False,
    ) as writer:
        if len(table):
            writer.write_table(table)
        if about:
            writer.add_key_value_metadata(about)
    return bytes(sink.getvalue())


def empty(about: Mapping[str, str] | None = None) -> bytes:
    # `Schema.empty_table` would import pandas, which takes longer than many a trace.
    return encode(pa.Table.from_batches([], SCHEMA), about)


def chunk_of(table: pa.Table) -> Chunk:
    span, entries = pc.min_max(table["dispatch_id"]).as_py(), table["site"].null_count
    addresses = sum(len(part.flatten()) for part in table["addresses"].chunks)
    return Chunk(span["min"], span["max"], len(table) - entries, entries, addresses, encode(table))


def without(table: pa.Table, column: str, values: Sequence[object]) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table[column], pa.array(values))))


def renumbered(table: pa.Table, by: int) -> pa.Table:
    return table.set_column(SCHEMA.get_field_index("dispatch_id"), "dispatch_id", pc.add(table["dispatch_id"], by))


def decode(chunk: bytes) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(chunk)).read()
    except OSError as error:
        raise ValueError(str(error)) from None
