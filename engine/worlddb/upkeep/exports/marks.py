"""Makes a node's lookup keys again from its content, as the write that first stored it did.

They are not carried in the file: some hold node numbers, and the world that is restored into may have another salt.
"""

from worlddb.core.store import Store
from worlddb.text.names import fold_name
from worlddb.write.identity.blocks import Vector
from worlddb.write.identity.resolver import Probe
from worlddb_ledger import Content, FactEntry, Kind, NodeEntry, Place


def rule_mark(world: Place, kind: Kind, content: Content) -> bytes:
    return world.marks.definition(content.text) if kind is Kind.DEFINITION else world.marks.retention()


def structure_mark(world: Place, entry: NodeEntry, content: Content) -> bytes | None:
    """For the kinds that a world has one of by each name."""
    match entry.kind:
        case Kind.WORLD | Kind.SESSION:
            return world.marks.place(entry.kind, content.text)
        case Kind.EDGE_TYPE:
            return world.marks.edge_type(content.text)
        case Kind.TIMELINE:
            return world.marks.timeline(entry.about or 0, content.text)
        case Kind.PROPOSAL:
            return world.marks.proposal(bytes.fromhex(content.metadata[end]) for end in ("source", "target"))
    return None


def groups_of(
    store: Store, world: Place, entry: NodeEntry, content: Content, value_key: bytes | None, vector: Vector | None
) -> list[bytes]:
    if isinstance(entry, FactEntry):
        return [world.marks.value(entry.timeline, value_key or b"")]
    match entry.kind:
        case Kind.DEFINITION | Kind.RETENTION:
            return [rule_mark(world, entry.kind, content)]
        case Kind.DOCUMENT:
            return [world.marks.document(content.subject or "")]
        case Kind.ENTITY:
            return [world.marks.name(fold_name(content.text)), *Probe(store, world, content.text, vector).marks()]
        case Kind.ALIAS:
            blocks = [] if content.kind else Probe(store, world, content.text).marks()
            return [world.marks.name(fold_name(content.text)), world.marks.aliases(entry.about or 0), *blocks]
        case Kind.EVENT | Kind.SUMMARY:
            return world.marks.tool_calls(content.session, content.metadata.get("tool_call_ids"))
    return []
