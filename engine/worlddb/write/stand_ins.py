"""A node keeps its id in every store, unless that id is taken there. It then has a stand-in, with an id of its own.

Stores always name a node to each other by its first id.
"""

from collections.abc import Iterable

from blake3 import blake3

from worlddb_ledger import Draft, Kind, Place, Reader, Setting, Worlds


def first_id(reader: Reader, node_id: bytes) -> str:
    return (reader.setting(_first_key(node_id)) or node_id).hex()


def find_node(reader: Reader, worlds: Worlds, world: Place, first: str) -> int | None:
    """The node or its stand-in, if that is inside the world."""
    number = reader.number_of(reader.setting(_stand_in_key(world, first)) or bytes.fromhex(first))
    is_inside = number and worlds.is_within(reader, reader.node(number).entry.home or 0, world.number)
    return number if is_inside else None


def note_stand_in(draft: Draft, world: Place, first: str, node_id: bytes, *, is_new: bool) -> None:
    """A node that was here already goes on under its own name."""
    draft.set_setting(_stand_in_key(world, first), node_id)
    if is_new:
        draft.set_setting(_first_key(node_id), bytes.fromhex(first))
    else:
        draft.set_setting(_also_key(node_id, first), b"")


def other_ids(reader: Reader, node_id: bytes) -> list[str]:
    """The first ids of those that a node stands in for, under a name of its own."""
    return [suffix.hex() for suffix, _ in reader.settings_under(Setting.SYNC_ALSO + node_id)]


def forget_stand_ins(reader: Reader, worlds: Worlds, draft: Draft, nodes: Iterable[int]) -> None:
    """`reader` still has the nodes that the draft prunes."""
    if not any(next(reader.settings_under(each), None) for each in (Setting.SYNC_FIRST, Setting.SYNC_ALSO)):
        return
    for entry in (stored.entry for stored in reader.each_node(nodes)):
        others = other_ids(reader, entry.id) if entry.kind is Kind.TIMELINE else []
        notes = {_also_key(entry.id, each): each for each in others}
        if first := reader.setting(key := _first_key(entry.id)):
            notes[key] = first.hex()
        for note, name in notes.items():
            keys = (_stand_in_key(worlds.at(reader, each), name) for each in worlds.at(reader, entry.home or 0).lineage)
            own = [note, *(each for each in keys if reader.setting(each) == entry.id)]
            draft.changed_settings.update(dict.fromkeys(own))


def _also_key(node_id: bytes, first: str) -> bytes:
    return Setting.SYNC_ALSO + node_id + bytes.fromhex(first)


def _first_key(node_id: bytes) -> bytes:
    return Setting.SYNC_FIRST + node_id.hex().encode()


def _stand_in_key(world: Place, first: str) -> bytes:
    return Setting.SYNC_STAND_IN + blake3(world.salt + first.encode()).hexdigest(16).encode()
