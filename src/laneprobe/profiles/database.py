"""Read access to a profile's file, where every sign of damage becomes one clear error."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from laneprobe.errors import UsageError
from laneprobe.profiles.schema import ADDED_IN, APPLICATION_ID, FORMAT_VERSION

_HEADER_BYTES = 100


class Database:
    def __init__(self, path: Path) -> None:
        self.path, self.is_closed = path, False
        self._format = _checked_format(path)
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True, check_same_thread=False)

    def close(self) -> None:
        self.is_closed = True
        self._connection.close()

    def has(self, table: str) -> bool:
        return table not in ADDED_IN or self._format >= ADDED_IN[table]

    def define_view(self, name: str, query: str) -> None:
        """For this connection alone."""
        self._connection.executescript(f"PRAGMA temp_store = MEMORY; CREATE TEMP VIEW {name} AS {query}")

    def rows(self, query: str, *parameters: object) -> Iterator[Any]:
        try:
            # Not `yield from`, which would close the cursor when it is dropped, perhaps after the database.
            for row in self._connection.execute(query, parameters):  # noqa: UP028
                yield row
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> UsageError:
        return UsageError(f"the profile {self.path} is damaged: {cause}")


def _checked_format(path: Path) -> int:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot read the profile {path}: it is not a file")
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read the profile {path}: {error.strerror}") from None
    page_size, pages, version, application = (
        int.from_bytes(header[a:b], "big") for a, b in ((16, 18), (28, 32), (60, 64), (68, 72))
    )
    if not header.startswith(b"SQLite format 3\0") or application != APPLICATION_ID:
        raise UsageError(f"{path} is not a laneprobe profile; save one with -o")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"the profile {path} has format {version}, and this laneprobe reads up to {FORMAT_VERSION}; upgrade it"
        )
    if path.stat().st_size < page_size * pages:
        raise UsageError(f"the profile {path} is truncated")
    return version
