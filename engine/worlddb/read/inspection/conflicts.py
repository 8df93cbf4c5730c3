"""A page of a world's open conflicts: values that hold at once on a timeline, and `contradicts` edges."""

from typing import Any

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority
from worlddb.read.inspection.standing import describe_nodes
from worlddb.read.inspection.suspects import suspect_timelines
from worlddb.read.nodes import locate_cursor
from worlddb.read.select.selection import Reading
from worlddb.requests import InspectConflicts
from worlddb_ledger import Link

# Conflicts are worked out by reads and never stored, so one call looks at this many suspects, newest first.
_SUSPECTS = 1000
_SIDES = 20


def inspect_conflicts(snapshot: Snapshot, request: InspectConflicts) -> dict[str, Any]:
    reading = Reading(snapshot, request.filter)
    authority, timelines = Authority(reading), suspect_timelines(reading)
    suspects = timelines | reading.known_only(reading.view.flags.disputed & reading.scope.members)
    # Settling a conflict may have cleared the cursor's own node, so it need not be a suspect still.
    last = locate_cursor(reading, request.cursor, lambda each: reading.sees(each) or each in reading.scope.structure)
    left = len(suspects) if last is None else suspects.rank(last) - (last in suspects)
    found = []
    for number in list(suspects[max(0, left - _SUSPECTS) : left])[::-1]:
        left -= 1
        is_edge = number not in timelines
        if sides := _disputed(authority, number) if is_edge else _rivals(authority, number, timelines):
            found.append({"sides": describe_nodes(authority, sides[:_SIDES]), "count": len(sides), "is_edge": is_edge})
            if len(found) == request.limit:
                break
    cursor = snapshot.ledger.node(suspects[left]).entry.id.hex() if left else None
    return {"conflicts": found, "left": left, "cursor": cursor}


def _rivals(authority: Authority, part: int, suspects: BitMap) -> list[int]:
    """A timeline of several parts is told once, at the last that is a suspect, which an erased one is not."""
    timeline = authority.timeline_with(part)
    is_last = part == max((each for each in timeline.parts if each in suspects), default=None)
    is_disputed = is_last and timeline.single and len(authority.holding(timeline)) > 1
    return sorted(authority.held(timeline)) if is_disputed else []


def _disputed(authority: Authority, node: int) -> list[int]:
    """The node, and then what it contradicts. Two that contradict each other are told once, at the later."""
    reading, disputed = authority.reading, set(authority.contradictions(node))
    others = [
        other
        for other in reading.graph.targets(node, Link.CONTRADICTS)
        if other in disputed
        if other < node or not reading.graph.state(other, Link.CONTRADICTS, node)
    ]
    return [node, *others] if others and authority.holds(node) else []
