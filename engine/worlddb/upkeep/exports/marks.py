"""Makes a node's lookup keys again from its content, as the write that first stored it did.

They are not carried in the file: some hold node numbers, and the world that is restored into may have another salt.
"""

from worlddb.store import Store
from worlddb.text.names import fold_name
from worlddb.write.blocks import Vector
from worlddb.write.resolver import Probe
from worlddb_ledger.definitions import definition_mark
from worlddb_ledger.entries import FactEntry, Kind, NodeEntry
from worlddb_ledger.identities import name_mark
from worlddb_ledger.records import Content
from worlddb_ledger.tables import pack
from worlddb_ledger.worlds import Place, document_mark


def fingerprint_mark(world: Place, fingerprint: bytes, occurrence: int) -> bytes:
    return world.mark(b"f", fingerprint + occurrence.to_bytes(8))


def rule_mark(world: Place, kind: Kind, content: Content) -> bytes:
    return definition_mark(world, content.text) if kind is Kind.DEFINITION else world.mark(b"r", b"")


def value_mark(world: Place, timeline: int, value_key: bytes) -> bytes:
    return world.mark(b"v", pack(timeline) + value_key)


def structure_mark(world: Place, entry: NodeEntry, content: Content) -> bytes | None:
    """For the kinds that a world has one of by each name."""
    name = content.text.encode()
    match entry.kind:
        case Kind.WORLD:
            return world.mark(b"w", name)
        case Kind.SESSION:
            return world.mark(b"s", name)
        case Kind.EDGE_TYPE:
            return world.mark(b"E", name)
        case Kind.TIMELINE:
            return world.mark(b"t", pack(entry.about or 0) + name)
        case Kind.PROPOSAL:
            ends = sorted(bytes.fromhex(content.metadata[end]) for end in ("source", "target"))
            return world.mark(b"p", b"".join(ends))
    return None


def groups_of(
    store: Store, world: Place, entry: NodeEntry, content: Content, value_key: bytes | None, vector: Vector | None
) -> list[bytes]:
    if isinstance(entry, FactEntry):
        return [value_mark(world, entry.timeline, value_key or b"")]
    match entry.kind:
        case Kind.DEFINITION | Kind.RETENTION:
            return [rule_mark(world, entry.kind, content)]
        case Kind.DOCUMENT:
            return [document_mark(world, content.subject or "")]
        case Kind.ENTITY:
            return [name_mark(world, fold_name(content.text)), *Probe(store, world, content.text, vector).marks()]
        case Kind.ALIAS:
            blocks = [] if content.kind else Probe(store, world, content.text).marks()
            return [name_mark(world, fold_name(content.text)), world.mark(b"a", pack(entry.about or 0)), *blocks]
        case Kind.EVENT | Kind.SUMMARY if (calls := content.metadata.get("tool_call_ids")) is not None:
            calls = calls if isinstance(calls, list) else [calls]
            return [world.mark(b"c", f"{content.session or ''}\0{call}".encode()) for call in calls]
    return []
