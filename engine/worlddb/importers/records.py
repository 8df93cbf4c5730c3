"""What a format hands to the driver."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from msgspec import Struct

from worlddb.requests import Event


class Record(Struct, array_like=True):
    """The events of one line or conversation, which are committed together. `place` names it: "Line 7"."""

    place: str
    events: list[Event]
    skipped: int = 0


# A reader streams its file, and raises `InvalidInput` with the place of the first bad record.
Reader = Callable[[BinaryIO], Iterator[Record]]
