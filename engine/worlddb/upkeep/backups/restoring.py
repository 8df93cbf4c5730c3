"""Makes a store from a backup's pieces."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import msgspec
import zstandard
from blake3 import blake3

from worlddb.upkeep.backup import new_copy
from worlddb.upkeep.backups.catalog import PIECES, Manifest, Piece
from worlddb.upkeep.backups.making import TRANSFERS
from worlddb.upkeep.backups.places import BackupPlace
from worlddb_ledger import OnProgress, StoreCorrupt, Tip, copy_series

_ROWS = msgspec.msgpack.Decoder(list[bytes])


def fetch_store(place: BackupPlace, manifest: Manifest, folder: Path, progress: OnProgress) -> None:
    """Each piece is checked against its digest."""
    pieces = manifest.pieces

    def fetched() -> Iterator[Iterator[tuple[bytes, bytes]]]:
        begun = (threads.submit(_fetch, place, piece) for piece in pieces)
        under_way = deque(islice(begun, TRANSFERS))
        for done in range(len(pieces)):
            progress("fetching", done, len(pieces))
            rows = under_way.popleft().result()
            under_way.extend(islice(begun, 1))
            yield zip(rows[::2], rows[1::2], strict=True)

    with ThreadPoolExecutor(TRANSFERS) as threads, new_copy(folder) as ledger:
        arriving = fetched()
        series = (
            (family, chain.from_iterable(islice(arriving, sum(bool(piece.name) for piece in own))))
            for family, _, own in manifest.series
        )
        copy_series(series, msgspec.msgpack.decode(manifest.tip, type=Tip), ledger, progress)


def _fetch(place: BackupPlace, piece: Piece) -> list[bytes]:
    key = f"{PIECES}/{piece.name}"
    if (packed := place.get(key)) is None:
        raise StoreCorrupt(f"{key} is missing from {place}, or was dropped meanwhile. Restore another backup.")
    try:
        # Read as a stream, since a damaged header may ask for any amount of memory.
        data = zstandard.ZstdDecompressor().stream_reader(packed).read(piece.size)
    except zstandard.ZstdError:
        data = b""
    if blake3(data).digest() != piece.digest:
        raise StoreCorrupt(
            f"{key} in {place} is damaged. Restore another backup. Delete that piece, and the next backup sends its "
            "rows again."
        )
    return _ROWS.decode(data)
