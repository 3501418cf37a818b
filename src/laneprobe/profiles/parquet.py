"""Joins Parquet files of one schema without decoding them, which pyarrow cannot do.

That lets threads encode a trace side by side. A file is a mark, its row groups, a footer in Thrift's compact protocol,
the footer's length and the mark again. Joining copies the row groups and moves the offsets in their descriptions.
"""

import io
import shutil
import tempfile
from typing import IO, Any

_MARK = b"PAR1"
_TRUE, _FALSE, _BYTE, _SHORT, _INT, _LONG, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12

# Field numbers, from parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSETS, _GROUP_ORDINAL = 1, (5,), 7
_COLUMN_DESCRIPTION, _COLUMN_OFFSETS, _PAGE_OFFSETS = 3, (2,), (9, 10, 11)

Struct = dict[int, list[Any]]
"""The type and value of each field. A list is its elements' type and its elements."""


class Joiner:
    def __init__(self, out: IO[bytes]) -> None:
        self._out, self._position = out, out.write(_MARK)
        self._rows = self._groups = 0
        # The descriptions of the row groups wait on disk, so that memory stays bounded.
        self._described = tempfile.SpooledTemporaryFile(1 << 24)  # noqa: SIM115

    def add(self, file: bytes) -> None:
        body, footer = _split(file)
        self._rows += footer[_FILE_ROWS][1]
        for group in footer[_FILE_GROUPS][1][1]:
            _move(group, self._position - len(_MARK))
            self._described.write(_encoded(_STRUCT, group))
            self._groups += 1
        self._position += self._out.write(body)

    def finish(self, empty: bytes) -> None:
        """`empty` is a file with no rows, which gives the schema and the metadata."""
        footer, out = _split(empty)[1], self._out
        footer[_FILE_ROWS][1] = self._rows
        before = _encoded(_STRUCT, {number: footer[number] for number in footer if number < _FILE_GROUPS})[:-1]
        before += _field_start(_LIST, _FILE_GROUPS) + _list_start(_STRUCT, self._groups)
        after = _encoded(_STRUCT, {number: footer[number] for number in footer if number > _FILE_GROUPS})
        length = out.write(before) + self._described.tell()
        with self._described as described:
            described.seek(0)
            shutil.copyfileobj(described, out)
        out.write(after + (length + len(after)).to_bytes(4, "little") + _MARK)


def _split(file: bytes) -> tuple[memoryview, Struct]:
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    if not file.endswith(_MARK) or start < len(_MARK):
        raise ValueError("a chunk of its trace is not Parquet")
    return memoryview(file)[len(_MARK) : start], _read(_STRUCT, io.BytesIO(file[start:]))


def _move(group: Struct, distance: int) -> None:
    group.pop(_GROUP_ORDINAL, None)
    holders: list[tuple[Struct, tuple[int, ...]]] = [(group, _GROUP_OFFSETS)]
    for column in group[_GROUP_COLUMNS][1][1]:
        holders += [(column, _COLUMN_OFFSETS), (column[_COLUMN_DESCRIPTION][1], _PAGE_OFFSETS)]
    for holder, numbers in holders:
        for number in numbers:
            if number in holder and holder[number][1]:
                holder[number][1] += distance


def _read(kind: int, source: IO[bytes]) -> Any:
    if kind == _STRUCT:
        fields: Struct = {}
        number = 0
        while start := source.read(1)[0]:
            number = number + (start >> 4) if start >> 4 else _read(_SHORT, source)
            fields[number] = [start & 15, None if start & 15 in (_TRUE, _FALSE) else _read(start & 15, source)]
        return fields
    if kind == _LIST:
        start = source.read(1)[0]
        count = _read_count(source) if start >> 4 == 15 else start >> 4
        return start & 15, [_read(start & 15, source) for _ in range(count)]
    if kind in (_SHORT, _INT, _LONG):
        folded = _read_count(source)
        return folded >> 1 ^ -(folded & 1)
    return source.read(_read_count(source) if kind == _BINARY else 8 if kind == _DOUBLE else 1)


def _read_count(source: IO[bytes]) -> int:
    value = shift = 0
    while (byte := source.read(1)[0]) & 128:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _encoded(kind: int, value: Any) -> bytes:
    if kind == _STRUCT:
        fields = (_field_start(own, number) + _encoded(own, field) for number, (own, field) in value.items())
        return b"".join(fields) + b"\0"
    if kind == _LIST:
        return _list_start(value[0], len(value[1])) + b"".join(_encoded(value[0], item) for item in value[1])
    if kind in (_SHORT, _INT, _LONG):
        return _count(value << 1 ^ value >> 63)
    return _count(len(value)) + bytes(value) if kind == _BINARY else bytes(value or b"")


def _field_start(kind: int, number: int) -> bytes:
    """The long form, which does not depend on the field before."""
    return bytes([kind]) + _count(number << 1)


def _list_start(kind: int, count: int) -> bytes:
    return bytes([count << 4 | kind]) if count < 15 else bytes([0xF0 | kind]) + _count(count)


def _count(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _count(value >> 7)
