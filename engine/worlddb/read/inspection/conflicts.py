"""Looks through a world's timelines for those that `state` would refuse as in conflict."""

from typing import Any

from worlddb.index.tags import Tag
from worlddb.read.authority import Authority
from worlddb.read.inspection.standing import describe_nodes
from worlddb.read.selection import Reading
from worlddb.requests import InspectConflicts
from worlddb.store import Store
from worlddb_ledger.entries import Kind
from worlddb_ledger.errors import InvalidInput

# Conflicts are worked out by reads and never stored, so one call looks at this many timelines, newest first.
_TIMELINES = 1000
_SIDES = 20


def inspect_conflicts(store: Store, request: InspectConflicts) -> dict[str, Any]:
    """A `contradicts` edge between two timelines is met from each, so it can come on two pages."""
    reading = Reading(store, request.filter)
    parts = reading.known_only(reading.view.tagged(Tag.KIND.of(Kind.TIMELINE)) & reading.scope.structure)
    left = len(parts)
    if request.cursor is not None:
        if (last := store.ledger.number_of(bytes.fromhex(request.cursor))) is None or last not in parts:
            raise InvalidInput("The cursor is not one that this world gave. Start again without it.")
        left = parts.rank(last) - 1
    authority, found = Authority(reading), dict[tuple[int, ...], None]()
    for part in list(parts[max(0, left - _TIMELINES) : left])[::-1]:
        left -= 1
        timeline = authority.timeline_with(part)
        if part == max(timeline.parts) and (sides := authority.conflict(timeline)):
            found[tuple(sorted(sides))] = None
            if len(found) == request.limit:
                break
    return {
        "conflicts": [{"sides": describe_nodes(authority, list(each[:_SIDES])), "count": len(each)} for each in found],
        "timelines": len(parts),
        "left": left,
        "cursor": store.ledger.node(parts[left]).entry.id.hex() if left else None,
    }
