"""What a receiver remembers of each stream, and how a sender knows its own again.

A copy of a store has the same ids as the store. So a stream is a sender's only if its last commit is in that
sender's log. One that finds none starts another from the beginning, which writes nothing twice.
"""

import os
import secrets
from collections.abc import Iterator
from itertools import islice, takewhile

import msgspec
from blake3 import blake3

from worlddb.core.store import Store
from worlddb.upkeep.syncing.messages import Meet, Meeting, Position
from worlddb_ledger import Draft, Kind, Place, Reader, Setting, decode, encode, pack

_STREAMS_PER_ORIGIN = 1024
# Each parcel deletes more notes of pruned commits than it leaves.
_DELETED_AT_ONCE = 16
_DECODER = msgspec.msgpack.Decoder(Position)
_PROCESS = secrets.token_bytes(16)


def meet(store: Store, request: Meet) -> Meeting:
    ledger, tip = store.ledger, store.tip()
    world = store.worlds.find(ledger, request.world, tip.node_count)
    origins = {each.origin for each in request.positions if is_erased_world(ledger, each.origin)}
    own = [each for each in request.positions if _is_ours(ledger, each, tip.tx)]
    starts = [
        max((each for each in own if each.origin == origin), key=lambda each: each.tx, default=None)
        or Position(secrets.token_hex(16), origin)
        for origin in [*sorted(origins), *([ledger.node(world.number).entry.id.hex()] if world else [])]
    ]
    here, inside = (list(_positions(ledger, _prefix(ledger, world) + end)) if world else [] for end in (b":", b"/"))
    name = blake3(_PROCESS + os.fsencode(ledger.folder.path.resolve())).hexdigest(16)
    return Meeting(name, here, inside, [each.stream for each in own], starts)


def is_erased_world(reader: Reader, node_id: str) -> bool:
    number = reader.number_of(bytes.fromhex(node_id))
    return number is not None and (stored := reader.node(number)).body is None and stored.entry.kind is Kind.WORLD


def position_of(reader: Reader, world: Place, stream: Position) -> Position | None:
    row = reader.setting(_key(reader, world, stream))
    return None if row is None else decode(row, _DECODER)


def advance(draft: Draft, world: Place, reached: Position, *, ends_stream: bool) -> None:
    settings, key = draft.changed_settings, _key(draft, world, reached)
    if ends_stream or position_of(draft, world, reached) is None:
        of_origin = _positions(draft, key.removesuffix(reached.stream.encode()))
        newest_first = sorted(of_origin, key=lambda each: -each.recorded_at)
        for each in newest_first[0 if ends_stream else _STREAMS_PER_ORIGIN - 1 :]:
            settings[_key(draft, world, each)] = None
    if not ends_stream:
        settings[key] = encode(reached)
    if draft.entries:
        horizon = pack(draft.horizon().tx)
        notes = islice(draft.settings_under(Setting.SYNC_BY), _DELETED_AT_ONCE)
        settings.update((Setting.SYNC_BY + tx, None) for tx, _ in takewhile(lambda note: note[0] <= horizon, notes))
        settings[Setting.SYNC_BY + pack(draft.tx)] = bytes.fromhex(reached.stream)


def came_by(reader: Reader, tx: int) -> str | None:
    """The stream that brought a commit."""
    row = reader.setting(Setting.SYNC_BY + pack(tx))
    return None if row is None else row.hex()


def _is_ours(reader: Reader, position: Position, last_tx: int) -> bool:
    if not 0 < position.tx <= last_tx or reader.number_of(bytes.fromhex(position.origin)) is None:
        return False
    last = next(iter(reader.commits(position.tx - 1, position.tx)), None) or reader.horizon()
    return (last.tx, last.recorded_at) == (position.tx, position.recorded_at)


def _positions(reader: Reader, prefix: bytes) -> Iterator[Position]:
    return (decode(row, _DECODER) for _, row in reader.settings_under(prefix))


def _prefix(reader: Reader, world: Place) -> bytes:
    return Setting.SYNC_AT + "/".join(reader.node(each).entry.id[:8].hex() for each in reversed(world.lineage)).encode()


def _key(reader: Reader, world: Place, position: Position) -> bytes:
    return _prefix(reader, world) + f":{position.origin}{position.stream}".encode()
