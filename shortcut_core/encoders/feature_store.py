"""The feature cache's file: one checked record for each image, in SQLite."""

import sqlite3
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from shortcut_core.base import files
from shortcut_core.base.progress import say

T = TypeVar("T")

_WAIT_SECONDS = 120  # For another run that is writing.


class FeatureStore:
    """Maps keys to bytes. A damaged record, or every record of a damaged file, counts as absent."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._told = path, threading.Lock(), False

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The intact records among `keys`."""

        def select(connection: sqlite3.Connection) -> list[tuple[bytes, bytes, int]]:
            query = "SELECT key, CAST(value AS BLOB), checksum FROM records WHERE key = ?"
            return [row for key in keys for row in connection.execute(query, (key,))]

        rows = self._transact(select)
        intact = {key: value for key, value, crc in rows if crc == zlib.crc32(key + (value or b""))}
        if len(intact) < len({row[0] for row in rows}):
            self._tell_of_damage()
        return intact

    def write(self, records: Mapping[bytes, bytes]) -> None:
        """Stores all of the records, or none."""
        rows = [(key, value, zlib.crc32(key + value)) for key, value in records.items()]
        self._transact(lambda c: c.executemany("REPLACE INTO records VALUES (?, ?, ?)", rows))

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            try:
                return self._attempt(work)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in _DAMAGE:
                    raise OSError(f"{self._path}: {error}") from None
                self._tell_of_damage()
                files.remove(self._path)
                return self._attempt(work)

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, _WAIT_SECONDS)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")  # The checksums catch a lost write.
            connection.execute(
                "CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, value BLOB, checksum)"
            )
            return work(connection)

    def _tell_of_damage(self) -> None:
        if not self._told:
            say(f"{self._path} is damaged. The features that it lost are being computed again.")
        self._told = True


_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
