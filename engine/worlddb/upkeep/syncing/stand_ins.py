"""A node keeps its id in every store, unless that id is taken there. It then has a stand-in, with an id of its own.

Stores always name a node to each other by its first id.
"""

from blake3 import blake3

from worlddb_ledger import Draft, Place, Reader

_FIRST, _STAND_IN = "sync first ", "sync stand-in "


def first_id(reader: Reader, node_id: bytes) -> str:
    return (reader.setting(_FIRST + node_id.hex()) or node_id).hex()


def stand_in(reader: Reader, world: Place, first: str) -> int | None:
    node_id = reader.setting(_name(world, first))
    return None if node_id is None else reader.number_of(node_id)


def note_stand_in(draft: Draft, world: Place, first: str, node_id: bytes, *, is_new: bool) -> None:
    """A node that was here already goes on under its own name."""
    draft.set_setting(_name(world, first), node_id)
    if is_new:
        draft.set_setting(_FIRST + node_id.hex(), bytes.fromhex(first))


def _name(world: Place, first: str) -> str:
    return _STAND_IN + blake3(world.salt + first.encode()).hexdigest(16)
