"""A node keeps its id in every store, unless that id is taken there. It then has a stand-in, with an id of its own.

Stores always name a node to each other by its first id.
"""

from collections.abc import Iterable

from blake3 import blake3

from worlddb_ledger import Draft, Place, Reader, Setting, Worlds


def first_id(reader: Reader, node_id: bytes) -> str:
    return (reader.setting(_first_key(node_id)) or node_id).hex()


def find_node(reader: Reader, worlds: Worlds, world: Place, first: str) -> int | None:
    """The node or its stand-in, if that is inside the world."""
    number = reader.number_of(reader.setting(_stand_in_key(world, first)) or bytes.fromhex(first))
    is_inside = number and world.number in worlds.at(reader, reader.node(number).entry.home or 0).lineage
    return number if is_inside else None


def note_stand_in(draft: Draft, world: Place, first: str, node_id: bytes, *, is_new: bool) -> None:
    """A node that was here already goes on under its own name."""
    draft.set_setting(_stand_in_key(world, first), node_id)
    if is_new:
        draft.set_setting(_first_key(node_id), bytes.fromhex(first))


def forget_stand_ins(reader: Reader, worlds: Worlds, draft: Draft, nodes: Iterable[int]) -> None:
    """`reader` still has the nodes that the draft prunes."""
    if next(reader.settings_under(Setting.SYNC_FIRST), None) is None:
        return
    settings = draft.changed_settings
    for entry in (stored.entry for stored in reader.each_node(nodes)):
        if first := reader.setting(key := _first_key(entry.id)):
            keys = (
                _stand_in_key(worlds.at(reader, each), first.hex())
                for each in worlds.at(reader, entry.home or 0).lineage
            )
            own = [key, *(each for each in keys if reader.setting(each) == entry.id)]
            settings.update(dict.fromkeys(own))


def _first_key(node_id: bytes) -> bytes:
    return Setting.SYNC_FIRST + node_id.hex().encode()


def _stand_in_key(world: Place, first: str) -> bytes:
    return Setting.SYNC_STAND_IN + blake3(world.salt + first.encode()).hexdigest(16).encode()
