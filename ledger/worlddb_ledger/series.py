"""The ledger as series of rows, for a backup that reads only what has changed since the last.

Any span of a series has a state, which costs little to find. The lookup rows that the log gives are in no series:
their keys are hashes, so a few commits would change every span.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple, cast

from blake3 import blake3
from pyroaring import BitMap

from worlddb_ledger.copying import copy_rows, node_rows, setting_rows, stubs_of, vector_rows
from worlddb_ledger.ledger import Ledger
from worlddb_ledger.log.draft import Draft
from worlddb_ledger.log.reader import Reader, vector_key
from worlddb_ledger.log.records import Tip, encode
from worlddb_ledger.log.settings import Setting
from worlddb_ledger.proofs.table_audit import derive_rows
from worlddb_ledger.rocks.families import Family, Row
from worlddb_ledger.segments.layers import Layers
from worlddb_ledger.state.tables import OF_THE_CHECKPOINT, pack
from worlddb_ledger.state.vectors import spaces_of
from worlddb_ledger.system.progress import OnProgress

_BATCH_ROWS = 4096


class Series(NamedTuple):
    """A span goes from one key up to another. A key with a zero byte added is the first after it."""

    family: Family
    start: bytes
    end: bytes
    rows: Callable[[bytes, bytes], Iterable[Row]]
    # If one log extends another, a span with the same state in both has the same rows. Empty if only they can tell.
    state: Callable[[bytes, bytes], bytes]


def series_of(source: Reader) -> list[Series]:
    """In the order that `copy_series` needs. `source` must be frozen."""
    spans, tip = _Spans(source), source.last_tip()
    found = [
        Series(Family.SETTINGS, b"", b"\xff", spans.settings, _unknown),
        Series(Family.NODES, pack(0), pack(tip.node_count), spans.nodes, spans.state_of_nodes),
    ]
    for space in spaces_of(source):
        start, end = vector_key(space, 0), vector_key(space, tip.node_count)
        found.append(Series(Family.VECTORS, start, end, spans.vectors, spans.state_of_vectors))
    for table in OF_THE_CHECKPOINT:
        rows = partial(spans.scan, Family.TABLES)
        found.append(Series(Family.TABLES, table, bytes([table[0] + 1]), rows, _unknown))
    for family in (Family.LOG, Family.HEADS):
        found.append(Series(family, pack(1), pack(tip.tx + 1), partial(spans.scan, family), spans.state_of_commits))
    return found


def copy_series(series: Iterable[tuple[Family, Iterable[Row]]], tip: Tip, target: Ledger, progress: OnProgress) -> None:
    """Fill a new ledger with all the rows of each series, and derive the rest."""

    def put(draft: Draft) -> None:
        draft.overlay.put_rows(batch)

    copy_rows(series, tip, target)
    derived = derive_rows(Reader(target.source), Tip(), tip.tx, progress)
    while batch := dict(islice(derived, _BATCH_ROWS)):
        target.maintain(put, sync=False)
    target.storage.flush()


class _Spans:
    def __init__(self, source: Reader) -> None:
        self._source, self._layers = source, cast(Layers, source.source)
        self._stubs, self._forgotten = stubs_of(source), source.forgotten()
        self._numberings = _digest(list(self._layers.scan(Family.SETTINGS, Setting.NUMBERING)))
        # It is new with each step of pruning, which changes nothing past the horizon.
        self._pruning, self._horizon = self._layers.get(Family.SETTINGS, Setting.HORIZON), source.horizon().tx

    def scan(self, family: Family, start: bytes, end: bytes) -> Iterator[Row]:
        return takewhile(lambda row: row[0] < end, self._layers.scan(family, b"", start))

    def settings(self, start: bytes, end: bytes) -> Iterator[Row]:
        return takewhile(lambda row: row[0] < end, setting_rows(self._source, start))

    def nodes(self, start: bytes, end: bytes) -> Iterator[Row]:
        return node_rows(self._source, BitMap(_numbers(start, end)) - self._forgotten)

    def vectors(self, start: bytes, end: bytes) -> Iterator[Row]:
        standing = BitMap(_numbers(start[2:], end[2:])) - self._forgotten - self._stubs
        return vector_rows(self._source, int.from_bytes(start[:2]), standing)

    def state_of_nodes(self, start: bytes, end: bytes) -> bytes:
        numbers = BitMap(_numbers(start, end))
        return _digest(
            self._numberings, *((each & numbers).to_array().tobytes() for each in (self._stubs, self._forgotten))
        )

    def state_of_vectors(self, start: bytes, end: bytes) -> bytes:
        """The log does not cover vectors. But what a file's name stands for never changes."""
        numbers, sealed = _numbers(start[2:], end[2:]), self._layers.current().spaces.get(int.from_bytes(start[:2]))
        held: list[object] = list(self.scan(Family.VECTORS, start, end))
        if sealed is not None:
            first, stop = sealed.boundary(numbers.start)[-1], sealed.boundary(numbers.stop)[0]
            if first < stop:
                capacity = sealed.files[0].capacity
                places = range(first // capacity, (stop - 1) // capacity + 1)
                held += [first, stop, *(file.name for file in sealed.files if file.place in places)]
        return _digest(self.state_of_nodes(start[2:], end[2:]), held)

    def state_of_commits(self, start: bytes, end: bytes) -> bytes:
        return _digest(self._numberings, self._pruning if _numbers(start, end).start <= self._horizon else None)


def _unknown(start: bytes, end: bytes) -> bytes:
    return b""


def _numbers(start: bytes, end: bytes) -> range:
    return range(*(int.from_bytes(key[:8]) + (len(key) > 8) for key in (start, end)))


def _digest(*parts: object) -> bytes:
    return blake3(encode(parts)).digest(16)
