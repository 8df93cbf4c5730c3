"""Puts a recording's texts and poses in order of time, on disk, since a file need not be in that order."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from worlddb.importers.robot_logs.channels import Pose, Text

# The largest integer that SQLite holds.
LAST_TIME_NS = 2**63 - 1


class Said(NamedTuple):
    topic: str
    time_ns: int
    text: Text
    # How many equal texts came before it on its topic in the same nanosecond.
    occurrence: int


class Timeline:
    def __init__(self) -> None:
        self._tables = sqlite3.connect("")
        self._tables.executescript(
            """
            CREATE TABLE texts (topic TEXT, time INTEGER, value BLOB);
            CREATE TABLE poses (topic TEXT, time INTEGER, value BLOB, PRIMARY KEY (topic, time)) WITHOUT ROWID;
            """
        )

    def close(self) -> None:
        self._tables.close()

    def add(self, topic: str, time_ns: int, found: Text | Pose) -> None:
        table, value = "texts" if isinstance(found, Text) else "poses", msgspec.msgpack.encode(found)
        self._tables.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", (topic, time_ns, value))

    def texts(self) -> Iterator[Said]:
        rows = self._tables.execute(
            "SELECT topic, time, value, row_number() OVER (PARTITION BY time, topic, value ORDER BY rowid) "
            "FROM texts ORDER BY time, rowid"
        )
        for topic, time_ns, value, number in rows:
            yield Said(topic, time_ns, msgspec.msgpack.decode(value, type=Text), number - 1)

    def latest_pose(self, topic: str, time_ns: int) -> tuple[int, Pose] | None:
        query = "SELECT time, value FROM poses WHERE topic = ? AND time <= ? ORDER BY time DESC LIMIT 1"
        row = self._tables.execute(query, (topic, time_ns)).fetchone()
        return None if row is None else (row[0], msgspec.msgpack.decode(row[1], type=Pose))
