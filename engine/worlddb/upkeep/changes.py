"""`changes`: the log as callers read it, a bounded page of commits at a time."""

from collections import Counter
from datetime import datetime
from itertools import islice
from typing import Any

from msgspec import Struct

from worlddb.core.snapshot import Snapshot
from worlddb.inputs.values import show_path
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter, GetChanges, InspectCommits
from worlddb.results import Node
from worlddb_ledger import (
    FOREVER,
    MEMORIES,
    EdgeEntry,
    EndEntry,
    Entry,
    EraseEntry,
    Graph,
    InvalidInput,
    Kind,
    Link,
    Moment,
    NodeEntry,
    RetractEntry,
    Stored,
)

# A page ends with the commit that reaches one of these. A commit is never split.
_PAGE_COMMITS = 256
_PAGE_CHANGES = 4096
_PAGE_CHARACTERS = 8_000_000
_INSPECTED_COMMITS, _INSPECTED_ENTRIES, _INSPECTED_CHANGES = 15, 100_000, 4
# They only serve facts and edges, which have changes of their own.
_UNSHOWN = (Kind.TIMELINE, Kind.EDGE_TYPE)


class Change(Struct, frozen=True):
    """One thing that a commit did to the node `id`, which for an edge is its source.

    `kind` is "added", "linked", "unlinked", "retired", "retracted" or "erased", and `of` is the node's kind, such as
    "event" or "definition". `world` is None once that is erased, and `node` is set for a memory that is not.
    """

    kind: str
    of: str
    id: str
    world: str | tuple[str, ...] | None
    node: Node | None
    details: dict[str, Any]


class Commit(Struct, frozen=True):
    """What one write, or one transaction, changed."""

    tx: int
    recorded_at: datetime
    changes: list[Change]


def changes(snapshot: Snapshot, request: GetChanges) -> list[Commit]:
    authority = Authority(Reading(snapshot, Filter(())))
    last = authority.reading.known.tx
    if request.since > last:
        raise InvalidInput(f"since is {request.since}, and the last commit is {last}. Pass a tx of this store.")
    if not request.is_afresh and request.since < (pruned := snapshot.ledger.checkpoint()).tip.tx:
        raise InvalidInput(f"{pruned.refusal(f'since, commit {request.since},')} since=0 gives all that is left.")
    page: list[Commit] = []
    count = characters = 0
    for commit in islice(snapshot.ledger.commits(request.since, last), _PAGE_COMMITS):
        found = [change for entry in commit.decode_entries() if (change := _describe(authority, entry)) is not None]
        page.append(Commit(commit.tx, Moment(commit.recorded_at).to_datetime(), found))
        count += len(found)
        characters += sum(len(change.node.text) for change in found if change.node is not None)
        if count >= _PAGE_CHANGES or characters >= _PAGE_CHARACTERS:
            break
    return page


def inspect_commits(snapshot: Snapshot, request: InspectCommits) -> list[dict[str, Any]]:
    """Newest first, each with its head, what it added, and its first few changes."""
    authority = Authority(Reading(snapshot, Filter(())))
    last = min(authority.reading.known.tx, FOREVER if request.tx is None else request.tx)
    page, read = [], 0
    for tx in range(last, max(snapshot.ledger.horizon().tx, last - _INSPECTED_COMMITS), -1):
        commit = snapshot.ledger.commit(tx)
        entries = commit.decode_entries()
        added = Counter(each.kind for each in entries if isinstance(each, NodeEntry) and each.kind in MEMORIES)
        first = list(islice(filter(None, (_describe(authority, entry) for entry in entries)), _INSPECTED_CHANGES + 1))
        page.append(
            {
                "commit": Commit(tx, Moment(commit.recorded_at).to_datetime(), first[:_INSPECTED_CHANGES]),
                "is_cut": len(first) > _INSPECTED_CHANGES,
                "root": snapshot.ledger.root(tx).hex(),
                "added": {kind.name.lower(): count for kind, count in added.items()},
            }
        )
        if (read := read + len(entries)) >= _INSPECTED_ENTRIES:
            break
    return page


def _describe(authority: Authority, entry: Entry) -> Change | None:
    """The end that a `supersedes` edge brings is told by the edge, and work owed to an extractor is not told."""
    ledger = authority.reading.snapshot.ledger
    match entry:
        case NodeEntry():
            return _change(authority, "added", ledger.number_of(entry.id) or 0, None)
        case EdgeEntry(source, code, target, linked) if code != Link.TWIN:
            edge = {"type": Graph(ledger, 0).type_name(code), "target": ledger.node(target).entry.id.hex()}
            return _change(authority, "linked" if linked else "unlinked", source, edge)
        case EndEntry(by=None):
            return _change(authority, "retired", entry.node, {"at": Moment(entry.at, entry.offset_s).to_datetime()})
        case RetractEntry(node):
            return _change(authority, "retracted", node, {})
        case EraseEntry(node):
            return _change(authority, "erased", node, {})
    return None


def _change(authority: Authority, kind: str, number: int, details: dict[str, Any] | None) -> Change | None:
    snapshot = authority.reading.snapshot
    stored = snapshot.ledger.node(number)
    entry = stored.entry
    if entry.kind in _UNSHOWN:
        return None
    node = load_nodes(authority, [number])[0] if entry.kind in MEMORIES and stored.body is not None else None
    details = _details(snapshot, stored) if details is None else details
    return Change(kind, entry.kind.name.lower(), entry.id.hex(), _world(snapshot, number, stored), node, details)


def _world(snapshot: Snapshot, number: int, stored: Stored) -> str | tuple[str, ...] | None:
    while stored.entry.kind is not Kind.WORLD:
        number = stored.entry.home or 0
        stored = snapshot.ledger.node(number)
    return None if stored.body is None else show_path(snapshot.worlds.at(snapshot.ledger, number).path)


def _details(snapshot: Snapshot, stored: Stored) -> dict[str, Any]:
    """What a new node says that no `Node` holds."""
    if stored.body is None or stored.entry.kind in (Kind.EVENT, Kind.FACT, Kind.SUMMARY, Kind.WORLD):
        return {}
    content = stored.content()
    match stored.entry.kind:
        case Kind.SESSION:
            return {"name": content.text}
        case Kind.DOCUMENT:
            return {"name": content.subject}
        case Kind.ENTITY:
            return {"kind": content.kind}
        case Kind.ALIAS:
            entity = snapshot.ledger.node(stored.entry.about or 0).entry.id.hex()
            return {"entity": entity, "name": content.text, "kind": content.kind}
        case Kind.DEFINITION:
            return {"predicate": content.text, "single": content.value == ("plain", True)}
    return content.metadata
