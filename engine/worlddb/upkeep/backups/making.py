"""Makes a backup from the last one's pieces, and reads and sends only the spans of rows that have changed.

After pruning, a backup may have to read the whole store again.
"""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count

import zstandard
from blake3 import blake3
from msgspec.structs import replace

from worlddb.core.store import Store
from worlddb.requests import AddBackup
from worlddb.results import Backup, Head
from worlddb.upkeep.backup import reader_to_copy
from worlddb.upkeep.backups.catalog import (
    MANIFESTS,
    PIECES,
    Manifest,
    Piece,
    keep_newest,
    marker_of,
    name_after,
    names_in,
    read_manifest,
)
from worlddb.upkeep.backups.places import BackupPlace, open_place
from worlddb_ledger import (
    FORMAT_VERSION,
    LIGHT,
    Error,
    Folder,
    InvalidInput,
    Reader,
    Series,
    StoreCorrupt,
    Unavailable,
    encode,
    series_of,
    sharing_gil,
)

_log = logging.getLogger("worlddb")

# An erasure costs the next backup a piece of nodes, and one of each space's vectors.
PIECE_BYTES = 2 << 20
TRANSFERS = 8


def add_backup(store: Store, request: AddBackup) -> Backup:
    if request.place is None:
        raise InvalidInput(
            "Say where the backup goes. A server is told when it starts, with worlddb serve --backup-to."
        )
    return back_up(store.ledger.folder, request.place, request.keep, store.tip().tx)


def back_up(folder: Folder, to: str, keep: int | None, least_tx: int = 0) -> Backup:
    """It reads only the store's files, whichever process owns them."""
    place, made_at = open_place(to, folder.path), datetime.now(UTC)
    name, marker, base = _begin(place, made_at)
    try:
        with reader_to_copy(folder.ledger, least_tx) as reader, ThreadPoolExecutor(TRANSFERS) as threads:
            manifest = _Sending(place, name, threads).send(reader, base, made_at)
    except BaseException:
        _give_up(place, name, marker)
        raise
    # If this fails it may have been stored, so the rest is left to the next drop.
    if not place.put_new(f"{MANIFESTS}/{name}", manifest.pack()):
        _give_up(place, name, marker)
        raise Unavailable(f"Another backup to {place} overtook this one, or its base was dropped. Back up again.")
    place.delete([marker])
    if keep is not None:
        keep_newest(place, keep)
    return manifest.summary()


def _begin(place: BackupPlace, made_at: datetime) -> tuple[str, str, Manifest | None]:
    """Return the backup's name, its marker, and the backup that it builds on."""
    while True:
        last = (names_in(place) or [""])[-1]
        place.put(marker := marker_of(name := name_after(last, made_at), last), b"")
        try:
            # It is there after the marker, so whoever drops it sees the marker.
            if not last or (base := read_manifest(place, last)):
                return name, marker, base if last else None
        except StoreCorrupt as damage:
            _log.warning("%s This backup shares nothing with it.", damage)
            return name, marker, None
        place.delete([marker])


def _give_up(place: BackupPlace, name: str, marker: str) -> None:
    # The error that led here is the one to report, and the next drop deletes what stays.
    with suppress(Error):
        own = [f"{PIECES}/{piece}" for piece in place.sizes(PIECES) if piece.startswith(name)]
        place.delete([*own, marker, f"{MANIFESTS}/{name}"])


class _Sending:
    def __init__(self, place: BackupPlace, name: str, threads: ThreadPoolExecutor) -> None:
        self._place, self._name, self._threads = place, name, threads
        self._numbers, self._under_way = count(), deque[Future[None]]()
        self._compressor = zstandard.ZstdCompressor(1)
        # The base's pieces that are still there, by digest.
        self._known: dict[bytes, Piece] = {}

    def send(self, reader: Reader, base: Manifest | None, made_at: datetime) -> Manifest:
        tip = reader.last_tip()
        store, earlier = reader.node(0).entry.id if tip.node_count else b"", {}
        if base is not None:
            if base.store not in (b"", store):
                raise InvalidInput(f"{self._place} holds the backups of another store. Give each store its own place.")
            sizes = self._place.sizes(PIECES) | {"": 0}
            earlier = {(family, start): pieces for family, start, pieces in base.series}
            pieces = (piece for own in earlier.values() for piece in own)
            self._known = {piece.digest: piece for piece in pieces if sizes.get(piece.name) == piece.stored_size}
        extends = base is not None and _extends(reader, tip.tx, base.head)
        series = [
            (each.family, each.start, list(self._pieces(each, earlier.get((each.family, each.start), []), extends)))
            for each in series_of(reader)
        ]
        for transfer in self._under_way:
            transfer.result()
        head = Head(tip.tx, reader.root(tip.tx).hex())
        return Manifest(FORMAT_VERSION, self._name, made_at, store, head, encode(tip), series)

    def _pieces(self, series: Series, earlier: list[Piece], extends: bool) -> Iterator[Piece]:
        """The base's spans are kept, so that a change in one moves no other."""
        start = series.start
        for piece in _merged([piece for piece in earlier if piece.end <= series.end]):
            known = self._known.get(piece.digest) if extends and piece.state else None
            if known is not None and piece.state == series.state(start, piece.end):
                yield replace(known, end=piece.end, state=piece.state)
            else:
                yield from self._read(series, start, piece.end)
            start = piece.end
        yield from self._read(series, start, series.end)

    def _read(self, series: Series, start: bytes, end: bytes) -> Iterator[Piece]:
        rows, size = list[bytes](), 0
        for key, value in sharing_gil(series.rows(start, end), LIGHT):
            if size >= PIECE_BYTES:
                yield self._piece(series, start, start := rows[-2] + b"\0", rows)
                rows, size = [], 0
            rows += key, value
            size += len(key) + len(value)
        if start < end:
            yield self._piece(series, start, end, rows)

    def _piece(self, series: Series, start: bytes, end: bytes, rows: list[bytes]) -> Piece:
        data, state = encode(rows), series.state(start, end)
        if known := self._known.get(digest := blake3(data).digest()):
            return replace(known, end=end, state=state)
        if not rows:
            return Piece(end, state, digest, 0, "", 0)
        name, packed = f"{self._name}.{next(self._numbers)}", self._compressor.compress(data)
        if len(self._under_way) >= TRANSFERS:
            self._under_way.popleft().result()
        self._under_way.append(self._threads.submit(self._place.put, f"{PIECES}/{name}", packed))
        return Piece(end, state, digest, len(data), name, len(packed))


def _merged(pieces: list[Piece]) -> list[Piece]:
    """Join small neighbours of like size, so that pieces stay few and a row is sent again only a few times.

    A joined one has no state, and so is read again.
    """
    stack: list[Piece] = []
    for piece in pieces:
        while stack and stack[-1].size <= 2 * piece.size and (size := stack[-1].size + piece.size) <= PIECE_BYTES:
            stack.pop()
            piece = replace(piece, state=b"", size=size)
        stack.append(piece)
    return stack


def _extends(reader: Reader, last: int, head: Head) -> bool:
    return reader.horizon().tx <= head.tx <= last and reader.root(head.tx).hex() == head.root
