"""What a standby and its primary say to each other."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from worlddb.requests import Request
from worlddb_ledger import Bookmark, Family, Reader, Setting, Settings, Shipped, decode, read_generation

# New with each change of the server's tenants and tokens.
SERVER_STAMP = Setting.SERVER + b"stamp"
# These are needed before the commits, and go with every parcel.
RECORDS = (Setting.EMBEDDER, Setting.SPACES, Setting.EPOCHS)
# The settings that describe one folder or one clock, and those that travel in their own way.
NOT_JOURNALED = (
    *(Setting.SEGMENT, Setting.UNPURGED, Setting.PURGED, Setting.HORIZON, Setting.NUMBERING, Setting.SPARE_EMBEDDER),
    *(Setting.CLOCK_READING, Setting.CLOCK_JUMP, Setting.UNWRITTEN_BACKUP, Setting.STANDBY, Setting.SERVER, *RECORDS),
)
# There may be millions. They are sent as they change, and a standby that missed some does without.
ONLY_JOURNALED = (Setting.RECEIPT, Setting.USE)


class Epoch(Struct, frozen=True, array_like=True):
    """What a promotion begins. The first epoch has no record."""

    name: str
    after_tx: int


class Position(Struct, frozen=True):
    tx: int
    root: bytes
    # The root world's id.
    origin: bytes
    epochs: list[Epoch]
    # A change of either means that commits cannot be applied to what was copied.
    generation: int
    numberings: int
    server_stamp: bytes | None

    @classmethod
    def of(cls, reader: Reader, tx: int) -> "Position":
        numberings = sum(1 for _ in reader.settings_under(Setting.NUMBERING))
        origin, stamp = reader.node(0).entry.id if tx else b"", reader.setting(SERVER_STAMP)
        return cls(tx, reader.root(tx), origin, read_epochs(reader), read_generation(reader), numberings, stamp)


class Asked(Struct, frozen=True):
    position: Position
    bookmark: Bookmark


class Parcel(Struct, frozen=True):
    # Where the primary stands.
    last_tx: int
    horizon_tx: int
    needs_copy: bool = False
    commits: list[Shipped] = []
    # After those commits.
    root: bytes = b""
    records: Settings = {}
    # All of the server's settings, if they have changed.
    server: Settings | None = None
    # All the other settings, if the journal could not say what has changed. `changes` come after them.
    settings: Settings | None = None
    changes: Settings = {}
    bookmark: Bookmark = Bookmark()


class Page(Struct, frozen=True):
    """Of a copy. The last has no family."""

    tip: msgspec.Raw
    family: Family | None
    rows: list[tuple[bytes, bytes]]


# Both are answered with MessagePack, which the wire carries as it is.
class GetParcel(Request, frozen=True):
    asked: bytes


class GetPage(Request, frozen=True):
    name: str
    # From 0. The last may be asked for again.
    page: int


class Promote(Request, frozen=True):
    pass


ASKED, PARCEL, PAGE = msgspec.msgpack.Decoder(Asked), msgspec.msgpack.Decoder(Parcel), msgspec.msgpack.Decoder(Page)
_EPOCHS = msgspec.msgpack.Decoder(list[Epoch])


def read_epochs(reader: Reader) -> list[Epoch]:
    return decode(row, _EPOCHS) if (row := reader.setting(Setting.EPOCHS)) else []


def other_settings(reader: Reader) -> Iterator[tuple[bytes, bytes]]:
    """Those that a standby gets whole, without a visit to the others."""
    start = b""
    while True:
        for key, value in reader.settings_under(b"", start):
            if passed := next((each for each in (*NOT_JOURNALED, *ONLY_JOURNALED) if key.startswith(each)), None):
                start = passed[:-1] + bytes([passed[-1] + 1])
                break
            yield key, value
        else:
            return


def server_settings(reader: Reader) -> Settings:
    """As they were at one moment."""
    while True:
        stamp = reader.setting(SERVER_STAMP)
        rows: Settings = {Setting.SERVER + key: value for key, value in reader.settings_under(Setting.SERVER)}
        if stamp == reader.setting(SERVER_STAMP):
            return rows
