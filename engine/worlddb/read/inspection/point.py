"""What `state` says at one point of a timeline, cut to a page."""

from typing import Any

from worlddb.read.facts.authority import Authority
from worlddb.read.facts.identities import identity_of, load_entity
from worlddb.read.facts.timeline_reads import state
from worlddb.read.nodes import load_nodes
from worlddb.read.select.selection import Reading
from worlddb.requests import GetState

_SHOWN = 20
# `state` loads each fact that holds with all its sources, so beyond this many it is not asked.
_JUDGED = 500


def state_at_point(reading: Reading, entity: int, predicate: str) -> dict[str, Any]:
    """`status` is None if too many facts hold. The nodes are then the newest of them."""
    authority = Authority(reading)
    identity = identity_of(reading, entity) if reading.believes(entity) else ()
    if len(held := authority.held(authority.timeline(identity, predicate))) > _JUDGED:
        newest = load_nodes(authority, list(held.facts[max(0, len(held) - _SHOWN) :])[::-1])
        return {"status": None, "reason": None, "values": [], "nodes": newest, "count": len(held)}
    said = state(reading.snapshot, GetState(reading.filter, load_entity(reading.latest(), entity), predicate))
    nodes = [*said.evidence, *said.conflicts]
    return {
        "status": said.status,
        "reason": said.reason,
        "values": said.values,
        "nodes": nodes[:_SHOWN],
        "count": len(nodes),
    }
