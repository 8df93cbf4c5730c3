"""Finds the definitions outside a world that govern facts inside it.

The log does not name predicates, so these are read from the nodes as they now stand, and not sealed.
"""

from collections import defaultdict

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.index.cache import Slot
from worlddb.index.tags import Tag
from worlddb.index.view import View
from worlddb.read.select.scope import Scope
from worlddb_ledger import FactEntry, Kind

# By predicate, then by home: the number and the id of the latest definition.
_Definitions = dict[str, dict[int, tuple[int, bytes]]]


# Each with the nodes that it was made from.
_DEFINITIONS, _PLACED_TIMELINES = Slot[tuple[BitMap, _Definitions]](), Slot[tuple[BitMap, BitMap]]()


def outer_definitions(snapshot: Snapshot, world: int) -> list[bytes]:
    """Their ids, in order."""
    view = snapshot.view
    if not (numbers := _of_kind(view, view.tagged(Tag.KIND.of(Kind.DEFINITION)) - view.erased(), Kind.DEFINITION)):
        return []
    scope = Scope(snapshot, world, view.tip.tx)
    structure = scope.structure
    if numbers <= structure:
        return []
    timelines = _of_kind(view, structure, Kind.TIMELINE) | _placed_timelines(snapshot, view, world, scope)
    found = []
    for predicate, homes in _read_definitions(snapshot, numbers).items() if timelines else ():
        ungoverned = timelines & view.tagged(Tag.PREDICATE.named(predicate))
        # A world is numbered after those around it, so the nearest definition comes first.
        for home in sorted(homes, reverse=True) if ungoverned else ():
            if governed := ungoverned & view.tagged(Tag.STRUCTURE.of(home)):
                ungoverned -= governed
                if homes[home][0] not in structure:
                    found.append(homes[home][1])
    return sorted(found)


def _of_kind(view: View, nodes: BitMap, kind: Kind) -> BitMap:
    chosen = nodes & view.tagged(Tag.KIND.of(kind))
    chosen.remove_range(view.tip.node_count, 2**32)
    return chosen


def _placed_timelines(snapshot: Snapshot, view: View, world: int, scope: Scope) -> BitMap:
    """Those of the facts that were placed here without their worlds."""
    facts = _of_kind(view, scope.members, Kind.FACT) - view.tagged(Tag.MEMBER.of(world))
    for placed in _of_kind(view, scope.structure - view.tagged(Tag.STRUCTURE.of(world)), Kind.WORLD):
        if not facts:
            break
        facts -= view.tagged(Tag.MEMBER.of(placed))
    earlier, timelines = snapshot.caches.get(_PLACED_TIMELINES, world) or (BitMap(), BitMap())
    if earlier != facts:
        kept, fresh = (timelines, facts - earlier) if earlier <= facts else (BitMap(), facts)
        entries = (snapshot.ledger.node(number).entry for number in fresh)
        timelines = kept | BitMap(entry.timeline for entry in entries if isinstance(entry, FactEntry))
        snapshot.caches.put(_PLACED_TIMELINES, world, (facts, timelines), 4 * len(facts))
    return BitMap(timelines)


def _read_definitions(snapshot: Snapshot, numbers: BitMap) -> _Definitions:
    earlier, remembered = snapshot.caches.get(_DEFINITIONS) or (None, {})
    definitions: _Definitions = remembered
    if earlier != numbers:
        definitions = defaultdict(dict)
        for number in numbers:
            stored = snapshot.ledger.node(number)
            definitions[stored.content().text][stored.entry.home or 0] = (number, stored.entry.id)
        snapshot.caches.put(_DEFINITIONS, None, (numbers, definitions), 256 * len(numbers))
    return definitions
